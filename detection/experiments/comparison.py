"""The outcome of a comparison: each arm's runs, and its gain over the reference."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from detaug.detection.config import Config
from detaug.detection.data.index import Split
from detaug.detection.evaluation.scores import Metric, Scores
from detaug.detection.evaluation.statistics import Gain, paired_gain, spread
from detaug.detection.experiments.arms import Arm


@dataclass(frozen=True, slots=True)
class Run:
    seed: int
    folder: Path
    scores: Scores  # of the final weights
    steps: int
    history: list[dict[str, float]]


@dataclass(frozen=True, slots=True)
class Row:
    arm: Arm
    train: Split
    runs: list[Run]  # one for each seed, in the same order in every row

    @property
    def maps(self) -> list[float]:
        return [run.scores.map for run in self.runs]

    def figures(self, breakdown: str) -> dict[str, list[float]]:
        """Each seed's values of a `Scores` field such as `per_class`; none without objects."""
        seeds = [getattr(run.scores, breakdown) for run in self.runs]
        return {key: [seed[key] for seed in seeds if seed[key] is not None] for key in seeds[0]}


@dataclass(frozen=True, slots=True)
class Comparison:
    rows: list[Row]
    val: Split
    report: Path | None = None  # its page, once that is written

    @property
    def name(self) -> str:
        """The same for the same runs, and fit for a file."""
        runs = json.dumps([[run.folder.name for run in row.runs] for row in self.rows])
        arms = slug(" vs ".join(dict.fromkeys(row.arm.augment for row in self.rows)))
        return f"{arms}-{hashlib.sha256(runs.encode()).hexdigest()[:8]}"

    @property
    def protocol(self) -> Metric:
        return self.rows[0].runs[0].scores.protocol

    @property
    def seeds(self) -> list[int]:
        return [run.seed for run in self.rows[0].runs]

    @property
    def groups(self) -> dict[int | None, list[Row]]:
        """The rows of each training-set size, the reference first."""
        groups: dict[int | None, list[Row]] = {}
        for row in self.rows:
            groups.setdefault(row.arm.train_size, []).append(row)
        return groups

    @property
    def gain_count(self) -> int:
        """The number of intervals that must hold together."""
        return len(self.rows) - len(self.groups)

    def gains(self) -> Iterator[tuple[Row, Gain | None]]:
        """Each row with its gain, which is None for a reference."""
        for reference, *others in self.groups.values():
            yield reference, None
            for row in others:
                yield row, paired_gain(row.maps, reference.maps, self.gain_count)

    def to_json(self) -> dict[str, Any]:
        return {
            "protocol": self.protocol,
            "split": self.val.name,
            "images": len(self.val),
            "rows": [_row_json(row, gain or Gain(0.0, None)) for row, gain in self.gains()],
        }


def slug(name: str) -> str:
    return "-".join(re.findall("[a-z0-9_]+", name.lower()))[:40] or "policy"


def data_name(config: Config) -> str:
    """Name the data set by its folder, since many are given as data.yaml or annotations.json."""
    path = config.data.path or Path("data")
    return (path.parent if path.is_file() else path).name


def _row_json(row: Row, gain: Gain) -> dict[str, Any]:
    def means(breakdown: str) -> dict[str, float | None]:
        return {
            key: fmean(seeds) if seeds else None for key, seeds in row.figures(breakdown).items()
        }

    return {
        "augment": row.arm.augment,
        "varied": {key: row.arm.config.flat()[key] for key in row.arm.varied},
        "train_size": len(row.train),
        "map": fmean(row.maps),
        "spread": spread(row.maps),
        "seeds": row.maps,
        "gain": gain.mean,
        "gain_interval": gain.interval,
        "verdict": gain.verdict,
        "map50": fmean(run.scores.map50 for run in row.runs),
        **{breakdown: means(breakdown) for breakdown in ("per_class", "by_size", "by_iou")},
        "runs": [str(run.folder) for run in row.runs],
    }
