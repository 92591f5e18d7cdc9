"""Score checkpoints and results files, each on the split that belongs with it."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detaug.augment.errors import InputError, existing
from detaug.detection.data.findings import FileError, Findings, by_kind, counted, digest
from detaug.detection.data.images import Header, read_header
from detaug.detection.data.index import Split
from detaug.detection.data.load import read_dataset
from detaug.detection.data.splits import evaluation_split
from detaug.detection.data.verify import reconcile
from detaug.detection.evaluation.detections import Detections
from detaug.detection.evaluation.results_file import read_results
from detaug.detection.evaluation.scoring import Metric, Scores, require_objects, score
from detaug.detection.reports.progress import progress_bar

log = logging.getLogger(__name__)

_Scored = tuple[Split, Detections, Scores]


@dataclass(frozen=True, slots=True)
class Request:
    """What is left unset comes from each checkpoint's own settings."""

    data: Path | None = None
    images: Path | None = None
    split: str | None = None
    metric: Metric | None = None
    official: bool = False


@dataclass(frozen=True, slots=True)
class Evaluation:
    name: str  # short, and distinct among those scored together
    source: Path
    split: Split
    detections: Detections
    scores: Scores

    @property
    def scored_on(self) -> str:
        return f"{self.split.name} ({counted(len(self.split), 'image')})"

    def to_json(self) -> dict[str, Any]:
        about = {"source": str(self.source), "split": self.split.name, "images": len(self.split)}
        return about | self.scores.to_json()


def evaluate(
    checkpoints: Sequence[Path], results: Sequence[Path], request: Request
) -> list[Evaluation]:
    """Return one evaluation for each checkpoint, and then one for each COCO results file."""
    sources = [*checkpoints, *results]
    if not sources:
        raise InputError("nothing to score. Give a checkpoint, or --detections RESULTS.json.")
    if request.official and request.metric not in (None, "coco"):
        raise InputError(f"--official runs pycocotools, which cannot score {request.metric}.")
    for path in checkpoints:
        if existing(path, "checkpoint").suffix == ".json":
            raise InputError(f"{path}: not a checkpoint. Pass a results file with --detections.")
    # Results files go first: they are quick, so a fault in one is found before any detecting.
    from_files = _score_results(results, request) if results else []
    scored = [*(_score_checkpoint(path, request) for path in checkpoints), *from_files]
    return [
        Evaluation(name, source, *parts)
        for name, source, parts in zip(_short_names(sources), sources, scored, strict=True)
    ]


def _score_checkpoint(path: Path, request: Request) -> _Scored:
    from detaug.detection.inference import Predictor  # results files need no torch

    predictor = Predictor.load(path)
    split = predictor.validation_split(request.data, request.images, request.split)
    require_objects(split)
    with progress_bar(path.name, len(split)) as advance:
        found = predictor.detect(split, advance)
    settings = predictor.config.eval
    metric = request.metric or ("coco" if request.official else settings.metric)
    return split, found, score(split, found, metric, settings.max_detections, request.official)


def _score_results(paths: Sequence[Path], request: Request) -> list[_Scored]:
    split, metric = _annotated(request), request.metric or "coco"
    files = [read_results(path, split) for path in paths]
    return [(split, found, score(split, found, metric, None, request.official)) for found in files]


def _annotated(request: Request) -> Split:
    """Read a split that may lack its pixels. Where an image is there, its size counts."""
    if request.data is None:
        raise InputError("--detections needs --data, the annotations to score against.")
    split = evaluation_split(read_dataset(request.data, request.images), request.split)

    def header(image: int) -> Header:
        try:
            return read_header(split.path(image))
        except FileError:
            width, height = split.sizes[image].tolist()
            return Header((width, height), 1)

    findings = Findings()
    split = reconcile(split, {path: header(n) for n, path in enumerate(split.paths)}, findings)
    findings.raise_errors()
    for group in by_kind(findings):
        log.warning(digest(group))
    return split


def _short_names(paths: Sequence[Path]) -> list[str]:
    """Drop the folders that all the paths share, and number them if one is given twice."""
    whole = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (keeps links' names)
    shared = os.path.commonpath([path.parent for path in whole])
    names = [str(path.relative_to(shared)) for path in whole]
    repeated = len(set(names)) < len(names)
    return [f"{number}: {name}" if repeated else name for number, name in enumerate(names, 1)]
