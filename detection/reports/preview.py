"""Pictures of what training would see, with the audit of its boxes."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from detaug.augment import Pipeline, Sample, load
from detaug.augment.describe import draw_caption
from detaug.augment.errors import InputError
from detaug.augment.sample import Image
from detaug.detection.data.checks.findings import counted
from detaug.detection.data.index import Split
from detaug.detection.data.sampler import fitted
from detaug.detection.data.samples import network_labels
from detaug.detection.data.scale import Scale
from detaug.detection.drawing import draw_boxes, sheet, tinted
from detaug.detection.experiments.audit import (
    FATES,
    NOTICEABLE,
    Audit,
    TrainingView,
)
from detaug.detection.outputs import first_writable, require_writable, write
from detaug.detection.reports.html import image_uri, render
from detaug.detection.reports.policy import policy_table
from detaug.detection.reports.tables import ReportTable

Grid = list[list[tuple[Image, str]]]


class Column(NamedTuple):
    pipeline: Pipeline
    draw: int  # columns with one number share their random values
    title: str = ""


def output_path(path: Path | None) -> Path:
    if path is None:
        return first_writable(Path("preview.html"), "preview")
    if path.suffix.lower() not in (".html", ".png") or path.is_dir():
        raise InputError(f"--out is {str(path)!r}; name a .html or a .png file.")
    require_writable([path], "preview")
    return path


def preview_grid(
    split: Split,
    scale: Scale,
    columns: Sequence[Column],
    rows: int,
    seed: int,
    *,
    square: bool = False,
) -> Grid:
    """For some images with boxes: the original, then a draw for each column."""
    order = np.random.default_rng(seed).permutation(len(split))
    images = order[np.argsort(np.diff(split.offsets)[order] == 0, kind="stable")][:rows].tolist()
    views = [TrainingView(split, column.pipeline, scale, square) for column in columns]
    size = columns[0].pipeline.size or 0
    plain = load("none", size)

    def drawn(sample: Sample) -> Image:
        image = tinted(sample.image, sample.outlines, labels := network_labels(sample))
        return draw_boxes(image, sample.boxes, split.classes, labels)

    grid = []
    for image in images:
        width, height = fitted(split.sizes[image], size).tolist()
        original = plain.run(
            views[0].samples[image], np.random.default_rng(0), canvas=(width, height)
        )
        row = [(drawn(original), split.path(image).name)]
        for (_, draw, title), view in zip(columns, views, strict=True):
            draft, *_ = view.draw(image, [seed, draw, image])
            caption = ": ".join(filter(None, (title, draw_caption(draft.choices))))
            row.append((drawn(draft.finish()), caption))
        grid.append(row)
    return grid


def audit_table(audit: Audit) -> ReportTable:
    adds = any(tally.added for _, _, tally in audit.rows())
    rows = [
        (
            "(all)" if name is None else name,
            size or "(all)",
            " and ".join(tally.culprits(*FATES)),
            f"{tally.boxes:,}",
            *(f"{tally.share(fate):.1%}" for fate in FATES),
            *[f"{tally.added:,}" if size is None else ""] * adds,
        )
        for name, size, tally in audit.rows()
        if size or name is None or adds
    ]
    drawn_from = f"{counted(audit.draws, 'draw')} of {counted(audit.images, 'image')}"
    title = f"What becomes of the boxes, over {drawn_from}"
    note = (
        f"Cut and hidden boxes keep their label, with {NOTICEABLE:.0%} or more out of frame or "
        "covered. Sizes are COCO's, in the image file's pixels; resize is the scale jitter."
    )
    header = ["Class", "Size", "Mostly by", "Boxes", *map(str.title, FATES), *["Added"] * adds]
    return ReportTable(title, header, rows, note, text_columns=3)


def write_preview(path: Path, grid: Grid, pipeline: Pipeline, audit: Audit | None) -> None:
    """Write the grid as a PNG, or as a page that also holds the policy and its audit."""
    if path.suffix.lower() == ".png":
        _, encoded = cv2.imencode(".png", cv2.cvtColor(sheet(grid, 3), cv2.COLOR_RGB2BGR))
        write(path, encoded.tobytes(), "preview")
        return
    page = render(
        "preview.html",
        title=f"What training sees with {pipeline.name}",
        grid=[[(image_uri(image), caption) for image, caption in row] for row in grid],
        warnings=audit.warnings() if audit else [],
        tables=[*([audit_table(audit)] if audit else []), policy_table(pipeline.document)],
    )
    write(path, page, "preview")
