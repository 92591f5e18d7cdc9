"""A split's images with their boxes, decoded no larger than they are needed."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from detaug.augment import Pool, Sample
from detaug.augment.sample import IGNORED
from detaug.detection.data.index import Split


class Samples:
    """Decodes on demand, or everything at once if that fits in `cache_mb`."""

    def __init__(self, split: Split, long_side: int | None, cache_mb: float = 0) -> None:
        self.split = split
        self.long_side = long_side
        self._labels = np.where(split.ignored, IGNORED, split.labels).astype(np.int64)
        #: Any sample, for operations that mix images.
        self.draw = Pool(self.__getitem__, np.split(self._labels, split.offsets[1:-1]))
        self._cache: list[NDArray[np.uint8]] = []
        shrink = np.minimum(1, (long_side or np.inf) / split.sizes.max(1))
        if (3 * split.sizes.prod(1) * shrink**2).sum() <= cache_mb * 2**20:
            with ThreadPoolExecutor() as pool:
                self._cache = list(pool.map(self.image, range(len(split))))
            for image in self._cache:
                image.setflags(write=False)

    def __len__(self) -> int:
        return len(self.split)

    def __getitem__(self, index: int) -> Sample:
        image, rows = self.image(index), self.split.rows(index)
        scale = np.tile(image.shape[1::-1] / self.split.sizes[index], 2)
        boxes = (self.split.boxes[rows] * scale).astype(np.float32)
        return Sample(image, boxes, self._labels[rows])

    def image(self, index: int) -> NDArray[np.uint8]:
        if self._cache:
            return self._cache[index]
        return self.split.image(index, self.long_side)


def needed_long_side(image_size: int, max_zoom: float) -> int | None:
    """How large to decode for a pipeline. There are few sizes, so that runs can share a cache."""
    return next((int(image_size * zoom) for zoom in (1.25, 2, 6) if zoom >= max_zoom), None)
