"""Read a video's frames, and write drawn ones, one at a time."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2

from detaug.augment.sample import Image, size_of
from detaug.detection.data.checks.findings import FileError

log = logging.getLogger(__name__)

_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mts")
_USUAL_RATE = 25  # frames a second, for a file that gives none


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and not path.is_dir()


class Video:
    def __init__(self, path: Path) -> None:
        self.path, capture = path, _opened(path)
        rate, count = map(capture.get, (cv2.CAP_PROP_FPS, cv2.CAP_PROP_FRAME_COUNT))
        self.rate: float = rate if 0 < rate <= 1000 else _USUAL_RATE
        self.count = int(max(count, 1))  # as the file claims
        capture.release()

    def frames(self) -> Iterator[tuple[float, Image]]:
        """Each upright RGB frame, with its time in seconds."""
        capture, number = _opened(self.path), 0
        try:
            while (frame := capture.read()[1]) is not None:
                seconds = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 or number / self.rate
                number += 1
                yield round(seconds, 3), cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
        finally:
            capture.release()
        if not number:
            raise FileError(self.path, "no frame of this video can be decoded.")
        if number < 0.9 * self.count - 1:
            log.warning(f"{self.path} ends after {number:,} of its {self.count:,} frames.")


def _opened(path: Path) -> cv2.VideoCapture:
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # or it prints a line for every flaw
    if not (capture := cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)).isOpened():
        raise FileError(path, "not a video that can be read, such as H.264 in MP4.")
    return capture


@contextmanager
def video_writer(path: Path, rate: float) -> Iterator[Callable[[Image], None]]:
    """MPEG-4 with no sound, at the size of the first frame."""
    writer, size = cv2.VideoWriter(), (0, 0)

    def write(frame: Image) -> None:
        nonlocal size
        if not writer.isOpened():
            size = size_of(frame)
            path.parent.mkdir(parents=True, exist_ok=True)
            code = cv2.VideoWriter.fourcc(*"mp4v")
            if not writer.open(str(path.absolute()), cv2.CAP_FFMPEG, code, round(rate, 2), size):
                raise OSError(f"{path}: the video cannot be written. Pass --no-draw.")
        frame = frame if size_of(frame) == size else cv2.resize(frame, size)
        writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))

    try:
        yield write
    finally:
        writer.release()
