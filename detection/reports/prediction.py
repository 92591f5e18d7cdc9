"""What `predict` shows."""

from detaug.detection.data.checks.findings import counted
from detaug.detection.inference.folder import PredictionSummary
from detaug.detection.reports.tables import ReportTable


def prediction_table(tally: PredictionSummary) -> ReportTable:
    counts = {"image": tally.images - tally.frames, "frame": tally.frames}
    seen = " and ".join(counted(count, noun) for noun, count in counts.items() if count)
    title = f"{counted(tally.per_class.total(), 'detection')} in {seen}"
    rows = [[name, f"{count:,}"] for name, count in tally.per_class.most_common() if count]
    notes = [f"Scores of {tally.threshold:.3g} and above; --threshold changes that."]
    if tally.empty:
        notes.append(f"Nothing was found in {counted(tally.empty, 'image')}.")
    if tally.skipped:
        notes.append(f"Skipped {counted(len(tally.skipped), 'file')} that could not be read.")
    return ReportTable(title, ["class", "detections"], rows, " ".join(notes))
