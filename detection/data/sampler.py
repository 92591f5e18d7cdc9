"""Which images go together, and on how large a canvas. Padding is wasted work, so shapes match."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

STRIDE = 32


def fitted(sizes: ArrayLike, image_size: ArrayLike) -> NDArray[np.int64]:
    """Scale (..., 2) widths and heights so that the long side is `image_size`."""
    sizes = np.asarray(sizes)
    scaled: NDArray[np.float64] = sizes * np.asarray(image_size) / sizes.max(-1, keepdims=True)
    return np.rint(scaled).clip(min=1).astype(np.int64)


def canvas_for(sizes: ArrayLike, image_size: ArrayLike) -> NDArray[np.int64]:
    """The smallest width and height that hold each fitted image and that a backbone divides."""
    return np.maximum(-(-fitted(sizes, image_size) // STRIDE) * STRIDE, 2 * STRIDE)


def same_canvas(canvases: NDArray[np.int64], batch_size: int) -> Iterator[NDArray[np.int64]]:
    """Batch positions so that no image is padded for a neighbour's sake."""
    shapes, groups = np.unique(canvases, axis=0, return_inverse=True)
    for group in range(len(shapes)):
        members = np.flatnonzero(groups == group)
        yield from np.split(members, range(batch_size, len(members), batch_size))


class BatchIndices(NamedTuple):
    """One training step's images, for all ranks together."""

    epoch: int
    images: NDArray[np.int64]
    repeats: NDArray[np.int64]  # 0, or 1 and up where an image is used again to fill the epoch
    canvas: tuple[int, int]


class BatchSampler:
    """The images of every step, as a function of the seed alone."""

    def __init__(self, canvases: NDArray[np.int64], batch_size: int, seed: int) -> None:
        self.canvases, self.batch_size, self.seed = canvases, batch_size, seed
        self.steps_per_epoch = -(-len(canvases) // batch_size)

    def __getitem__(self, step: int) -> BatchIndices:
        epoch, position = divmod(step, self.steps_per_epoch)
        images, repeats = (table[position] for table in _epoch(self, epoch))
        width, height = self.canvases[images].max(0).tolist()
        return BatchIndices(epoch, images, repeats, (width, height))


@lru_cache(maxsize=2)
def _epoch(order: BatchSampler, epoch: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    rng = np.random.default_rng([order.seed, epoch])
    count = len(order.canvases)
    repeats, places = np.divmod(np.arange(order.steps_per_epoch * order.batch_size), count)
    images = rng.permutation(count)[places]
    widths, heights = order.canvases[images].T
    by_shape = np.argsort(widths - heights, kind="stable")
    batches = rng.permutation(by_shape.reshape(-1, order.batch_size))
    return images[batches], repeats[batches]
