"""Decoded images that every process on this machine reads from one copy."""

import os
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detaug.augment.errors import InputError


class SharedImages:
    """Pickles as the name of its memory, which lasts as long as the first object."""

    def __init__(self, sizes: Sequence[tuple[int, int]]) -> None:
        self._sizes = np.array(sizes)
        self._ends = np.cumsum(3 * self._sizes.prod(axis=1))
        if hasattr(os, "memfd_create"):  # Linux: not limited by /dev/shm, and gone after a kill
            descriptor = os.memfd_create("detaug-images")
            self._name = f"/proc/{os.getpid()}/fd/{descriptor}"
        else:
            descriptor, self._name = tempfile.mkstemp(prefix="detaug-images-")
            weakref.finalize(self, Path(self._name).unlink)
        weakref.finalize(self, os.close, descriptor)
        self._bytes = np.asarray(np.memmap(self._name, np.uint8, "w+", shape=int(self._ends[-1])))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_bytes": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _bytes=np.asarray(np.memmap(state["_name"], np.uint8, "r")))

    def __getitem__(self, index: int) -> NDArray[np.uint8]:
        image = self._view(index)
        image.flags.writeable = False
        return image

    def store(self, index: int, image: NDArray[np.uint8]) -> None:
        if image.shape != self._view(index).shape:
            raise InputError("an image has changed its size since it was checked. Start again.")
        self._view(index)[:] = image

    def _view(self, index: int) -> NDArray[np.uint8]:
        (width, height), end = self._sizes[index], self._ends[index]
        return self._bytes[end - 3 * width * height : end].reshape(height, width, 3)
