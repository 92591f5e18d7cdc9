"""The outcome of a comparison: each arm's runs, and its gain over the reference."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from detaug.detection.config import Config
from detaug.detection.data.index import Split
from detaug.detection.evaluation.jackknife import LeftOut
from detaug.detection.evaluation.scores import Metric, Scores
from detaug.detection.evaluation.statistics import LOOKS, UNCLEAR, Gain, paired_gain, spread
from detaug.detection.experiments.arms import Arm
from detaug.detection.trainers.interface import OWN_TRAINER


@dataclass(frozen=True, slots=True)
class Run:
    seed: int
    folders: list[Path]  # one for each fold
    scores: Scores  # of the final weights
    steps: int
    history: list[dict[str, float]]
    left_out: LeftOut | None = None  # None if the images cannot be resampled


@dataclass(frozen=True, slots=True, eq=False)
class Row:
    arm: Arm
    train: Split
    runs: list[Run]  # one for each seed; a row that was decided early has only the first

    @property
    def maps(self) -> list[float]:
        return [run.scores.map for run in self.runs]

    @property
    def folders(self) -> list[Path]:
        return [folder for run in self.runs for folder in run.folders]

    def figures(self, breakdown: str) -> dict[str, list[float]]:
        """Each seed's values of a `Scores` field such as `per_class`; none without objects."""
        if breakdown == "map":
            return {"": self.maps}
        seeds = [getattr(run.scores, breakdown) for run in self.runs]
        return {key: [seed[key] for seed in seeds if seed[key] is not None] for key in seeds[0]}


@dataclass(frozen=True, slots=True)
class Comparison:
    rows: list[Row]
    val: Split
    folds: int = 1
    sequential: bool = False  # whether seeds were added until there was a verdict
    trainer: str = OWN_TRAINER
    report: Path | None = None  # its page, once that is written

    @property
    def name(self) -> str:
        """The same for the same runs, and fit for a file."""
        runs = json.dumps([[folder.name for folder in row.folders] for row in self.rows])
        arms = slug(" vs ".join(dict.fromkeys(row.arm.augment for row in self.rows)))
        return f"{arms}-{hashlib.sha256(runs.encode()).hexdigest()[:8]}"

    @property
    def protocol(self) -> Metric:
        return self.rows[0].runs[0].scores.protocol

    @property
    def seeds(self) -> list[int]:
        return [run.seed for run in max((row.runs for row in self.rows), key=len)]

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

    @property
    def covers_images(self) -> bool:
        return all(run.left_out for row in self.rows for run in row.runs)

    def gain(self, row: Row, breakdown: str = "map", key: str = "") -> Gain:
        """The one way in which any figure's gain gets its interval."""
        reference, seeds = self.groups[row.arm.train_size][0], len(row.runs)
        ours, theirs = (own.figures(breakdown)[key][:seeds] for own in (row, reference))
        pairs = zip(row.runs, reference.runs, strict=False)
        moved = [
            a.left_out[breakdown][key] - b.left_out[breakdown][key]
            for a, b in pairs
            if a.left_out and b.left_out
        ]
        left_out = np.array(moved) if self.covers_images else None
        share = LOOKS[seeds] if self.sequential else 1.0
        return paired_gain(ours, theirs, self.gain_count, left_out, share)

    def gains(self) -> Iterator[tuple[Row, Gain | None]]:
        """Each row with its gain, which is None for a reference."""
        for reference, *others in self.groups.values():
            yield reference, None
            yield from ((row, self.gain(row)) for row in others)

    def undecided(self) -> list[Row]:
        """The rows without a verdict, and their references."""
        rows = []
        for reference, *others in self.groups.values():
            if unclear := [row for row in others if self.gain(row).verdict == UNCLEAR]:
                rows += [reference, *unclear]
        return rows

    def settled_by(self, row: Row, gain: Gain) -> dict[str, int] | None:
        """The `seeds` and validation `images` that would likely decide an undecided row."""
        if gain.verdict != UNCLEAR:
            return None
        needed = gain.settled_by(len(row.runs), self.gain_count)
        return needed and {"seeds": needed[0], "images": needed[1] * len(self.val)}

    def to_json(self) -> dict[str, Any]:
        return {
            "protocol": self.protocol,
            "split": self.val.name,
            "images": len(self.val),
            "rows": [
                _row_json(row, gain or Gain(0.0, None))
                | {"settled_by": gain and self.settled_by(row, gain)}
                for row, gain in self.gains()
            ],
        }


def slug(name: str) -> str:
    return "-".join(re.findall("[a-z0-9_]+", name.lower()))[:40] or "policy"


def data_name(config: Config) -> str:
    """Name the data set by its folder, since many are given as data.yaml or annotations.json."""
    path = config.data.path or Path("data")
    return (path.parent if path.is_file() else path).name


def model_name(config: Config, trainer: str) -> str:
    """What was trained, with no path in it."""

    def short(words: str) -> str:
        prefix, colon, rest = words.rpartition(":")
        return prefix + colon + (Path(rest).name if Path(rest).is_absolute() else rest)

    if trainer != OWN_TRAINER:
        return short(trainer)
    start = config.start_from
    return f"from {short(str(start))}" if start else f"{config.model.arch}, {config.model.backbone}"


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
        "runs": list(map(str, row.folders)),
    }
