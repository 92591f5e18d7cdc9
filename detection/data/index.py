"""The in-memory index that every format is read into."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class Split:
    """Images and their objects in flat arrays, which forked workers share without copying.

    Image `i` owns the object rows `offsets[i]:offsets[i + 1]`.
    """

    name: str
    classes: tuple[str, ...]
    category_ids: tuple[int, ...]  # each class's id in the source files, for COCO results
    paths: NDArray[np.str_]  # (n,)
    image_ids: NDArray[np.int64] | NDArray[np.str_]  # (n,) as in the source, for COCO results
    sizes: NDArray[np.int32]  # (n, 2) width and height of the upright image
    offsets: NDArray[np.int64]  # (n + 1,)
    boxes: NDArray[np.float64]  # (m, 4) xyxy pixel edges in the upright image
    labels: NDArray[np.int32]  # (m,) positions in `classes`
    areas: NDArray[np.float64]  # (m,) the source's area, or else the box's
    crowd: NDArray[np.bool_]  # (m,)
    difficult: NDArray[np.bool_]  # (m,)

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def ignored(self) -> NDArray[np.bool_]:
        """Objects that count neither as a miss nor as a false alarm."""
        return self.crowd | self.difficult

    @property
    def owners(self) -> NDArray[np.int64]:
        """The image that each object row belongs to."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    def path(self, image: int) -> Path:
        return Path(self.paths[image])

    def rows(self, image: int) -> slice:
        return slice(self.offsets[image], self.offsets[image + 1])

    def subset(self, images: NDArray[np.int64], name: str | None = None) -> Self:
        """Keep the given images, in the given order."""
        counts = np.diff(self.offsets)[images]
        offsets = np.concatenate([[0], np.cumsum(counts)])
        rows = np.repeat(self.offsets[images] - offsets[:-1], counts) + np.arange(offsets[-1])
        return replace(
            self,
            name=name or self.name,
            paths=self.paths[images],
            image_ids=self.image_ids[images],
            sizes=self.sizes[images],
            offsets=offsets,
            boxes=self.boxes[rows],
            labels=self.labels[rows],
            areas=self.areas[rows],
            crowd=self.crowd[rows],
            difficult=self.difficult[rows],
        )

    def with_rows(self, keep: NDArray[np.bool_]) -> Self:
        """Keep every image, but only the marked objects."""
        return replace(
            self,
            offsets=np.concatenate([[0], np.cumsum(keep)])[self.offsets],
            boxes=self.boxes[keep],
            labels=self.labels[keep],
            areas=self.areas[keep],
            crowd=self.crowd[keep],
            difficult=self.difficult[keep],
        )

    def with_classes(self, classes: Sequence[str]) -> Self:
        """Relabel by name to a list that holds every class in use; new classes get unused ids."""
        ids = dict(zip(self.classes, self.category_ids, strict=True))
        unused = count(max(self.category_ids, default=0) + 1)
        positions = {name: label for label, name in enumerate(classes)}
        relabel = np.array([positions.get(name, -1) for name in self.classes], np.int32)
        return replace(
            self,
            classes=tuple(classes),
            category_ids=tuple(ids[name] if name in ids else next(unused) for name in classes),
            labels=relabel[self.labels],
        )
