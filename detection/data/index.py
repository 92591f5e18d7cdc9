"""The in-memory index that every format is read into."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from detaug.augment.errors import InputError
from detaug.augment.instances import Instances
from detaug.augment.outlines import Outlines, known, scaled
from detaug.augment.policies import Document, needs_outlines
from detaug.detection.data.images.bands import ORDINARY, Decoding
from detaug.detection.data.images.decode import read_image

IMAGE_COLUMNS = ("paths", "image_ids", "sizes")
IGNORED = -1  # as a label, a region of no class


@dataclass(frozen=True)
class Annotations(Instances):
    """Boxes are float64, in the upright image. Labels are int32 positions in the class list."""

    areas: NDArray[np.float64]  # the source's area, or else the box's
    crowd: NDArray[np.bool_]  # ignored, and excuses every detection inside it
    difficult: NDArray[np.bool_]  # ignored, and excuses a detection that matches it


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
    objects: Annotations
    inclusive: bool = False  # as in VOC's devkit, a box's upper corner is its last pixel
    decoding: Decoding = ORDINARY

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def boxes(self) -> NDArray[np.float64]:
        return self.objects.boxes

    @property
    def labels(self) -> NDArray[np.int32]:
        return self.objects.labels

    @property
    def ignored(self) -> NDArray[np.bool_]:
        """Objects that count neither as a miss nor as a false alarm."""
        return self.objects.ignored

    @property
    def outlines(self) -> Outlines | None:
        return self.objects.outlines

    @property
    def has_outlines(self) -> bool:
        """Whether any object that counts has one."""
        return self.outlines is not None and bool(known(self.outlines)[~self.ignored].any())

    @property
    def owners(self) -> NDArray[np.int64]:
        """The image that each object row belongs to."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    @property
    def key(self) -> tuple[int, ...]:
        """Equal, within one process, for splits of the same files and boxes."""
        columns = self.paths, self.sizes, self.offsets, self.boxes, self.labels, self.ignored
        return hash(self.classes), *(hash(column.tobytes()) for column in columns)

    def path(self, image: int) -> Path:
        return Path(self.paths[image])

    def image(self, image: int, long_side: int | None = None) -> NDArray[np.uint8]:
        return read_image(self.path(image), long_side, self.decoding)

    def rows(self, image: int) -> slice:
        return slice(self.offsets[image], self.offsets[image + 1])

    def subset(self, images: NDArray[np.int64], name: str | None = None) -> Self:
        """Keep the given images, in the given order."""
        counts = np.diff(self.offsets)[images]
        offsets = np.concatenate([[0], np.cumsum(counts)])
        rows = np.repeat(self.offsets[images] - offsets[:-1], counts) + np.arange(offsets[-1])
        columns: dict[str, Any] = {name: getattr(self, name)[images] for name in IMAGE_COLUMNS}
        return replace(self.taking(rows, offsets), name=name or self.name, **columns)

    def with_rows(self, counts: NDArray[np.bool_] | NDArray[np.int64]) -> Self:
        """Keep every image, and each object as often as `counts` says."""
        offsets = np.concatenate([[0], np.cumsum(counts)])[self.offsets]
        return self.taking(np.repeat(np.arange(len(counts)), counts), offsets)

    def taking(self, rows: NDArray[np.int64], offsets: NDArray[np.int64]) -> Self:
        """Give the images the objects of `rows`, divided among them by `offsets`."""
        return replace(self, offsets=offsets, objects=self.objects[rows])

    def with_columns(self, **columns: NDArray[Any] | None) -> Self:
        return replace(self, objects=self.objects.replace(**columns))

    def as_needed_by(self, policy: Document) -> Self:
        """Without outlines, which are slow to move, unless the policy uses them."""
        return self if needs_outlines(policy) else self.with_columns(outlines=None)

    def with_outlines_scaled(self, factors: NDArray[Any]) -> Self:
        """By a width and a height factor for each object."""
        own = self.outlines
        return self if own is None else self.with_columns(outlines=scaled(own, factors))

    def with_classes(self, classes: Sequence[str]) -> Self:
        """Relabel by name to a list that holds every class in use; new classes get unused ids."""
        ids = dict(zip(self.classes, self.category_ids, strict=True))
        unused = count(max(self.category_ids, default=0) + 1)
        positions = {name: label for label, name in enumerate(classes)}
        # The last entry is where the label -1 leads.
        relabel = np.array([*(positions.get(name, -1) for name in self.classes), IGNORED], np.int32)
        return replace(
            self.with_columns(labels=relabel[self.labels]),
            classes=tuple(classes),
            category_ids=tuple(ids[name] if name in ids else next(unused) for name in classes),
        )

    def ignoring(self, classes: Collection[str]) -> Self:
        """Remove some classes, and keep their boxes as regions where nothing counts."""
        split = self.with_classes([name for name in self.classes if name not in classes])
        regions = split.labels == IGNORED
        return split.with_columns(
            ignored=split.ignored | regions, crowd=split.objects.crowd | regions
        )

    def with_regions_by_class(self) -> Self:
        """Repeat each region of no class as a crowd of every class, which scorers understand."""
        regions = self.labels == IGNORED
        if not regions.any():
            return self
        split = self.with_rows(np.where(regions, len(self.classes), 1))
        labels = split.labels.copy()
        labels[labels == IGNORED] = np.tile(np.arange(len(self.classes)), regions.sum())
        return split.with_columns(labels=labels)


def require_objects(split: Split) -> None:
    """Refuse a split on which AP has no meaning."""
    if split.ignored.all():
        raise InputError(
            f"split {split.name!r} has no objects to score against (crowd and difficult ones do "
            "not count). Choose a split that is labelled."
        )


def require_outlines(split: Split, needed_by: str) -> None:
    if not split.has_outlines:
        raise InputError(
            f"{needed_by} needs outlines, and split {split.name!r} has only boxes. Outlines are "
            "read from COCO's `segmentation`, and from polygons in YOLO and LabelMe files."
        )
