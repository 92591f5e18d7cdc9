"""A comparison as one page to send to a colleague, and as Markdown."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

import cv2
import numpy as np

from detaug.augment import load
from detaug.detection.data.checks.class_names import mirror_labels
from detaug.detection.data.samples import network_labels
from detaug.detection.data.scale import Scale
from detaug.detection.drawing import draw_boxes
from detaug.detection.evaluation.statistics import Gain
from detaug.detection.experiments.audit import TrainingView
from detaug.detection.experiments.comparison import Comparison, Row, model_name
from detaug.detection.outputs import first_writable, is_writable, write
from detaug.detection.reports import comparison as words
from detaug.detection.reports.headlines import data_title
from detaug.detection.reports.html import image_uri, render
from detaug.detection.reports.plots import Line, gain_plot, line_plot
from detaug.detection.reports.tables import ReportTable
from detaug.detection.trainers.interface import OWN_TRAINER
from detaug.detection.training.identity import INCIDENTAL_KEYS

log = logging.getLogger(__name__)

_SAMPLES = 5
_SAMPLE_PX = 208  # as wide as the page shows it


def write_comparison(folder: Path, comparison: Comparison) -> Path:
    """Write the reports under names of their own, and as `report.*`, which is the latest."""
    tables = [words.summary_table(comparison), *words.breakdown_tables(comparison, "per_class")]
    texts = {
        ".md": "\n".join(table.markdown() for table in tables),
        ".html": comparison_page(comparison),
    }
    for suffix, text in texts.items():
        own = first_writable(folder / "reports" / f"{comparison.name}{suffix}", "compare")
        write(own, text, "compare")
        if is_writable(latest := folder / f"report{suffix}", "compare"):
            write(latest, text, "compare")
        else:
            log.warning(f"{latest} is left as it is, and does not describe this comparison.")
    log.info(f"Wrote {own}")
    return own


def comparison_page(comparison: Comparison) -> str:
    gains = [(row, gain) for row, gain in comparison.gains() if gain]
    dots = {row.arm.name + words.at_size(row.arm.train_size): gain for row, gain in gains}
    policies = {row.arm.augment: row for row in comparison.rows}
    config = comparison.rows[0].arm.config
    unused: tuple[str, ...] = INCIDENTAL_KEYS
    if comparison.trainer != OWN_TRAINER:
        unused += ("model.", "train.")
    elif config.start_from:
        unused += ("model.",)
    settings: dict[str, object] = {"model": model_name(config, comparison.trainer)}
    settings |= {key: value for key, value in config.flat().items() if not key.startswith(unused)}
    settings |= {"start_from": None, "augment": comparison.rows[0].arm.augment}
    return render(
        "comparison.html",
        title=f"Which augmentation helps on {data_title(config.data.path or Path())}?",
        subtitle=words.setting_of(comparison),
        verdicts=words.verdicts(comparison),
        summary=words.summary_table(comparison),
        reference=comparison.rows[0].arm.name,
        gains=gain_plot(dots, "gain in mAP"),
        by_train_size=_by_train_size(gains, _names(comparison))
        if len(comparison.groups) > 1
        else None,
        per_class=words.breakdown_tables(comparison, "per_class"),
        by_size=words.breakdown_tables(comparison, "by_size"),
        by_iou=words.breakdown_tables(comparison, "by_iou"),
        iou_plot=iou_plot(comparison),
        map_curves=learning_curves(comparison, "map", "validation mAP", 100),
        loss_curves=learning_curves(comparison, "loss", "training loss", 1),
        samples={name: sample_pictures(row) for name, row in policies.items()},
        runs=words.runs_table(comparison),
        settings=ReportTable(
            "Settings of the first run",
            ["setting", "value"],
            [[key, str(value)] for key, value in settings.items() if value is not None],
            text_columns=2,
        ),
    )


def _gain_line(gains: Mapping[float, Gain]) -> Line:
    ends = 100 * np.array([gain.interval or (gain.mean, gain.mean) for gain in gains.values()])
    return Line(list(gains), ends.mean(axis=1), (ends[:, 0], ends[:, 1]))


def _by_train_size(gains: Sequence[tuple[Row, Gain]], names: Sequence[str]) -> str:
    series: dict[str, dict[float, Gain]] = {}
    for row, gain in gains:
        series.setdefault(row.arm.name, {})[len(row.train)] = gain
    lines = {name: _gain_line(points) for name, points in series.items()}
    sizes = sorted({size for points in series.values() for size in points})
    return line_plot(
        {"": lines}, "training images", "gain in mAP", colours=names, log_ticks=sizes, gains=True
    )


def iou_plot(comparison: Comparison) -> str:
    panels = {}
    for size, (_, *others) in comparison.groups.items():
        panels[words.at_size(size)] = {
            row.arm.name: _gain_line(
                {float(iou): comparison.gain(row, "by_iou", iou) for iou in row.figures("by_iou")}
            )
            for row in others
        }
    return line_plot(
        panels, "IoU that a hit needs", "gain in AP", gains=True, colours=_names(comparison)
    )


def learning_curves(comparison: Comparison, key: str, label: str, scale: float) -> str:
    def curve(row: Row) -> Line:
        steps: dict[float, list[float]] = {}
        for record in (record for run in row.runs for record in run.history if key in record):
            steps.setdefault(record["step"], []).append(scale * record[key])
        x = sorted(steps)
        mean, low, high = ([summary(steps[step]) for step in x] for summary in (fmean, min, max))
        return Line(x, mean, (low, high))

    panels = {
        words.at_size(size): {row.arm.name: curve(row) for row in rows}
        for size, rows in comparison.groups.items()
    }
    return line_plot(panels, "step", label)


def _names(comparison: Comparison) -> list[str]:
    return [row.arm.name for row in comparison.rows]


def sample_pictures(row: Row) -> list[str]:
    """The same training images for every policy, as the network sees them."""
    split, scale = row.train, Scale.of(row.train, row.arm.config.data)
    size = scale.input_px
    mirrored = mirror_labels(split.classes, row.arm.config.data.mirror_classes)
    pipeline = load(row.arm.config.augment, size, mirror_labels=mirrored)
    view = TrainingView(split.as_needed_by(pipeline.document), pipeline, scale, square=True)
    labelled = np.flatnonzero(np.diff(split.offsets))
    pictures = []
    for image in labelled[:: max(1, len(labelled) // _SAMPLES)][:_SAMPLES].tolist():
        sample = view.draw(image, [image])[0].finish()
        pixels = cv2.resize(sample.image, (_SAMPLE_PX, _SAMPLE_PX), interpolation=cv2.INTER_AREA)
        boxes = sample.boxes * _SAMPLE_PX / sample.size[0]
        pictures.append(
            image_uri(draw_boxes(np.asarray(pixels), boxes, split.classes, network_labels(sample)))
        )
    return pictures
