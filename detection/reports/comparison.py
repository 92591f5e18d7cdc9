"""A comparison in words and tables."""

from collections.abc import Sequence
from statistics import fmean

from detaug.detection.data.checks.findings import counted
from detaug.detection.evaluation.scores import PROTOCOLS
from detaug.detection.evaluation.statistics import (
    BETTER,
    IMAGE_FACTORS,
    MOST_SEEDS_ADVISED,
    WORSE,
    Gain,
    spread,
)
from detaug.detection.experiments.comparison import Comparison, Row, model_name
from detaug.detection.reports.headlines import schedule
from detaug.detection.reports.scores import points
from detaug.detection.reports.tables import ReportTable

_BREAKDOWNS = {
    "per_class": ("Per class", "class"),
    "by_size": ("By object size", "size"),
    "by_iou": ("By IoU", "IoU"),
}
UNTRAINED_MAP = 0.02


def verdicts(comparison: Comparison) -> list[str]:
    """Say what was found, the clear differences first."""
    if len(comparison.seeds) == 1:
        return ["No verdict: one seed cannot tell a gain from noise. Run again with --seeds 3."]
    sentences, unclear = [], []
    for row, gain in sorted(comparison.gains(), key=lambda pair: -pair[1].mean if pair[1] else 0):
        size = row.arm.train_size
        reference = comparison.groups[size][0].arm.name
        if gain:
            figures = f"{points(gain.mean, '+')} mAP (95% interval {_interval(gain)})"
            name, other = row.arm.name, reference + at_size(size)
            if gain.verdict in (BETTER, WORSE):
                sentences.append(f"{name} is {gain.verdict} than {other}: {figures}.")
            else:
                left = _what_is_left(comparison, row, gain)
                unclear.append(f"No clear difference between {name} and {other}: {figures}. {left}")
    sentences += unclear
    if max(fmean(row.maps) for row in comparison.rows) < UNTRAINED_MAP:
        sentences.append("These runs learned almost nothing. Train longer before comparing.")
    return sentences


def _what_is_left(comparison: Comparison, row: Row, gain: Gain) -> str:
    """Say what an undecided row rules out, and what would settle it."""
    assert gain.interval
    low, high = (points(abs(end)) for end in gain.interval)
    ruled_out = f"Any gain is below {high}, and any loss below {low}."
    if not (needed := comparison.settled_by(row, gain)):
        most = f"{MOST_SEEDS_ADVISED} seeds on {max(IMAGE_FACTORS)} times the images"
        return f"{ruled_out} Even {most} would hardly settle a difference of this size."
    remedy = f"--seeds {needed['seeds']}"
    if needed["images"] > len(comparison.val):
        folds = " (--folds 5 scores all that you have)" * (comparison.folds == 1)
        remedy = f"about {needed['images']:,} validation images{folds} and {remedy}"
    return f"{ruled_out} If the difference is real, {remedy} would likely show it."


def setting_of(comparison: Comparison) -> str:
    """The detector and the schedule of a comparison's first row."""
    row = comparison.rows[0]
    config = row.arm.config
    return (
        f"Detector: {model_name(config, comparison.trainer)}. Schedule: "
        f"{schedule(config, row.runs[0].steps)}, from {counted(len(row.train), 'training image')}."
    )


def interval_note(comparison: Comparison) -> str:
    """Say what an interval covers."""
    if len(comparison.seeds) == 1:
        return "Out of 100."
    count, images = comparison.gain_count, comparison.covers_images
    covered = "and the choice of validation images" if images else "on these images alone"
    note = (
        "Out of 100; ± is the standard deviation between seeds. An interval covers the "
        f"variation between seeds {covered}. It does not cover longer training, which tends to "
        "favour strong augmentation."
    )
    note += f" It is widened so that all {count} hold together." * (count > 1)
    if comparison.sequential:
        note += " Seeds were added while a row was undecided, and its interval allows for that."
    if _uneven(comparison):
        note += " A gain is measured against the reference's runs of the same seeds."
    return note


def _uneven(comparison: Comparison) -> bool:
    return len({len(row.runs) for row in comparison.rows}) > 1


def summary_table(comparison: Comparison) -> ReportTable:
    sized, uneven = None not in comparison.groups, _uneven(comparison)
    rows = []
    for row, gain in comparison.gains():
        deviation = spread(row.maps)
        score = points(fmean(row.maps)) + ("" if deviation is None else f" ± {points(deviation)}")
        outcome = ["", "", "reference"]
        if gain:
            outcome = [points(gain.mean, "+"), _interval(gain), gain.verdict or "no verdict"]
        names = [*[str(row.arm.train_size)] * sized, row.arm.name]
        rows.append([*names, *[str(len(row.runs))] * uneven, score, *outcome])
    header = [*["images"] * sized, "augment", *["seeds"] * uneven]
    header += ["mAP", "gain", "95% interval", "verdict"]
    val, folds = comparison.val, f" in {comparison.folds} folds" * (comparison.folds > 1)
    title = (
        f"{PROTOCOLS[comparison.protocol]} on {val.name} ({counted(len(val), 'image')}{folds}), "
        f"final weights, {'up to ' * uneven}{counted(len(comparison.seeds), 'seed')}"
    )
    return ReportTable(title, header, rows, interval_note(comparison), text_columns=1 + sized)


def breakdown_tables(comparison: Comparison, breakdown: str) -> list[ReportTable]:
    """Tabulate `per_class`, `by_size` or `by_iou`, for each training-set size."""
    title, heading = _BREAKDOWNS[breakdown]
    note = "Means over the seeds, out of 100; n/a where there is no object to score."
    if len(comparison.seeds) > 1:
        note += " Brackets hold 95% intervals. By chance, up to one in twenty excludes zero."
    tables = []
    for size, (reference, *others) in comparison.groups.items():
        header = [heading, reference.arm.name]
        header += [cell for row in others for cell in (row.arm.name, "gain")]
        rows = [[key, _mean(theirs)] for key, theirs in reference.figures(breakdown).items()]
        for row in others:
            figures = row.figures(breakdown)
            for cells in rows:
                ours = figures.get(cells[0])
                cells += [
                    _mean(ours),
                    _spanned(comparison.gain(row, breakdown, cells[0])) if ours else "",
                ]
        name = f"{title}{at_size(size)}: {PROTOCOLS[comparison.protocol]}"
        tables.append(ReportTable(name, header, rows, note))
    return tables


def runs_table(comparison: Comparison) -> ReportTable:
    rows = [
        [
            row.arm.name,
            ", ".join(folder.name for folder in run.folders),
            *map(str, (run.seed, len(row.train), run.steps)),
            points(run.scores.map),
        ]
        for row in comparison.rows
        for run in row.runs
    ]
    header = ["augment", "folder", "seed", "images", "steps", "mAP"]
    return ReportTable("Runs", header, rows, text_columns=2)


def at_size(size: int | None) -> str:
    return f" with {counted(size, 'training image')}" if size else ""


def _interval(gain: Gain) -> str:
    return " to ".join(points(end, "+") for end in gain.interval or ())


def _mean(seeds: Sequence[float] | None) -> str:
    return points(fmean(seeds) if seeds else None)


def _spanned(gain: Gain) -> str:
    return points(gain.mean, "+") + (f" ({_interval(gain)})" if gain.interval else "")
