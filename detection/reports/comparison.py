"""A comparison in words and tables."""

from collections.abc import Sequence
from statistics import fmean

from detaug.detection.data.checks.findings import counted
from detaug.detection.evaluation.scores import PROTOCOLS
from detaug.detection.evaluation.statistics import BETTER, WORSE, Gain, paired_gain, spread
from detaug.detection.experiments.comparison import Comparison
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
            if gain.verdict in (BETTER, WORSE):
                sentences.append(
                    f"{row.arm.name} is {gain.verdict} than {reference}{at_size(size)}: {figures}."
                )
            else:
                unclear.append(f"{row.arm.name} and {reference}{at_size(size)}: {figures}")
    if len(unclear) == 1:
        sentences.append(f"No clear difference between {unclear[0]}.")
    elif unclear:
        which = "the other" if sentences else "any of the"
        sentences.append(f"No clear difference in {which} {len(unclear)} comparisons.")
    if unclear:
        sentences.append("That does not show a tie: more seeds would narrow the interval.")
    if max(fmean(row.maps) for row in comparison.rows) < UNTRAINED_MAP:
        sentences.append("These runs learned almost nothing. Train longer before comparing.")
    return sentences


def interval_note(comparison: Comparison) -> str:
    """Say what an interval covers."""
    if len(comparison.seeds) == 1:
        return "Out of 100."
    count = comparison.gain_count
    together = f", and is widened so that all {count} hold together" if count > 1 else ""
    return (
        "Out of 100; ± is the standard deviation between seeds. An interval covers the luck of "
        f"seeds on these images with this schedule{together}. It does not cover other images, or "
        "longer training, which tends to favour strong augmentation."
    )


def summary_table(comparison: Comparison) -> ReportTable:
    sized = None not in comparison.groups
    rows = []
    for row, gain in comparison.gains():
        deviation = spread(row.maps)
        score = points(fmean(row.maps)) + ("" if deviation is None else f" ± {points(deviation)}")
        outcome = ["", "", "reference"]
        if gain:
            outcome = [points(gain.mean, "+"), _interval(gain), gain.verdict or "no verdict"]
        rows.append([*[str(row.arm.train_size)] * sized, row.arm.name, score, *outcome])
    header = [*["images"] * sized, "augment", "mAP", "gain", "95% interval", "verdict"]
    val = comparison.val
    title = (
        f"{PROTOCOLS[comparison.protocol]} on {val.name} ({counted(len(val), 'image')}), "
        f"final weights, {counted(len(comparison.seeds), 'seed')}"
    )
    return ReportTable(title, header, rows, interval_note(comparison), text_columns=1 + sized)


def breakdown_tables(comparison: Comparison, breakdown: str) -> list[ReportTable]:
    """Tabulate `per_class`, `by_size` or `by_iou`, for each training-set size."""
    title, heading = _BREAKDOWNS[breakdown]
    note = "Means over the seeds, out of 100; n/a where there is no object to score."
    if len(comparison.seeds) > 1:
        note += " ± is each gain's own 95% interval: by chance, one in twenty leaves out zero."
    tables = []
    for size, (reference, *others) in comparison.groups.items():
        header = [heading, reference.arm.name]
        header += [cell for row in others for cell in (row.arm.name, "gain")]
        columns = [row.figures(breakdown) for row in others]
        rows = [
            [key, _mean(theirs), *(c for ours in columns for c in _beside(ours.get(key), theirs))]
            for key, theirs in reference.figures(breakdown).items()
        ]
        name = f"{title}{at_size(size)}: {PROTOCOLS[comparison.protocol]}"
        tables.append(ReportTable(name, header, rows, note))
    return tables


def runs_table(comparison: Comparison) -> ReportTable:
    rows = [
        [
            row.arm.name,
            run.folder.name,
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


def _beside(ours: Sequence[float] | None, theirs: Sequence[float]) -> tuple[str, str]:
    if not ours or not theirs:
        return _mean(ours), ""
    gain = paired_gain(ours, theirs)
    margin = f" ± {points(gain.interval[1] - gain.mean)}" if gain.interval else ""
    return _mean(ours), points(gain.mean, "+") + margin
