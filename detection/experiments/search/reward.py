"""A trial's reward: held-out mAP, steadied by looking at each image several times."""

from collections.abc import Callable
from functools import partial
from statistics import fmean

import cv2
import numpy as np
from numpy.typing import NDArray

from detaug.augment.geometry import shift
from detaug.augment.outlines import column, moved
from detaug.detection.config import Config
from detaug.detection.data.index import Split
from detaug.detection.data.training_data import TrainingData
from detaug.detection.evaluation.detections import Detections
from detaug.detection.evaluation.scoring import score
from detaug.detection.experiments.runner.task import Metrics, Task
from detaug.detection.inference.passes import Reader
from detaug.detection.trainers.interface import find_trainer

# In the network's pixels. Where objects happen to fall on its grid moves the mAP of a dozen images
# by points, and a slight shift draws that luck afresh.
SHIFTS_PX = ((0, 0), (-2, 2), (2, -2), (7, 5), (5, 9))
_ENOUGH_LOOKS = 500


def view_count(images: int) -> int:
    return max(1, min(len(SHIFTS_PX), _ENOUGH_LOOKS // images))


def with_reward(views: int, task: Task, metrics: Metrics) -> Metrics:
    detect = partial(find_trainer(task.job.trainer).detect, task.folder)
    others = [shifted_map(detect, task.job.config, task.job.data, s) for s in SHIFTS_PX[1:views]]
    return metrics | {"reward": fmean([metrics["map"], *others])}


def shifted_map(
    detect: Callable[[Split, Reader], Detections],
    config: Config,
    data: TrainingData,
    shift_px: tuple[int, int],
) -> float:
    """Detect in shifted held-out images, and score the boxes where they were before the shift."""
    split = data.val
    samples = data.validation_samples(config.data)
    shifts = np.multiply(
        shift_px, (split.sizes.max(1) / data.scale(config.data).long_sides(split.sizes))[:, None]
    )

    def read(index: int) -> NDArray[np.uint8]:
        image = samples.image(index)
        size = image.shape[1::-1]
        move = np.column_stack([np.eye(2), shifts[index] * size / split.sizes[index]])
        return np.asarray(cv2.warpAffine(image, move, size, borderMode=cv2.BORDER_REPLICATE))

    found = detect(split, read)
    boxes = found.boxes - np.tile(shifts[found.images], 2)
    boxes = boxes.clip(0, np.tile(split.sizes[found.images], 2))
    outlines = found.outlines if config.eval.metric == "mask" else None
    if outlines is not None:
        outlines = column(map(moved, outlines, (shift(*-own) for own in shifts[found.images])))
    found = found.replace(boxes=boxes, outlines=outlines)
    return score(split, found, config.eval.metric, config.eval.max_detections).map
