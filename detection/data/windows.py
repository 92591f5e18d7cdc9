"""Train on windows cut from images that are too large to show whole."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from detaug.augment import Pool, Sample
from detaug.augment.geometry import Size, areas, shift
from detaug.detection.data.sampler import canvas_for
from detaug.detection.data.samples import Samples, needed_long_side
from detaug.detection.data.scale import Scale

_AROUND_AN_OBJECT = 0.8  # the other windows fall anywhere, so background is learned too
_ENOUGH_SHOWN = 0.5  # of a cut object; with less it is neither an object nor background
_NARROWEST = 0.7  # a window's short side over its long one


def training_canvases(sizes: NDArray[np.int32], scale: Scale, square: bool) -> NDArray[np.int64]:
    """Each image's (width, height) in a batch. A window costs what the whole image would."""
    least = 1 if square else _NARROWEST if scale.window else 0
    return canvas_for(np.maximum(sizes, sizes.max(1, keepdims=True) * least), scale.input_px)


def decoded_sides(
    sizes: NDArray[np.int32], scale: Scale, max_zoom: float
) -> NDArray[np.int64] | None:
    """How large to decode images for a pipeline; None for their own size."""
    needed = needed_long_side(scale.input_px, max_zoom)
    return None if needed is None else scale.long_sides(sizes) * needed // scale.input_px


def training_source(samples: Samples, scale: Scale, square: bool = False) -> "Samples | Windows":
    return Windows(samples, scale, square) if scale.window else samples


class Windows(Pool):
    """As a pool it gives windows too, so every policy mixes images of the one scale."""

    def __init__(self, samples: Samples, scale: Scale, square: bool = False) -> None:
        vars(self).update(vars(samples.draw))
        assert scale.window
        self.samples, self._window, sizes = samples, scale.window, samples.split.sizes
        self.draw = self
        self._long_sides = scale.long_sides(sizes)
        self._canvases = training_canvases(sizes, scale, square)

    def __call__(self, rng: Generator) -> Sample:
        return self.cut(int(rng.integers(len(self.samples))), rng)

    def by_class(self, rng: Generator) -> tuple[Sample, int] | None:
        if not (drawn := self.object_by_class(rng)):
            return None
        sample, rows = self._cut(drawn[0], rng, None, drawn[1])
        return sample, int(np.searchsorted(rows, drawn[1]))

    def cut(self, index: int, rng: Generator, canvas: Size | None = None) -> Sample:
        return self.cut_with_rows(index, rng, canvas)[0]

    def cut_with_rows(
        self, index: int, rng: Generator, canvas: Size | None = None
    ) -> tuple[Sample, NDArray[np.intp]]:
        """A window in the shape of `canvas`, most often around one of the image's objects."""
        split = self.samples.split
        rows = (~split.ignored[split.rows(index)]).nonzero()[0]
        around = len(rows) and rng.random() < _AROUND_AN_OBJECT
        return self._cut(index, rng, canvas, int(rows[rng.integers(len(rows))]) if around else None)

    def _cut(
        self, index: int, rng: Generator, canvas: Size | None, row: int | None
    ) -> tuple[Sample, NDArray[np.intp]]:
        """The window, and the rows of the image's objects that it shows."""
        whole, shape = self.samples[index], canvas or self._canvases[index].tolist()
        zoom = self._window / max(shape) * max(whole.size) / int(self._long_sides[index])
        box, corner, size = None if row is None else whole.boxes[row].tolist(), [], []
        for axis, (length, chance) in enumerate(
            zip(whole.size, rng.random(2).tolist(), strict=True)
        ):
            side = min(max(1, round(shape[axis] * zoom)), length)
            # Corners reach past the edges and are moved back, or objects there are seldom seen.
            low, high = -side / 4, length - 3 * side / 4
            if box:
                low, high = sorted((box[axis + 2] - side, box[axis]))
            corner.append(round(min(max(low + chance * (high - low), 0), length - side)))
            size.append(side)
        (x, y), (width, height) = corner, size
        moved = whole.instances.warped(shift(-x, -y))
        shown = moved.clipped((width, height))
        (wide, tall), area = (shown.boxes[:, 2:] - shown.boxes[:, :2]).T, areas(moved.boxes)
        seen = wide * tall
        # An object that fills the window's width or height can show no more of itself.
        cut_off = (seen < _ENOUGH_SHOWN * area) & (wide < 0.9 * width) & (tall < 0.9 * height)
        kept = seen > 0
        if row is not None:
            kept[row] = True
        rows, shown = kept.nonzero()[0], shown.replace(ignored=shown.ignored | cut_off)
        return Sample.of(whole.image[y : y + height, x : x + width], shown[rows]), rows
