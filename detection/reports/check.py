"""Describe a data set: in full for `check`, and in a few lines for `train`."""

from typing import Any

import numpy as np

from detaug.detection.data.checks.findings import LEVELS, by_kind, counted
from detaug.detection.data.checks.survey import (
    class_counts,
    scaled_sides,
)
from detaug.detection.data.dataset import Dataset
from detaug.detection.data.index import Split
from detaug.detection.reports.tables import ReportTable
from detaug.detection.terminal import printable, stdout

_EXAMPLES = 5  # findings shown of each kind
_KEYS = ("level", "kind", "file", "message", "count")
_STYLES = {"error": "red", "warning": "yellow", "note": "dim"}


def document(dataset: Dataset, image_size: int) -> dict[str, Any]:
    """Return the report as plain data."""
    return {
        "format": dataset.format,
        "classes": list(dataset.classes),
        "image_size": image_size,
        "splits": {name: _figures(split, image_size) for name, split in dataset.splits.items()},
        "findings": [
            {key: getattr(finding, key) for key in _KEYS}
            for group in by_kind(dataset.findings)
            for finding in group
        ],
    }


def show(dataset: Dataset, image_size: int, *, everything: bool) -> None:
    """Print the report; without `everything`, only the first findings of each kind."""
    for table in tables(dataset, image_size) if dataset.splits else ():
        table.show()
    for group in by_kind(dataset.findings):
        level, shown = group[0].level, group if everything else group[:_EXAMPLES]
        stdout.print(f"{level}: {group[0].kind} ({len(group):,})", style=_STYLES[level])
        for finding in shown:
            stdout.print(f"  {printable(str(finding))}", soft_wrap=True)
        if hidden := len(group) - len(shown):
            stdout.print(f"  and {hidden:,} more; --all lists them")
    tally = [counted(sum(f.level == level for f in dataset.findings), level) for level in LEVELS]
    stdout.print(f"{', '.join(tally)}." if dataset.findings else "Nothing to repair or report.")


def tables(dataset: Dataset, image_size: int) -> list[ReportTable]:
    figures = {name: _figures(split, image_size) for name, split in dataset.splits.items()}
    counts = ("images", "empty_images", "boxes", "ignored_boxes", "most_boxes")
    rows = [
        [name, *(f"{split[key]:,}" for key in counts), _spread(split["side_px"])]
        for name, split in figures.items()
    ]
    header = ["Split", "Images", "Empty", "Boxes", "Ignored", "Most", "Side, px"]
    note = (
        "Empty: images without objects. Ignored: crowd and difficult boxes. Most: boxes in one "
        f"image. Side: a box's shorter side at image size {image_size}, as 5th / 50th / 95th "
        "percentile."
    )
    per_class = [
        [name, *(f"{split['per_class'][name]:,}" for split in figures.values())]
        for name in dataset.classes
    ]
    return [
        ReportTable(dataset.title, header, rows, note),
        ReportTable("Boxes by class", ["Class", *figures], per_class),
    ]


def _figures(split: Split, image_size: int) -> dict[str, Any]:
    crowding, sides = np.diff(split.offsets), scaled_sides(split, image_size)
    return {
        "images": len(split),
        "boxes": len(split.boxes),
        "empty_images": int((crowding == 0).sum()),
        "ignored_boxes": int(split.ignored.sum()),
        "most_boxes": int(crowding.max()),
        "side_px": np.percentile(sides, [5, 50, 95]).round(1).tolist() if len(sides) else [],
        "per_class": dict(zip(split.classes, class_counts(split).tolist(), strict=True)),
    }


def _spread(sides: list[float]) -> str:
    return " / ".join(f"{side:.0f}" for side in sides) or "n/a"
