"""How large a detector sees its images and objects, in training and ever after."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from detaug.detection.data.index import Split
from detaug.detection.settings import DataSettings

_ENOUGH_PX = 32  # four cells of the finest map: what three objects in four should measure
_WORTH_WINDOWS = 1.4  # the least enlargement that pays for seeing less of each image
_MOST_ZOOM = 1.5  # of the files' own pixels
_ROOM = 0.75  # the share of a window that nine objects in ten must fit in, classes counting alike
_MUCH_LARGER = 1.5  # than any training image


@dataclass(frozen=True)
class Scale:
    long_side: int  # of a usual image, in the network's pixels
    window: int | None = None  # the long side of what is cut from it for training
    absolute: bool = False  # objects keep their size in pixels, whatever the image's size
    # The rest is 0 where it is not known, as in a checkpoint of format 1.
    usual_px: int = 0  # the long side of a usual training file
    largest_px: int = 0
    object_px: float = 0  # a usual object's side, in the network's pixels
    large_px: float = 0  # the longer side that few objects exceed
    objects: float = 0  # in a usual image

    @classmethod
    def of(cls, split: Split, settings: DataSettings) -> Self:
        """The scale that `settings` give to these training images."""
        files, real = split.sizes.max(1), ~split.ignored & (split.sizes.min(1) > 0)[split.owners]
        # Runs of format 1 had neither windows nor tiles, and go on without.
        if split.decoding.format_1 or not real.any():
            return cls(settings.image_size)
        owners, extents = split.owners[real], split.boxes[real, 2:] - split.boxes[real, :2]
        usual, scale = int(np.median(files)), cls(settings.image_size)
        if settings.window:
            scale = cls._with_windows(files[owners], extents, split.labels[real], usual, settings)
        scale = replace(scale, usual_px=usual, largest_px=int(files.max()))
        seen = extents * (scale.long_sides(split.sizes) / files.clip(1))[owners, None]
        return replace(
            scale,
            object_px=float(np.median(np.sqrt(seen.prod(1)))),
            large_px=float(np.quantile(seen.max(1), 0.98)),
            objects=float(np.median(np.bincount(owners, minlength=len(split)))),
        )

    @classmethod
    def _with_windows(
        cls,
        files: NDArray[np.int32],
        extents: NDArray[np.float64],
        labels: NDArray[np.int32],
        usual: int,
        given: DataSettings,
    ) -> Self:
        """`files` has the long side of each object's image."""
        window = given.window if isinstance(given.window, int) else given.image_size
        sides = np.sqrt(extents.prod(1)).clip(1)
        # Aerial images of many sizes share their metres a pixel; photos share their framing.
        absolute = bool(np.log(sides).var() < 0.8 * np.log(sides / files).var())
        zooms = 1 if absolute else usual / files
        # mAP counts each class alike, so many small objects must not outvote a few large ones.
        weights = 1 / np.bincount(labels)[labels]
        large = np.quantile(extents.max(1) * zooms, 0.9, weights=weights, method="inverted_cdf")
        zoom = given.window_scale or min(
            _ENOUGH_PX / np.quantile(sides * zooms, 0.25),
            _ROOM * window / large,
            _MOST_ZOOM,
        )
        if given.window_scale:
            return cls(max(round(zoom * usual), window), window, absolute)
        if given.window == "auto" and zoom * usual < _WORTH_WINDOWS * window:
            return cls(given.image_size)
        return cls(max(32 * round(zoom * usual / 32), given.image_size, window), window, absolute)

    @property
    def input_px(self) -> int:
        """The long side of the network's input in training."""
        return self.window or self.long_side

    @property
    def zoom(self) -> float:
        """The network's pixels for one of a usual file's."""
        return self.long_side / self.usual_px

    def long_sides(self, sizes: ArrayLike) -> NDArray[np.int64]:
        """For (..., 2) image sizes, the long sides that they are scaled to."""
        files = np.asarray(sizes).max(axis=-1)
        if self.absolute:
            return np.asarray(np.rint(files * self.zoom).clip(self.input_px), np.int64)
        return np.full(np.shape(files), self.long_side)

    def closer_sides(self, sizes: ArrayLike) -> NDArray[np.int64]:
        """The same, if an image far larger than any in training has more objects, not larger."""
        files, usual = np.asarray(sizes).max(axis=-1), self.long_sides(sizes)
        if not self.usual_px:
            return usual
        closer = np.rint(files * self.zoom).astype(np.int64)
        return np.where(files >= _MUCH_LARGER * self.largest_px, closer, usual)

    def described(self) -> str:
        assert self.window
        size = f"{self.zoom:.2g} of their size" if self.absolute else f"{self.long_side} px"
        return (
            f"Training on {self.window} px windows of the images at {size}, where a usual object "
            f"is {self.object_px:.0f} px. data.window=null trains on whole images."
        )
