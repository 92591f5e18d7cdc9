"""Run a detector over the images and folders of a command line, into a results folder."""

import logging
import os
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from detaug.augment.errors import InputError
from detaug.augment.instances import Instances
from detaug.augment.sample import Image
from detaug.detection.data.checks.findings import FileError
from detaug.detection.data.formats.folders import save_image
from detaug.detection.data.formats.writers import Labelled, Writer
from detaug.detection.data.images.decode import find_images
from detaug.detection.inference.inputs import Prediction
from detaug.detection.inference.predictor import Predictor
from detaug.detection.inference.video import Video, is_video, video_writer
from detaug.detection.inference.writers import (
    DRAWN,
    FOR_LABELLING,
    FRAMES,
    Format,
    drawn,
    open_writers,
    picture_writer,
)
from detaug.detection.progress import progress_bar

log = logging.getLogger(__name__)

_WARNINGS = 10


@dataclass(slots=True)
class PredictionSummary:
    out: Path
    threshold: float
    per_class: Counter[str]
    images: int = 0
    frames: int = 0  # of videos; they count as images too
    tiled: int = 0
    empty: int = 0  # images with no detection
    skipped: list[dict[str, str]] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {
            "out": str(self.out),
            "threshold": self.threshold,
            "images": self.images,
            "frames": self.frames,
            "images_tiled": self.tiled,
            "images_without_detections": self.empty,
            "detections": self.per_class.total(),
            "per_class": dict(self.per_class),
            "skipped": self.skipped,
        }


def list_images(sources: Sequence[Path]) -> tuple[Path, list[Path]]:
    """Return the folder that holds all the sources, and each image or named video once."""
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
    format_: Format | None = None,
) -> PredictionSummary:
    """Write detections and pictures, naming each image by its path from `root`."""
    threshold = predictor.checked_threshold(threshold)
    tally = PredictionSummary(out, threshold, Counter(dict.fromkeys(predictor.classes, 0)))

    def skip(error: FileError) -> None:
        tally.skipped.append({"file": error.file, "cause": error.cause})
        if len(tally.skipped) <= _WARNINGS and len(images) > 1:
            log.warning(f"Skipped {error}")

    def record(name: str, found: Prediction, frame: tuple[int, float] | None = None) -> None:
        if not writers:  # only now, so that a command that reads nothing leaves nothing
            categories = dict(zip(predictor.category_ids, predictor.classes, strict=True))
            info = {"root": str(root), "threshold": threshold, "skipped": tally.skipped}
            writers.extend(open_writers(stack, format_, out, categories, info, bool(videos)))
        tally.images, tally.frames = tally.images + 1, tally.frames + bool(frame)
        tally.empty += not len(found.scores)
        tally.per_class.update(found.names)
        ignored = np.zeros(len(found.labels), bool)
        objects = Instances(found.boxes, found.labels, ignored, outlines=found.outlines)
        for write in writers:
            write(Labelled(name, found.size, objects, found.scores, frame))
        advance(1)

    def watch(video: Video) -> None:
        name, waiting = video.path.relative_to(root).as_posix(), deque[tuple[float, Image]]()

        def frames() -> Iterator[Image]:
            for timed in video.frames():
                waiting.append(timed)
                yield timed[1]

        target = out / DRAWN / (name if name.lower().endswith(".mp4") else f"{name}.mp4")
        with video_writer(target, video.rate) as write_frame:
            for number, found in enumerate(predictor.predict(frames(), threshold, limit)):
                (seconds, frame), own = waiting.popleft(), name
                if format_ in FOR_LABELLING:
                    still = out / FRAMES / (own := f"{name}_frame_{number:06}.jpg")
                    still.parent.mkdir(parents=True, exist_ok=True)
                    save_image(still, frame)
                record(own, found, (number, seconds))
                if draw:
                    write_frame(drawn(frame, found))

    writers, videos = list[Writer](), list[Video]()
    for path in filter(is_video, images):
        with _skipping(skip):
            videos.append(Video(path))
    stills = [path for path in images if not is_video(path)]
    total = len(stills) + sum(video.count for video in videos)
    with progress_bar("predict", total) as advance, ExitStack() as stack:
        draw_still = stack.enter_context(picture_writer(out, predictor.decoding))
        for found in predictor.predict(stills, threshold, limit, skip):
            assert found.path
            record(name := found.path.relative_to(root).as_posix(), found)
            if draw:
                draw_still(tally.images, name, found)
        for video in videos:
            with _skipping(skip):
                watch(video)
    if not tally.images:
        raise InputError("no image could be read. {file}: {cause}".format(**tally.skipped[0]))
    tally.tiled = predictor.passes.tiled["images"]
    predictor.passes.say_what_was_tiled()
    return tally


@contextmanager
def _skipping(skip: Callable[[FileError], None]) -> Iterator[None]:
    try:
        yield
    except FileError as error:
        skip(error)
