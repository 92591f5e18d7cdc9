"""A split's images with their boxes, decoded no larger than they are needed."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from detaug.augment import Pool, Sample
from detaug.detection.data.images.decode import shrunk_size
from detaug.detection.data.images.shared import SharedImages
from detaug.detection.data.index import IGNORED, Split


class Samples:
    """Decodes on demand, or everything at once if that fits in `cache_mb`."""

    def __init__(self, split: Split, long_side: int | None, cache_mb: float = 0) -> None:
        self.split = split
        self.long_side = long_side
        labels, ignored = (np.split(c, split.offsets[1:-1]) for c in (split.labels, split.ignored))
        #: Any sample, for operations that mix images.
        self.draw = Pool(self.__getitem__, labels, ignored)
        self.cache: SharedImages | None = None
        sizes = [shrunk_size(size, long_side) for size in split.sizes.tolist()] if cache_mb else []
        if sizes and 3 * np.prod(sizes, axis=1).sum() <= cache_mb * 2**20:
            cache = SharedImages(sizes)
            with ThreadPoolExecutor() as pool:
                list(
                    pool.map(lambda index: cache.store(index, self.image(index)), range(len(split)))
                )
            self.cache = cache

    def __len__(self) -> int:
        return len(self.split)

    def __getitem__(self, index: int) -> Sample:
        image, objects = self.image(index), self.split.objects[self.split.rows(index)]
        boxes = objects.boxes * np.tile(image.shape[1::-1] / self.split.sizes[index], 2)
        labels = objects.labels.astype(np.int64)
        return Sample(image, boxes.astype(np.float32), labels, objects.ignored)

    def image(self, index: int) -> NDArray[np.uint8]:
        return self.cache[index] if self.cache else self.split.image(index, self.long_side)


def network_labels(sample: Sample) -> NDArray[np.int64]:
    """One column for both: each object's class, or IGNORED."""
    return np.where(sample.ignored, IGNORED, sample.labels)


def needed_long_side(image_size: int, max_zoom: float) -> int | None:
    """How large to decode for a pipeline. There are few sizes, so that runs can share a cache."""
    return next((int(image_size * zoom) for zoom in (1.25, 2, 6) if zoom >= max_zoom), None)
