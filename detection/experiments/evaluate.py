"""Score checkpoints and results files, each on the split that belongs with it."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from detaug.augment.errors import InputError, existing
from detaug.detection.data.checks.class_names import require_classes
from detaug.detection.data.checks.duplicates import with_copies_agreeing
from detaug.detection.data.checks.findings import FileError, Findings, counted
from detaug.detection.data.checks.verify import log_warnings, reconcile
from detaug.detection.data.formats.coco.document import mentions
from detaug.detection.data.images.decode import Header, read_header
from detaug.detection.data.index import Split, require_objects
from detaug.detection.data.load import read_dataset
from detaug.detection.data.splits import evaluation_split
from detaug.detection.evaluation.detections import Detections
from detaug.detection.evaluation.results_file import in_devkit_pixels, read_results
from detaug.detection.evaluation.scoring import Metric, Scores, score
from detaug.detection.progress import progress_bar

_Scored = tuple[Split, Detections, Scores]


@dataclass(frozen=True, slots=True)
class Request:
    """What is left unset comes from each checkpoint's own settings."""

    data: Path | None = None
    images: Path | None = None
    split: str | None = None
    metric: Metric | None = None
    official: bool = False
    ignore_classes: Sequence[str] = ()
    viewing: Mapping[str, Any] = field(default_factory=dict)  # for `Predictor.load`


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
    if request.official and request.metric not in (None, "coco", "mask"):
        raise InputError(f"--official runs pycocotools, which cannot score {request.metric}.")
    if request.ignore_classes and not results:
        raise InputError("--ignore-class is for results files; a checkpoint keeps its own setting.")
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
    from detaug.detection.inference.predictor import Predictor  # results files need no torch

    predictor = Predictor.load(path, **request.viewing)
    split = predictor.validation_split(request.data, request.images, request.split)
    require_objects(split)
    with progress_bar(path.name, len(split)) as advance:
        found = predictor.detect(split, advance)
    predictor.passes.say_what_was_tiled()
    settings = predictor.config.eval
    metric = request.metric or settings.metric
    metric = "coco" if request.official and metric != "mask" else metric
    return split, found, score(split, found, metric, settings.max_detections, request.official)


def _score_results(paths: Sequence[Path], request: Request) -> list[_Scored]:
    masks = any(path.is_file() and mentions(path, "segmentation") for path in paths)
    metric = request.metric or "coco"
    split = _annotated(request, masks or metric == "mask")
    files = [read_results(path, split) for path in paths]
    if split.inclusive and metric.startswith("voc"):
        files = [in_devkit_pixels(split, found) for found in files]
    return [(split, found, score(split, found, metric, None, request.official)) for found in files]


def _annotated(request: Request, outlines: bool) -> Split:
    """Read a split that may lack its pixels. Where an image is there, its size counts."""
    if request.data is None:
        raise InputError("--detections needs --data, the annotations to score against.")
    dataset = read_dataset(
        request.data, request.images, ignore_classes=request.ignore_classes, outlines=outlines
    )
    require_classes(
        request.ignore_classes, dataset.classes + dataset.ignored_classes, "--ignore-class"
    )
    split = evaluation_split(dataset, request.split)

    def header(image: int) -> Header:
        try:
            return read_header(split.path(image))
        except FileError:
            width, height = split.sizes[image].tolist()
            return Header((width, height), 1)

    findings = Findings()
    split = reconcile(split, [header(image) for image in range(len(split))], findings)
    findings.raise_errors()
    # Decoding every image would take far longer than scoring: a copy has as many bytes.
    lengths = [path.stat().st_size if path.is_file() else 0 for path in map(Path, split.paths)]
    counts = Counter(filter(None, lengths))
    among = np.flatnonzero([counts[length] > 1 for length in lengths])
    split = with_copies_agreeing(split, dataset.probes, findings, among)
    log_warnings(findings)
    return split


def _short_names(paths: Sequence[Path]) -> list[str]:
    """Drop the folders that all the paths share, and number them if one is given twice."""
    whole = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (keeps links' names)
    shared = os.path.commonpath([path.parent for path in whole])
    names = [str(path.relative_to(shared)) for path in whole]
    repeated = len(set(names)) < len(names)
    return [f"{number}: {name}" if repeated else name for number, name in enumerate(names, 1)]
