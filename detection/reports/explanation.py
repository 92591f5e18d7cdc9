"""The page that explains a score: precision against recall, confusions and the worst images."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detaug.detection.data.checks.findings import FileError
from detaug.detection.drawing import draw_boxes
from detaug.detection.evaluation.matching import best_threshold, match
from detaug.detection.evaluation.mistakes import NOTHING, Mistakes, outcomes
from detaug.detection.evaluation.scores import PROTOCOLS
from detaug.detection.evaluation.voc import precision_curves
from detaug.detection.experiments.evaluate import Evaluation
from detaug.detection.reports.html import image_uri, render
from detaug.detection.reports.plots import Line, count_plot, line_plot
from detaug.detection.reports.scores import points
from detaug.detection.reports.tables import ReportTable

MAX_CLASSES = 23  # in one plot; the tables list all
WORST_IMAGES = 8
_PICTURE_PX = 420
_RECALLS = np.linspace(0, 1, 101)


def explanation_page(evaluations: Sequence[Evaluation], tables: Sequence[ReportTable]) -> str:
    return render(
        "explanation.html",
        title="Evaluation",
        tables=tables,
        curves=_curves(evaluations),
        max_classes=MAX_CLASSES,
        detectors=[_detector(evaluation) for evaluation in evaluations],
    )


def _curves(evaluations: Sequence[Evaluation]) -> str:
    means: dict[str, Line] = {}
    by_class: dict[str, dict[str, Line]] = {}
    for evaluation in evaluations:
        curves = precision_curves(match(evaluation.split, evaluation.detections))
        sampled = {label: _sampled(*curve) for label, curve in curves.items()}
        means[evaluation.name] = Line(_RECALLS, np.mean(list(sampled.values()), axis=0))
        for label in sorted(curves, key=lambda label: -curves[label][1]):
            lines = by_class.setdefault(evaluation.split.classes[label], {})
            lines[evaluation.name] = Line(_RECALLS, sampled[label])
    commonest = list(by_class.items())[:MAX_CLASSES]
    return line_plot({"mean of all classes": means, **dict(commonest)}, "recall", "precision")


def _sampled(precision: NDArray[np.float64], objects: int) -> NDArray[np.float64]:
    reached = np.arange(1, len(precision) + 1) / objects
    return np.append(precision, 0)[np.searchsorted(reached, _RECALLS)]


def _detector(evaluation: Evaluation) -> dict[str, Any]:
    split, scores = evaluation.split, evaluation.scores
    threshold = best_threshold(split, evaluation.detections)
    result = outcomes(split, evaluation.detections, threshold)
    return {
        "name": evaluation.name,
        "score": f"{points(scores.map)} by {PROTOCOLS[scores.protocol]} on {evaluation.scored_on}",
        "threshold": f"{threshold:.3g}",
        "counts": {kind: int(rows.sum()) for kind, rows in result.kinds().items()},
        "confusion": _confusion(result, split.classes),
        "mistakes": _mistakes(result, split.classes),
        "worst": [
            _image(evaluation, result, image, threshold)
            for image in result.worst_images(WORST_IMAGES)
        ],
    }


def _confusion(result: Mistakes, classes: Sequence[str]) -> str:
    named = np.concatenate([result.truths, result.guesses])
    labels, counts = np.unique(named[named != NOTHING], return_counts=True)
    shown = sorted(labels[np.argsort(-counts, kind="stable")[:MAX_CLASSES]].tolist())
    names = [classes[label] for label in shown]
    rows, columns = [*names, "(no object)"], [*names, "(missed)"]
    return count_plot(result.confusion(shown), rows, columns, "labelled as", "detected as")


def _mistakes(result: Mistakes, classes: Sequence[str]) -> ReportTable:
    kinds = result.kinds()
    labels = np.where(result.truths == NOTHING, result.guesses, result.truths)
    counts = np.array(
        [np.bincount(labels[rows], minlength=len(classes)) for rows in kinds.values()]
    )
    rows = [
        [name, *map(str, row)] for name, row in zip(classes, counts.T, strict=True) if row.any()
    ]
    return ReportTable("By class", ["class", *kinds], rows)


def _image(
    evaluation: Evaluation, result: Mistakes, image: int, threshold: float
) -> dict[str, Any]:
    split, found, kinds = evaluation.split, evaluation.detections, result.kinds()
    counts = {kind: (result.images[rows] == image).sum() for kind, rows in kinds.items()}
    summary = ", ".join(f"{kind} {count}" for kind, count in counts.items() if count)
    entry: dict[str, Any] = {"file": split.path(image).name, "summary": summary, "pictures": []}
    try:
        pixels = split.image(image, _PICTURE_PX)
    except FileError:  # a results file can be scored without the images
        return entry
    scale, rows = max(pixels.shape[:2]) / split.sizes[image].max(), split.rows(image)
    labels = np.where(split.ignored[rows], -1, split.labels[rows])
    found = found[(found.images == image) & (found.scores >= threshold)]
    kind = np.argmax(list(kinds.values()), axis=0)
    wrong = (result.images == image) & ~kinds["found"]
    drawn = {
        "mistakes only": draw_boxes(pixels, result.boxes[wrong] * scale, list(kinds), kind[wrong]),
        "labelled": draw_boxes(pixels, split.boxes[rows] * scale, split.classes, labels),
        "detected": draw_boxes(
            pixels, found.boxes * scale, split.classes, found.labels, found.scores
        ),
    }
    return entry | {"pictures": [(image_uri(one), caption) for caption, one in drawn.items()]}
