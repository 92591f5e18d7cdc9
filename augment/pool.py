"""The other training samples, for operations that mix images or paste objects."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from detaug.augment.errors import InputError
from detaug.augment.sample import Sample


class Pool:
    """Pass it as `others`. Unlike a plain function, it can also draw by class.

    `read(index)` gives a sample, and `labels[index]` are that sample's labels. The rows that
    `ignored[index]` marks are never drawn.
    """

    def __init__(
        self,
        read: Callable[[int], Sample],
        labels: Sequence[ArrayLike],
        ignored: Sequence[ArrayLike] = (),
    ) -> None:
        if not len(labels):
            raise InputError("a Pool needs at least one sample.")
        self.read = read
        self._ends = np.cumsum([np.size(own) for own in labels])
        flat = np.concatenate([np.ravel(own) for own in labels])
        objects = np.flatnonzero(np.concatenate(ignored) == 0) if ignored else np.arange(len(flat))
        self._by_class = objects[np.argsort(flat[objects], kind="stable")]
        self._class_sizes = np.unique(flat[objects], return_counts=True)[1]
        self._class_starts = np.cumsum(self._class_sizes) - self._class_sizes

    def __call__(self, rng: Generator) -> Sample:
        return self.read(int(rng.integers(len(self._ends))))

    def by_class(self, rng: Generator) -> tuple[Sample, int] | None:
        """Draw a class evenly and then one of its objects: its sample, and its row there."""
        drawn = self.object_by_class(rng)
        return drawn and (self.read(drawn[0]), drawn[1])

    def object_by_class(self, rng: Generator) -> tuple[int, int] | None:
        """The same, with the sample's index."""
        if not len(self._class_sizes):
            return None
        label = rng.integers(len(self._class_sizes))
        row = self._by_class[self._class_starts[label] + rng.integers(self._class_sizes[label])]
        index = int(np.searchsorted(self._ends, row, side="right"))
        return index, int(row - (self._ends[index - 1] if index else 0))
