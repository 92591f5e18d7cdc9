"""Read Label Studio's own JSON, full or JSON-MIN. Its coordinates are percentages."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from detaug.detection.data.checks.findings import FileError, Findings, counted
from detaug.detection.data.formats.listed import (
    ListedFormat,
    Listing,
    add_object,
    bounds,
    read_json,
    start_of,
)
from detaug.detection.data.formats.raw import Box, ImageRecord, side
from detaug.detection.data.tree import is_image

Task = dict[str, Any]


def _recognises(file: Path) -> bool:
    marks = r'"(original_width|(rectangle|polygon)labels|was_cancelled|predictions)"\s*:'
    return (text := start_of(file)).lstrip().startswith("[") and bool(re.search(marks, text))


def _read(file: Path, findings: Findings) -> Listing:
    tasks: list[Task] = read_json(file, list[Task], "Label Studio")
    listing, unlabelled, disputed = Listing(), 0, 0
    listing.scored = any("predictions" in task for task in tasks) and not any(
        task.get("annotations") or task.get("completions") for task in tasks
    )
    for number, task in enumerate(tasks, 1):
        try:
            if not (answers := _answers(task, listing.scored)):
                unlabelled += 1
                continue
            disputed += len(answers) > 1
            listing.records.append(record := ImageRecord(_image(task), str(file)))
            _add_regions(listing, record, answers[-1], f"a region of task {number}")
        except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
            if isinstance(error, FileError):
                raise
            lack = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise FileError(
                file, f"task {number} is not as Label Studio writes it: {lack}."
            ) from None
    if unlabelled:
        message = f"{counted(unlabelled, 'task')} that nobody has labelled; left out."
        findings.note("not-labelled", file, message, unlabelled)
    if disputed:
        message = f"{counted(disputed, 'task')} with several annotations; read the last of each."
        findings.warn("labelled-twice", file, message, disputed)
    return listing


def _answers(task: Task, predicted: bool) -> list[list[Task]]:
    """Each annotator's regions, the latest last; only the ground truth if one is marked."""
    if "data" not in task:  # JSON-MIN
        lists = (value for value in task.values() if isinstance(value, list))
        regions = [r | {"value": r} for own in lists for r in own if isinstance(r, dict)]
        return [regions] if regions or task.get("annotation_id") else []
    given = task.get("predictions" if predicted else "annotations") or task.get("completions") or []
    given = [answer for answer in given if not answer.get("was_cancelled")]
    given = [answer for answer in given if answer.get("ground_truth")] or given
    return [answer["result"] for answer in sorted(given, key=lambda a: a.get("updated_at") or "")]


def _image(task: Task) -> str:
    data = task.get("data", task)
    texts = [value for value in data.values() if isinstance(value, str)]
    named = (text for text in texts if is_image(text) or is_image(text.partition("?")[0]))
    return next(named, None) or str(data["image"])


def _add_regions(listing: Listing, record: ImageRecord, regions: list[Task], where: str) -> None:
    """A region's class may come in an entry of its own, with the same id."""
    merged: dict[object, Task] = {}
    for number, region in enumerate(region for region in regions if "value" in region):
        merged.setdefault(region.get("id") or number, {}).update(region["value"])
        if region.get("original_width"):
            record.size = side(region["original_width"]), side(region["original_height"])
    for value in merged.values():
        kind = next((key for key in value if key.endswith("labels")), None)
        if (box := _box(value, record.size)) is not None:
            add_object(record, next(iter(value[kind] if kind else ()), None), box, where)
        elif kind:
            listing.skipped[kind] += 1


def _box(value: Task, size: tuple[int, int]) -> Box | None:
    if "points" in value:
        return bounds(np.array(value["points"], float) / 100)
    if "x" not in value or not value.keys() & {"height", "radiusY"}:
        return None
    corner, angle = np.array([value["x"], value["y"]], float), float(value.get("rotation") or 0)
    if angle and not all(size):
        raise KeyError("original_width")
    # It turns clockwise about (x, y), in pixels.
    cos, sin, pixels = (
        math.cos(math.radians(angle)),
        math.sin(math.radians(angle)),
        np.maximum(size, 1),
    )
    turn = np.diag(pixels) @ [[cos, sin], [-sin, cos]] / pixels
    if "radiusY" in value:
        reach = np.hypot(*np.diag([float(value["radiusX"]), float(value["radiusY"])]) @ turn)
        return bounds(np.array([corner - reach, corner + reach]) / 100)
    sides = np.array([(0, 0), (1, 0), (0, 1), (1, 1)]) * (
        float(value["width"]),
        float(value["height"]),
    )
    return bounds((corner + sides @ turn) / 100)


LABEL_STUDIO = ListedFormat("label-studio", (".json",), _recognises, _read, relative=True)
