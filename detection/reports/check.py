"""Describe a data set: in full for `check`, and in a few lines for `train`."""

from detaug.detection.data.dataset import Dataset
from detaug.detection.data.findings import by_kind, counted, digest
from detaug.detection.data.index import Split


def summary(dataset: Dataset, train: Split, val: Split, image_size: int) -> list[str]:
    """Return the few lines that a run starts with."""
    kind = f"{dataset.format.upper()} data, {counted(len(dataset.classes), 'class')}"
    head = f"{kind}: training on {_described(train)}, validating on {_described(val)}."
    groups = by_kind(dataset.findings)
    return [head, *(digest(group) for group in groups if group[0].level != "note")]


def _described(split: Split) -> str:
    return f"{split.name} ({counted(len(split), 'image')}, {counted(len(split.boxes), 'box')})"
