"""A trial's reward: held-out mAP, steadied by looking at each image several times."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from detaug.detection.data.training_data import TrainingData
from detaug.detection.evaluation.scoring import detection_limit, score
from detaug.detection.inference import Predictor

# In the network's pixels. Where objects happen to fall on its grid moves the mAP of a dozen images
# by points, and a slight shift draws that luck afresh.
SHIFTS_PX = ((0, 0), (-2, 2), (2, -2), (7, 5), (5, 9))
_ENOUGH_LOOKS = 500


def view_count(images: int) -> int:
    return max(1, min(len(SHIFTS_PX), _ENOUGH_LOOKS // images))


def shifted_map(predictor: Predictor, data: TrainingData, shift_px: tuple[int, int]) -> float:
    """Detect in shifted held-out images, and score the boxes where they were before the shift."""
    config, split = predictor.config, data.val
    samples = data.samples(config.data.image_size, training=False)
    shifts = np.multiply(shift_px, split.sizes.max(1, keepdims=True) / config.data.image_size)

    def read(index: int) -> NDArray[np.uint8]:
        image = samples.image(index)
        size = image.shape[1::-1]
        move = np.column_stack([np.eye(2), shifts[index] * size / split.sizes[index]])
        return np.asarray(cv2.warpAffine(image, move, size, borderMode=cv2.BORDER_REPLICATE))

    limit = config.eval.max_detections or detection_limit(split)
    found = predictor.run(read, split.sizes, config.eval.min_score, limit)
    boxes = found.boxes - np.tile(shifts[found.images], 2)
    boxes = boxes.clip(0, np.tile(split.sizes[found.images], 2))
    return score(split, replace(found, boxes=boxes), config.eval.metric, limit).map
