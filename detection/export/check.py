"""Compare an ONNX model's detections with its checkpoint's."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import onnx
import onnxruntime
import shapely
from numpy.typing import NDArray

from detaug.augment.errors import InputError
from detaug.augment.outlines import valid
from detaug.detection.data.images.bands import Decoding, Raster
from detaug.detection.data.images.decode import read_image
from detaug.detection.data.sampler import canvas_for, fitted
from detaug.detection.data.synthetic import make_shapes
from detaug.detection.evaluation.detections import Detections, in_image_order
from detaug.detection.evaluation.scoring import USUAL_LIMIT
from detaug.detection.inference.predictor import Predictor, just_below

log = logging.getLogger(__name__)

_SHAPES = ((1, 1), (4, 3), (2, 5))  # a model that fits only the shape it was traced with must fail
_PADDING_PX = 5
_ENOUGH_DETECTIONS = 20
_BOX_TOLERANCE_PX = 0.1
_SCORE_TOLERANCE = 2e-3  # as a share of the score
_MASK_TOLERANCE = 0.02  # as a share of the box
# Rounding can tip a near tie in NMS, and so swap a few detections.
_LEAST_AGREEMENT = 0.95


@dataclass(frozen=True)
class Agreement:
    detections: int  # the larger of the two sides' counts
    matched: int
    box_error_px: float  # the largest among the matched
    score_error: float

    @property
    def holds(self) -> bool:
        return self.matched >= _LEAST_AGREEMENT * self.detections


def trial_images(predictor: Predictor) -> tuple[list[NDArray[np.uint8]], int]:
    """Validation images, or else generated ones, in several shapes; and a limit that fits them."""
    size, limit = (
        predictor.passes.scale.long_side,
        predictor.config.eval.max_detections or USUAL_LIMIT,
    )
    try:
        split = predictor.validation_split()
        limit = predictor.limit(split)
        busiest = np.argsort(-np.diff(split.offsets), kind="stable")[: len(_SHAPES)]
        images = [split.image(int(i), size) for i in np.resize(busiest, len(_SHAPES))]
    except (InputError, OSError):
        log.info("The validation images are not here, so the check uses generated ones.")
        with TemporaryDirectory() as folder:
            paths = make_shapes(Path(folder), len(_SHAPES), 0, size).rglob("*.jpg")
            images = [read_image(path) for path in sorted(paths)]
    # Wide padding is flat, and its many equal scores may be taken in any order.
    shapes = fitted(_SHAPES, size)
    shapes = np.maximum(shapes, canvas_for(shapes, size) - _PADDING_PX).clip(max=size)
    # Doubled pixels make the model scale them, to a result that no rounding can move.
    return [
        np.asarray(cv2.resize(image, shape), np.uint8).repeat(2, 0).repeat(2, 1)
        for image, shape in zip(images, shapes.tolist(), strict=True)
    ], limit


def references(
    predictor: Predictor, images: Sequence[NDArray[np.uint8]], threshold: float, limit: int
) -> dict[float, Detections]:
    """The checkpoint's detections at `threshold` and, if they are few, at a lower one too."""
    sizes = np.array([image.shape[1::-1] for image in images], np.int32)
    found = {}
    for lower in (threshold, threshold / 5, threshold / 50, threshold / 5000, 0):
        found[lower] = predictor.passes.run(images.__getitem__, sizes, just_below(lower), limit)
        if len(found[lower].scores) >= _ENOUGH_DETECTIONS:
            break
    return {threshold: found[threshold], lower: found[lower]}


def as_stored(image: NDArray[np.uint8], decoding: Decoding) -> Raster:
    """The pixels of a deep or multi-band file that would be read as this image."""
    count = max(decoding.bands or [3])
    raster = np.zeros((*image.shape[:2], count), np.uint8)
    raster[..., decoding.positions(count)] = image
    if not decoding.pixel_range:
        return raster
    low, high = decoding.pixel_range
    return (low + raster * ((high - low) / 255)).astype(np.float32)


def run_model(model: onnx.ModelProto, images: Sequence[Raster]) -> Detections:
    providers = ["CPUExecutionProvider"]
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=providers)
    outputs = (session.run(None, {"image": image}) for image in images)
    each = [Detections(np.full(len(own[0]), image), *own) for image, own in enumerate(outputs)]
    return in_image_order(each).outlined()


def agreement(ours: Detections, theirs: Detections, threshold: float) -> Agreement:
    """Pair detections of one image and class whose boxes, scores and masks are all but equal."""
    free = np.ones(len(theirs.scores), bool)
    errors, missed = [(0.0, 0.0)], 0
    clear = threshold * (1 + _SCORE_TOLERANCE)  # a lower score may fall on either side
    rows = zip(ours.images, ours.boxes, ours.scores, ours.labels, strict=True)
    for row, (image, box, score, label) in enumerate(rows):
        box_errors, score_errors = np.abs(theirs.boxes - box).max(1), np.abs(theirs.scores - score)
        close = (box_errors <= _BOX_TOLERANCE_PX) & (score_errors <= _SCORE_TOLERANCE * score)
        twins = np.flatnonzero(free & close & (theirs.images == image) & (theirs.labels == label))
        if len(twins) and ours.outlines is not None and theirs.outlines is not None:
            own, others = valid(ours.outlines[[row]]), valid(theirs.outlines[twins])
            unlike = shapely.area(shapely.symmetric_difference(own, others))
            twins = twins[unlike <= 2 + _MASK_TOLERANCE * (box[2:] - box[:2]).prod()]
        if len(twins):
            free[twins[0]] = False
            errors.append((box_errors[twins[0]], score_errors[twins[0]]))
        else:
            missed += int(score > clear)
    matched, extra = len(errors) - 1, int((theirs.scores[free] > clear).sum())
    return Agreement(matched + max(missed, extra), matched, *np.max(errors, 0).tolist())
