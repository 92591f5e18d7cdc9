"""A data set as one page: its classes, sizes and places, samples, and each finding in pictures."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from detaug.detection.data.checks.findings import LEVELS, FileError, Finding, by_kind, counted
from detaug.detection.data.checks.survey import class_counts, scaled_sides
from detaug.detection.data.checks.verify import fitted_decoding
from detaug.detection.data.dataset import Dataset, concatenated
from detaug.detection.data.images.decode import read_image
from detaug.detection.drawing import draw_boxes
from detaug.detection.reports.check import tables
from detaug.detection.reports.headlines import data_title
from detaug.detection.reports.html import image_uri, render
from detaug.detection.reports.plots import Line, line_plot, places_plot

_SAMPLES, _EXAMPLES, _LISTED = 12, 6, 200
_PICTURE_PX = 480
_CLASSES_PLOTTED = 11


def check_page(dataset: Dataset, image_size: int) -> str:
    pictures = _Pictures(dataset) if dataset.splits else None
    tally = [counted(sum(f.level == level for f in dataset.findings), level) for level in LEVELS]
    return render(
        "check.html",
        title=f"What is in {data_title(dataset.path)}?",
        summary=f"{dataset.title}. {', '.join(tally)}.",
        tables=tables(dataset, image_size) if pictures else [],
        image_size=image_size,
        sizes=_sizes(dataset, image_size),
        places=_places(dataset),
        samples=pictures.samples() if pictures else [],
        groups=[_group(group, pictures, dataset.path) for group in by_kind(dataset.findings)],
    )


class _Pictures:
    """The images as they were read, each once, with their boxes."""

    def __init__(self, dataset: Dataset) -> None:
        self.split = split = concatenated(list(dataset.splits.values()))
        self.decoding = fitted_decoding(split, dataset.probes)[0]
        self.rows = {path: row for row, path in reversed(list(enumerate(split.paths.tolist())))}

    def samples(self) -> list[tuple[str, str]]:
        """One image of each class, the rarest first, and then any."""
        split, counts = self.split, class_counts(self.split)
        labels = [label for label in np.argsort(counts, kind="stable") if counts[label]]
        chosen = [split.owners[np.argmax(split.labels == label)] for label in labels]
        chosen += np.random.default_rng(0).permutation(len(split))[: 2 * _SAMPLES].tolist()
        paths = list(dict.fromkeys(split.paths[chosen].tolist()))[:_SAMPLES]
        return [picture for path in paths if (picture := self.of(path))]

    def of(self, path: str, box: Sequence[float] = ()) -> tuple[str, str] | None:
        """An image and its name; with `box`, that box alone, marked."""
        split, row = self.split, self.rows.get(path)
        try:
            image = read_image(Path(path), _PICTURE_PX, self.decoding)
        except FileError:
            return None
        if row is not None and split.sizes[row].all():
            zoom, objects = image.shape[1::-1] / split.sizes[row], split.objects[split.rows(row)]
            labels = np.where(objects.ignored, -1, objects.labels)
            image = draw_boxes(image, objects.boxes * np.tile(zoom, 2), split.classes, labels)
            if len(box) and np.isfinite(box).all():
                corners = np.sort(np.reshape(box, (2, 2)) * zoom, axis=0) + np.array([[-5], [5]])
                image = draw_boxes(
                    image, corners.clip(0, image.shape[1::-1]), ["here"], [0], marked=True
                )
        return image_uri(image), "/".join(Path(path).parts[-2:])


def _group(group: list[Finding], pictures: _Pictures | None, data: Path) -> dict[str, Any]:
    home = Path(os.path.abspath(data if data.is_dir() else data.parent))  # noqa: PTH100

    def said(finding: Finding) -> str:
        text = finding.message if finding.file == str(data) else str(finding)
        return text.replace(f"{home}{os.sep}", "").replace(str(home), home.name)

    examples = []
    for finding in group[:_EXAMPLES] if pictures else ():
        assert pictures
        files = finding.images or [finding.file] * (finding.file in pictures.rows)
        shown = [picture for file in files if (picture := pictures.of(file, finding.box))]
        examples += [(said(finding), shown)] if shown else []
    return {
        "title": f"{group[0].level}: {group[0].kind} ({len(group):,})",
        "examples": examples,
        "lines": [said(finding) for finding in group[:_LISTED]],
        "more": max(0, len(group) - _LISTED),
    }


def _sizes(dataset: Dataset, image_size: int) -> str:
    powers, lines = np.arange(-0.25, np.log2(image_size) + 0.5, 0.5), dict[str, Line]()
    edges, middles = np.exp2(powers), np.exp2(powers[1:] - 0.25)
    for name, split in dataset.splits.items():
        if len(sides := scaled_sides(split, image_size)):
            counts = np.histogram(sides.clip(1, image_size), edges)[0]
            percent = counts * (100 / len(sides))
            lines[name] = Line(middles, percent)
    ticks = [2**power for power in range(int(np.log2(image_size)) + 1)]
    return (
        line_plot({"": lines}, "shorter side, px", "% of objects", log_ticks=ticks) if lines else ""
    )


def _places(dataset: Dataset) -> str:
    if not dataset.splits:
        return ""
    split = concatenated(list(dataset.splits.values()))
    sizes, counts = split.sizes[split.owners], class_counts(split)
    real = ~split.ignored & (sizes.min(1, initial=1) > 0)
    centres = (split.boxes[:, :2] + split.boxes[:, 2:]) / 2 / sizes.clip(1)
    commonest = [n for n in np.argsort(-counts, kind="stable")[:_CLASSES_PLOTTED] if counts[n]]
    panels = {split.classes[n]: centres[real & (split.labels == n)] for n in commonest}
    return (
        places_plot(({"(all)": centres[real]} if len(panels) > 1 else {}) | panels)
        if panels
        else ""
    )
