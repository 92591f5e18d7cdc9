"""A split's images with their boxes, decoded no larger than they are needed."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from detaug.augment import Pool, Sample
from detaug.augment.geometry import Size, scaling
from detaug.augment.instances import Instances
from detaug.augment.outlines import moved
from detaug.detection.data.images.decode import shrunk_size
from detaug.detection.data.images.shared import SharedImages
from detaug.detection.data.index import IGNORED, Split

_MOST_REMEMBERED = 5000  # images whose scaled objects are kept, as pasting draws many a step


class Samples:
    """Decodes on demand, or everything at once if that fits in `cache_mb` or may `spill` to disk.

    `long_side` is one for all the images, or one for each.
    """

    def __init__(
        self, split: Split, long_side: ArrayLike | None, cache_mb: float = 0, spill: bool = False
    ) -> None:
        self.split = split
        self.long_sides = np.broadcast_to(0 if long_side is None else long_side, len(split))
        labels, ignored = (np.split(c, split.offsets[1:-1]) for c in (split.labels, split.ignored))
        #: Any sample, for operations that mix images.
        self.draw = Pool(self.__getitem__, labels, ignored)
        self._scaled: dict[int, Instances] = {}
        self.cache: SharedImages | None = None
        sizes = [self.size(index) for index in range(len(split))] if cache_mb or spill else []
        fits = bool(sizes) and 3 * np.prod(sizes, axis=1).sum() <= cache_mb * 2**20
        if fits or spill:
            cache = SharedImages(sizes, on_disk=not fits)
            with ThreadPoolExecutor() as pool:
                list(
                    pool.map(lambda index: cache.store(index, self.image(index)), range(len(split)))
                )
            self.cache = cache

    def __len__(self) -> int:
        return len(self.split)

    def __getitem__(self, index: int) -> Sample:
        image = self.image(index)
        if not (own := self._scaled.get(index)):
            objects = self.split.objects[self.split.rows(index)]
            zoom = image.shape[1::-1] / self.split.sizes[index]
            boxes = (objects.boxes * np.tile(zoom, 2)).astype(np.float32)
            outlines = None if objects.outlines is None else moved(objects.outlines, scaling(*zoom))
            own = Instances(
                boxes, objects.labels.astype(np.int64), objects.ignored, outlines=outlines
            )
            if len(self._scaled) < _MOST_REMEMBERED:
                self._scaled[index] = own
        return Sample.of(image, own.copy())  # a plug-in may write to it

    def boxes_only(self) -> "Samples":
        """The same images, for a run that would carry outlines for nothing."""
        plain = Samples(self.split.with_columns(outlines=None), self.long_sides)
        plain.cache = self.cache
        return plain

    def image(self, index: int) -> NDArray[np.uint8]:
        if self.cache:
            return self.cache[index]
        return self.split.image(index, int(self.long_sides[index]))

    def size(self, index: int) -> Size:
        return shrunk_size(self.split.sizes[index].tolist(), int(self.long_sides[index]))

    def cut(self, index: int, rng: Generator, canvas: Size | None = None) -> Sample:
        """What training shows of an image: here, all of it."""
        return self[index]


def network_labels(sample: Sample) -> NDArray[np.int64]:
    """One column for both: each object's class, or IGNORED."""
    return np.where(sample.ignored, IGNORED, sample.labels)


def needed_long_side(image_size: int, max_zoom: float) -> int | None:
    """How large to decode for a pipeline. There are few sizes, so that runs can share a cache."""
    return next((int(image_size * zoom) for zoom in (1.25, 2, 6) if zoom >= max_zoom), None)
