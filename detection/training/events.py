"""A TensorBoard file, written as the run goes. Its own writer fails on a thread of its own."""

import io
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from detaug.detection.outputs import adopt


class EventFile:
    def __init__(self, folder: Path, first_step: int) -> None:
        self._path = folder / f"events.out.tfevents.{time.time_ns()}.{os.getpid()}"
        self._writer = RecordWriter(self._path.open("xb"))
        self._write(file_version="brain.Event:2")
        # This hides what a killed run logged after its last checkpoint.
        self._write(step=first_step, session_log={"status": "START"})

    def scalars(self, step: int, figures: Mapping[str, float]) -> None:
        values = [{"tag": name, "simple_value": value} for name, value in figures.items()]
        self._write(step=step, summary={"value": values})

    def image(self, step: int, name: str, pixels: NDArray[np.uint8]) -> None:
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", compress_level=1)
        height, width, _ = pixels.shape
        image = {"height": height, "width": width, "encoded_image_string": file.getvalue()}
        self._write(step=step, summary={"value": [{"tag": name, "image": image}]})

    def close(self) -> None:
        with suppress(OSError):  # a full disk has been reported by the write that met it
            self._writer.close()
            adopt(self._path, "train")

    def _write(self, **fields: Any) -> None:
        try:
            self._writer.write(Event(wall_time=time.time(), **fields).SerializeToString())
            self._writer.flush()
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from None
