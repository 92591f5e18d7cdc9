"""What an operation sees: the image's size and its boxes, but no pixels."""

from collections.abc import Callable
from typing import NamedTuple

from numpy.random import Generator

from detaug.augment.sample import Boxes, Integers, Sample, Size

Others = Callable[[Generator], Sample]

REFERENCE_SIDE = 640  # the published pixel amounts were tuned on images of this long side


class Scene(NamedTuple):
    size: Size
    boxes: Boxes  # (N, 4) xyxy pixels; read only
    labels: Integers  # (N,)
    absolute: bool = False  # whether pixel amounts ignore the image's size
    others: Others | None = None  # draws another training sample

    @property
    def centre(self) -> tuple[float, float]:
        return self.size[0] / 2, self.size[1] / 2

    def pixels(self, amount: float) -> float:
        """Convert an amount meant for a 640 px image to this image's pixels."""
        return amount if self.absolute else amount * max(self.size) / REFERENCE_SIDE
