"""After a search: the fair comparison, on the validation split that it never saw."""

from dataclasses import dataclass
from pathlib import Path

from detaug.detection.evaluation.statistics import Gain
from detaug.detection.experiments.arms import Arm
from detaug.detection.experiments.compare import compare
from detaug.detection.experiments.comparison import Comparison, Row
from detaug.detection.experiments.runner.base import RunOptions
from detaug.detection.inference.checkpoints import LAST
from detaug.detection.outputs import first_writable, write

FOLDER, MODEL = "verification", "model.pt"


@dataclass(frozen=True)
class Verification:
    comparison: Comparison  # `baseline`, then the search's best finalist
    model: Path  # the first seed of the row that is ahead; for another trainer, its folder

    @property
    def gain(self) -> Gain:
        return self.comparison.gain(self.comparison.rows[1])

    @property
    def ahead(self) -> Row:
        return _ahead(self.comparison)


def verify(arms: list[Arm], seeds: int | None, out: Path, options: RunOptions) -> Verification:
    comparison = compare(arms, seeds, 1, out / FOLDER, options)
    model = _ahead(comparison).folders[0]
    if (weights := model / LAST).exists():
        write(model := first_writable(out / MODEL, "search"), weights.read_bytes(), "search")
    return Verification(comparison, model)


def _ahead(comparison: Comparison) -> Row:
    return comparison.rows[comparison.gain(comparison.rows[1]).mean > 0]
