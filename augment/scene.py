"""What an operation sees: the image's size and its boxes, but no pixels."""

from collections.abc import Callable
from typing import NamedTuple

from numpy.random import Generator

from detaug.augment.errors import InputError
from detaug.augment.geometry import Boxes, Size
from detaug.augment.instances import Instances
from detaug.augment.pool import Pool
from detaug.augment.sample import Integers, Sample

Others = Callable[[Generator], Sample]

REFERENCE_SIDE = 640  # the published pixel amounts were tuned on images of this long side


class Scene(NamedTuple):
    size: Size
    instances: Instances  # read only
    absolute: bool = False  # whether pixel amounts ignore the image's size
    others: Others | None = None  # draws another training sample
    mirror_labels: tuple[tuple[int, int], ...] = ()  # pairs that a flip turns into each other

    @property
    def boxes(self) -> Boxes:
        return self.instances.boxes

    @property
    def labels(self) -> Integers:
        return self.instances.labels

    @property
    def centre(self) -> tuple[float, float]:
        return self.size[0] / 2, self.size[1] / 2

    def pixels(self, amount: float) -> float:
        """Convert an amount meant for a 640 px image to this image's pixels."""
        return amount if self.absolute else amount * max(self.size) / REFERENCE_SIDE

    def mirrored(self, labels: Integers) -> Integers:
        """The labels of the same objects seen in a mirror."""
        result = labels.copy() if self.mirror_labels else labels
        for left, right in self.mirror_labels:
            result[labels == left], result[labels == right] = right, left
        return result

    def other(self, rng: Generator, op: str) -> Sample:
        """Another training sample. `op` is named in the error if there are none."""
        if self.others is None:
            raise InputError(
                f"{op} needs other samples: pass others=, from a generator to a Sample."
            )
        return self.others(rng)

    def other_by_class(self, rng: Generator, op: str) -> tuple[Sample, int] | None:
        """A sample and the row of one of its objects, with every class equally likely."""
        if not isinstance(self.others, Pool):
            raise InputError(f"{op} draws by class: pass others=Pool(read, labels).")
        return self.others.by_class(rng)
