"""Scores as tables: one column for each detector."""

from collections.abc import Mapping, Sequence

from detaug.detection.evaluation.scores import PROTOCOLS, Figures, Scores
from detaug.detection.reports.tables import ReportTable


def points(fraction: float | None, sign: str = "") -> str:
    """Write a score out of 100; `sign` is "+" for a difference."""
    return "n/a" if fraction is None else f"{100 * fraction:{sign}z.1f}"


def score_tables(columns: Mapping[str, Scores]) -> list[ReportTable]:
    """Return AP per class and then the headline figures, for each protocol among the columns."""
    tables = []
    for protocol in dict.fromkeys(scores.protocol for scores in columns.values()):
        group = {name: scores for name, scores in columns.items() if scores.protocol == protocol}
        per_class = _rows([scores.per_class for scores in group.values()])
        absent = any("n/a" in row[1:] for row in per_class)
        note = "n/a: no object of that class to score; left out of the mean." if absent else ""
        figures = _rows([headline(scores) for scores in group.values()])
        header = ["class", *(f"AP of {name}" for name in group)]
        tables += [
            ReportTable(f"Per class: {PROTOCOLS[protocol]}", header, per_class, note),
            ReportTable(PROTOCOLS[protocol], ["figure", *group], figures, _limits(group)),
        ]
    return tables


def headline(scores: Scores) -> Figures:
    named = {name.replace("_", " "): value for name, value in scores.coco.items() if name != "AP"}
    if scores.mask_map is not None and scores.protocol != "mask":
        named = {"mask mAP": scores.mask_map, "mask AP50": scores.mask_map50} | named
    return {"mAP": scores.map, **named}


def _rows(columns: Sequence[Figures]) -> list[list[str]]:
    names = dict.fromkeys(name for column in columns for name in column)
    return [[name, *(points(column.get(name)) for column in columns)] for name in names]


def _limits(columns: Mapping[str, Scores]) -> str:
    limits = [str(scores.max_detections) for scores in columns.values() if scores.max_detections]
    shown = limits[:1] if len(set(limits)) == 1 else limits
    return f"Out of 100; up to {' / '.join(shown)} detections an image." if shown else "Out of 100."
