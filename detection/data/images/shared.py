"""Decoded images that every process on this machine reads from one copy."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detaug.augment.errors import InputError


class SharedImages:
    """Pickles as the name of its memory or file, which lasts as long as the first object."""

    def __init__(self, sizes: Sequence[tuple[int, int]], on_disk: bool = False) -> None:
        self._sizes, self._on_disk = np.array(sizes), on_disk
        self._ends = np.cumsum(3 * self._sizes.prod(axis=1))
        if on_disk and (free := shutil.disk_usage(tempfile.gettempdir()).free) < self._ends[-1]:
            raise InputError(
                f"the decoded images need {self._ends[-1] / 1e9:.1f} GB in {tempfile.gettempdir()}"
                f", which has {free / 1e9:.1f}. Point TMPDIR elsewhere, or lower data.window_scale."
            )
        if hasattr(os, "memfd_create"):  # Linux: not limited by /dev/shm, and gone after a kill
            with tempfile.TemporaryFile() if on_disk else nullcontext() as file:
                descriptor = os.dup(file.fileno()) if file else os.memfd_create("detaug-images")
            self._name = f"/proc/{os.getpid()}/fd/{descriptor}"
        else:
            descriptor, self._name = tempfile.mkstemp(prefix="detaug-images-")
            weakref.finalize(self, Path(self._name).unlink)
        weakref.finalize(self, os.close, descriptor)
        os.ftruncate(descriptor, int(self._ends[-1]))
        self._bytes: NDArray[np.uint8] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_bytes": None}

    def __getitem__(self, index: int) -> NDArray[np.uint8]:
        whole = self._bytes
        if whole is None:
            whole = np.asarray(np.memmap(self._name, np.uint8, "r"))
            # A file's pages are let go with each image, so the process does not grow.
            self._bytes = None if self._on_disk else whole
        (width, height), end = self._sizes[index], self._ends[index]
        return whole[end - 3 * width * height : end].reshape(height, width, 3)

    def store(self, index: int, image: NDArray[np.uint8]) -> None:
        if image.shape != (*self._sizes[index][::-1], 3):
            raise InputError("an image has changed its size since it was checked. Start again.")
        with Path(self._name).open("r+b") as file:
            file.seek(self._ends[index] - image.size)
            file.write(np.ascontiguousarray(image).data)
