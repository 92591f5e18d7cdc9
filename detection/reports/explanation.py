"""The page that explains a score: precision against recall, confusions and the worst images."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from detaug.detection.data.checks.findings import FileError
from detaug.detection.data.sampler import fitted
from detaug.detection.drawing import draw_boxes
from detaug.detection.evaluation.matching import best_threshold, match
from detaug.detection.evaluation.mistakes import NOTHING, Mistakes, outcomes
from detaug.detection.evaluation.scores import PROTOCOLS
from detaug.detection.evaluation.voc import precision_curves
from detaug.detection.experiments.evaluate import Evaluation
from detaug.detection.reports.headlines import images_title
from detaug.detection.reports.html import image_uri, render
from detaug.detection.reports.plots import Line, count_plot, line_plot
from detaug.detection.reports.scores import points
from detaug.detection.reports.tables import ReportTable

MAX_CLASSES = 23  # in one plot; the tables list all
WORST_IMAGES, CROPS = 8, 24  # the crops are for each kind of mistake
_CROP_PX, _CONTEXT = 384, 2.5  # a crop shows so many times its box
_PICTURE_PX = 420
_RECALLS = np.linspace(0, 1, 101)


def explanation_page(
    evaluations: Sequence[Evaluation], tables: Sequence[ReportTable], subtitle: str
) -> str:
    return render(
        "explanation.html",
        title=f"Scores on {', '.join(dict.fromkeys(images_title(e.split) for e in evaluations))}",
        subtitle=subtitle,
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
        name = f"detector {evaluation.name}"
        means[name] = Line(_RECALLS, np.mean(list(sampled.values()), axis=0))
        for label in sorted(curves, key=lambda label: -curves[label][1]):
            lines = by_class.setdefault(evaluation.split.classes[label], {})
            lines[name] = Line(_RECALLS, sampled[label])
    commonest = list(by_class.items())[:MAX_CLASSES]
    return line_plot({"mean of all classes": means, **dict(commonest)}, "recall", "precision")


def _sampled(precision: NDArray[np.float64], objects: int) -> NDArray[np.float64]:
    reached = np.arange(1, len(precision) + 1) / objects
    return np.asarray(np.append(precision, 0)[np.searchsorted(reached, _RECALLS)])


def _detector(evaluation: Evaluation) -> dict[str, Any]:
    split, scores = evaluation.split, evaluation.scores
    threshold = best_threshold(split, evaluation.detections)
    result = outcomes(split, evaluation.detections, threshold)
    counts = {kind: int(rows.sum()) for kind, rows in result.kinds().items()}
    found = counts["found"]
    return {
        "name": evaluation.name,
        "score": f"{points(scores.map)} by {PROTOCOLS[scores.protocol]} on {evaluation.scored_on}",
        "threshold": f"{threshold:.3g}",
        "counts": counts,
        "precision": _share(found, found + counts["wrong class"] + counts["false alarm"]),
        "recall": _share(found, found + counts["wrong class"] + counts["missed"]),
        "crops": _crops(evaluation, result),
        "confusion": _confusion(result, split.classes),
        "mistakes": _mistakes(result, split.classes),
        "worst": [
            _image(evaluation, result, image, threshold)
            for image in result.worst_images(WORST_IMAGES)
        ],
    }


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.1%}" if whole else "n/a"


def _crops(evaluation: Evaluation, result: Mistakes) -> dict[str, list[tuple[str, str]]]:
    """Of each kind of mistake, some close-ups: the surest detections, and the largest misses."""
    split, sizes = evaluation.split, (result.boxes[:, 2:] - result.boxes[:, :2]).max(1, initial=0)
    chosen = {}
    for kind, marked in result.kinds().items():
        rows = np.flatnonzero(marked & (kind != "found"))
        weight = sizes if kind == "missed" else result.scores
        chosen[kind] = rows[np.argsort(-weight[rows], kind="stable")[:CROPS]].tolist()
    crops, wanted = dict[int, str](), [row for rows in chosen.values() for row in rows]
    for image in np.unique(result.images[wanted]).tolist():
        rows = np.compress(result.images[wanted] == image, wanted)
        detail = split.sizes[image].max() * _CROP_PX / (_CONTEXT * sizes[rows].min())
        with suppress(FileError):
            pixels = split.image(image, int(max(detail, _CROP_PX)))
            zoom = max(pixels.shape[:2]) / split.sizes[image].max()
            crops |= {row: _crop(pixels, result.boxes[row] * zoom) for row in rows.tolist()}

    def caption(row: int) -> str:
        truth, guess = result.truths[row], result.guesses[row]
        words = [split.classes[truth]] if truth != NOTHING else []
        words += [f"{split.classes[guess]} {result.scores[row]:.2f}"] if guess != NOTHING else []
        return f"{' detected as '.join(words)}, in {split.path(result.images[row]).name}"

    return {
        kind: pictures
        for kind, rows in chosen.items()
        if (pictures := [(crops[row], caption(row)) for row in rows if row in crops])
    }


def _crop(image: NDArray[np.uint8], box: NDArray[np.float64]) -> str:
    size, centre = np.array(image.shape[1::-1]), (box[:2] + box[2:]) / 2
    sides = np.minimum(max(_CONTEXT * (box[2:] - box[:2]).max(), 48), size).astype(int)
    corner = (centre - sides / 2).clip(0, size - sides).astype(int)
    (x, y), shape = corner, fitted(sides, _CROP_PX)
    close = Image.fromarray(image[y : y + sides[1], x : x + sides[0]]).resize(shape.tolist())
    inside = (box - np.tile(corner, 2)) * np.tile(shape / sides, 2)
    return image_uri(
        draw_boxes(np.asarray(close), np.add(inside, (-3, -3, 3, 3)), [""], [0], marked=True)
    )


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
    guessed = np.bincount(result.guesses[result.guesses != NOTHING], minlength=len(classes))
    rows = [
        [
            name,
            *map(str, row),
            _share(int(row[0]), int(guesses)),
            _share(int(row[0]), int(row[:3].sum())),
        ]
        for name, row, guesses in zip(classes, counts.T, guessed, strict=True)
        if row.any() or guesses
    ]
    return ReportTable("By class", ["class", *kinds, "precision", "recall"], rows)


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
