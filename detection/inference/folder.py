"""Run a detector over the images and folders of a command line, into a results folder."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from detaug.augment.errors import InputError
from detaug.detection.data.checks.findings import FileError
from detaug.detection.data.images.decode import find_images
from detaug.detection.inference.predictor import Predictor
from detaug.detection.inference.writers import csv_writer, json_writer, picture_writer
from detaug.detection.progress import progress_bar

log = logging.getLogger(__name__)

_WARNINGS = 10


@dataclass(slots=True)
class PredictionSummary:
    out: Path
    threshold: float
    per_class: Counter[str]
    images: int = 0
    empty: int = 0  # images with no detection
    skipped: list[dict[str, str]] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {
            "out": str(self.out),
            "threshold": self.threshold,
            "images": self.images,
            "images_without_detections": self.empty,
            "detections": self.per_class.total(),
            "per_class": dict(self.per_class),
            "skipped": self.skipped,
        }


def list_images(sources: Sequence[Path]) -> tuple[Path, list[Path]]:
    """Return the folder that holds all the sources, and each image once."""
    homes, images = [], []
    for source in sources:
        # A linked file keeps its own name.
        top = source.resolve() if source.is_dir() else source.parent.resolve()
        homes.append(top)
        images += find_images([top if source.is_dir() else top / source.name])
    return Path(os.path.commonpath(homes)), list(dict.fromkeys(images))


def predict_into(
    out: Path,
    predictor: Predictor,
    root: Path,
    images: Sequence[Path],
    threshold: float | None = None,
    limit: int | None = None,
    *,
    draw: bool = True,
) -> PredictionSummary:
    """Write detections and pictures, naming each image by its path from `root`."""
    threshold = predictor.checked_threshold(threshold)
    tally = PredictionSummary(out, threshold, Counter(dict.fromkeys(predictor.classes, 0)))

    def skip(error: FileError) -> None:
        tally.skipped.append({"file": error.file, "cause": error.cause})
        if len(tally.skipped) <= _WARNINGS and len(images) > 1:
            log.warning(f"Skipped {error}")
        advance(1)

    with progress_bar("predict", len(images)) as advance, ExitStack() as stack:
        predictions = predictor.predict(images, threshold, limit, skip)
        if (first := next(predictions, None)) is None:
            raise InputError("no image could be read. {file}: {cause}".format(**tally.skipped[0]))
        categories = dict(zip(predictor.category_ids, predictor.classes, strict=True))
        info = {"root": str(root), "threshold": threshold, "skipped": tally.skipped}
        openers = [json_writer(out, categories, info), csv_writer(out)]
        openers += [picture_writer(out, predictor.decoding)] if draw else []
        writers = [stack.enter_context(opener) for opener in openers]
        for found in chain([first], predictions):
            assert found.path
            tally.images += 1
            tally.empty += not len(found.scores)
            tally.per_class.update(found.names)
            for write in writers:
                write(tally.images, found.path.relative_to(root).as_posix(), found)
            advance(1)
    return tally
