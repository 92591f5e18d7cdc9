"""What `eval` shows and writes."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from detaug.augment.errors import InputError
from detaug.detection.evaluation.results_file import results_json
from detaug.detection.experiments.evaluate import Evaluation
from detaug.detection.outputs import require_writable, write
from detaug.detection.reports.headlines import schedule
from detaug.detection.reports.scores import headline, score_tables
from detaug.detection.reports.tables import ReportTable

log = logging.getLogger(__name__)

_REPORTS = ("scores.md", "scores.csv", "report.html")


def evaluation_tables(evaluations: Sequence[Evaluation]) -> list[ReportTable]:
    """Put scores side by side only where they come from the same images."""
    groups: dict[bytes, list[Evaluation]] = {}
    for evaluation in evaluations:
        groups.setdefault(evaluation.split.paths.tobytes(), []).append(evaluation)
    return [
        replace(table, title=f"{table.title} on {group[0].scored_on}")
        for group in groups.values()
        for table in reversed(score_tables({one.name: one.scores for one in group}))
    ]


def check_outputs(folder: Path, checkpoints: Sequence[Path], results: Sequence[Path]) -> None:
    """Refuse a folder that cannot take the files, or where one would replace an input."""
    inputs = {path.resolve() for path in results}
    paths = [*_results_paths(folder, len(checkpoints)), *(folder / name for name in _REPORTS)]
    for path in paths:
        if path.resolve() in inputs:
            raise InputError(f"{path} is an input and would be replaced. Choose another --out.")
    require_writable(paths, "eval")


def write_evaluation(folder: Path, evaluations: Sequence[Evaluation], checkpoints: int) -> None:
    """Write the scores, the page, and the detections of the first `checkpoints` evaluations."""
    from detaug.detection.reports.explanation import explanation_page  # loads matplotlib

    tables = evaluation_tables(evaluations)
    markdown = "\n".join(table.markdown() for table in tables)
    page = explanation_page(evaluations, tables, " ".join(map(_setting, evaluations[:checkpoints])))
    texts = markdown, _spreadsheet(evaluations).csv(), page
    files: dict[Path, str | bytes] = {
        folder / name: text for name, text in zip(_REPORTS, texts, strict=True)
    }
    for path, evaluation in zip(_results_paths(folder, checkpoints), evaluations, strict=False):
        files[path] = results_json(evaluation.split, evaluation.detections)
    for path, content in files.items():
        write(path, content, "eval")
    log.info(f"Wrote {', '.join(path.name for path in files)} in {folder}.")


def _setting(evaluation: Evaluation) -> str:
    from detaug.detection.inference.checkpoints import Checkpoint  # results files need no torch

    saved = Checkpoint.load(evaluation.source)
    model = f"{saved.architecture.arch}, {saved.architecture.backbone}"
    return f"{evaluation.name}: {model}, trained for {schedule(saved.config, saved.step)}."


def _results_paths(folder: Path, count: int) -> list[Path]:
    suffixes = [""] if count == 1 else [f"-{number + 1}" for number in range(count)]
    return [folder / f"detections{suffix}.json" for suffix in suffixes]


def _spreadsheet(evaluations: Sequence[Evaluation]) -> ReportTable:
    """One figure a row, as a fraction; a class's row has its name."""
    rows = []
    for one in evaluations:
        figures = [(name, "", value) for name, value in headline(one.scores).items()]
        figures += [("AP", name, value) for name, value in one.scores.per_class.items()]
        figures += [("AP50", name, value) for name, value in one.scores.per_class50.items()]
        about = [one.name, one.split.name, one.scores.protocol]
        rows += [
            [*about, figure, name, "" if value is None else f"{value:.6f}"]
            for figure, name, value in figures
        ]
    return ReportTable("", ["detector", "split", "protocol", "figure", "class", "value"], rows)
