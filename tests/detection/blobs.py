"""Detectors with no weights, whose right answers are known. They look for white."""

import numpy as np
import torch
from scipy import ndimage

from detaug.detection.config import load_config
from detaug.detection.devices import choose_compute
from detaug.detection.inference.predictor import Predictor
from detaug.detection.models.interface import ImageDetections


class Blobs:
    """Finds each white patch with its tight box; `judge` scores the image's whiteness."""

    takes_any_size, segments, nms_iou = False, False, 0.5

    def __init__(self, judge=lambda white: white.new_tensor(0.75)):
        self.judge = judge

    def detect(self, images, sizes, min_score, limit):
        found = []
        for white in ((images.float().mean(3) - 128) / 127).clamp(min=0):
            patches = ndimage.find_objects(ndimage.label(white > 0.5)[0])
            score = self.judge(white)
            edges = [[x.start, y.start, x.stop, y.stop] for y, x in patches if score > min_score]
            boxes = torch.tensor(edges[:limit]).float().view(-1, 4)
            found.append(
                ImageDetections(boxes, score.expand(len(boxes)), torch.zeros(len(boxes)).long())
            )
        return found


def blob_predictor(model=None, threshold=0.5, image_size=96):
    config = load_config("demo", [f"data.image_size={image_size}"])
    return Predictor(model or Blobs(), config, ("blob",), threshold, choose_compute("cpu", "fp32"))


def with_white(size, *boxes):
    image = np.full((size[1], size[0], 3), 100, np.uint8)
    for x0, y0, x1, y1 in boxes:
        image[y0:y1, x0:x1] = 255
    return image
