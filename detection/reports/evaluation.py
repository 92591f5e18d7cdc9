"""What `eval` shows and writes."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from detaug.augment.errors import InputError
from detaug.detection.evaluation.evaluate import Evaluation
from detaug.detection.evaluation.results_file import results_json
from detaug.detection.files import write_atomic
from detaug.detection.reports.scores import headline, score_tables
from detaug.detection.reports.tables import Table

log = logging.getLogger(__name__)


def evaluation_tables(evaluations: Sequence[Evaluation]) -> list[Table]:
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
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; --out needs a folder.")
    inputs = {path.resolve() for path in results}
    for path in _results_paths(folder, len(checkpoints)):
        if path.resolve() in inputs:
            raise InputError(f"{path} is an input and would be replaced. Choose another --out.")


def write_evaluation(folder: Path, evaluations: Sequence[Evaluation], checkpoints: int) -> None:
    """Write the scores, the page, and the detections of the first `checkpoints` evaluations."""
    from detaug.detection.reports.explanation import explanation_page  # loads matplotlib

    tables = evaluation_tables(evaluations)
    files: dict[Path, str | bytes] = {
        folder / "scores.md": "\n".join(table.markdown() for table in tables),
        folder / "scores.csv": _spreadsheet(evaluations).csv(),
        folder / "report.html": explanation_page(evaluations, tables),
    }
    for path, evaluation in zip(_results_paths(folder, checkpoints), evaluations, strict=False):
        files[path] = results_json(evaluation.split, evaluation.detections)
    for path, content in files.items():
        write_atomic(path, content)
    log.info(f"Wrote {', '.join(path.name for path in files)} in {folder}.")


def _results_paths(folder: Path, count: int) -> list[Path]:
    suffixes = [""] if count == 1 else [f"-{number + 1}" for number in range(count)]
    return [folder / f"detections{suffix}.json" for suffix in suffixes]


def _spreadsheet(evaluations: Sequence[Evaluation]) -> Table:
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
    return Table("", ["detector", "split", "protocol", "figure", "class", "value"], rows)
