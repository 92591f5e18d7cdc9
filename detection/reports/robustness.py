"""What `robustness` shows and writes."""

import json
import math
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from detaug.augment.sample import size_of
from detaug.detection.data.checks.findings import counted
from detaug.detection.drawing import draw_boxes
from detaug.detection.experiments.comparison import model_name
from detaug.detection.experiments.robustness.manifold import Change, in_pixels, matrix
from detaug.detection.experiments.robustness.measure import ImageResult, Robustness, probe_for
from detaug.detection.experiments.robustness.probe import Probe, Sighting
from detaug.detection.inference.predictor import Predictor
from detaug.detection.outputs import write
from detaug.detection.reports.headlines import images_title
from detaug.detection.reports.html import image_uri, render
from detaug.detection.reports.plots import Line, line_plot
from detaug.detection.reports.tables import ReportTable
from detaug.detection.trainers.interface import OWN_TRAINER

EXAMPLES = 8
_PICTURE_PX = 480
_RED = (255, 30, 30)


def robustness_tables(result: Robustness) -> list[ReportTable]:
    figures, settings = result.figures(), result.settings
    error = figures["standard_error"]
    summary = [
        ["invariance score (mean distance)", f"{figures['invariance']:.2f}"],
        ["its standard error", "n/a" if error is None else f"{error:.2f}"],
        ["median distance", f"{figures['median']:.2f}"],
        ["images with an object found", "{images_scored:,} of {images:,}".format(**figures)],
        ["of those, never fooled", f"{figures['images_never_fooled']:,}"],
        ["objects found", "{objects_found:,} of {objects:,}".format(**figures)],
    ]
    note = (
        f"Higher is steadier. An image never fooled counts as {settings.max_distance:g}, the "
        f"furthest searched. Found means a score of {settings.threshold:.3g} or more."
    )
    misses = [
        [
            f"{row['size']:g}",
            "n/a" if row["miss_rate"] is None else f"{row['miss_rate']:.1%}",
            "{lost:,} of {in_frame:,}".format(**row),
        ]
        for row in figures["random"]
    ]
    return [
        ReportTable(
            f"Smallest change that loses an object, on {result.split.name}",
            ["figure", "value"],
            summary,
            note,
        ),
        ReportTable(
            f"Random changes, {settings.trials} of each size for each image",
            ["distance", "miss rate", "objects lost"],
            misses,
            "Among the objects that were found before and are still in the frame.",
        ),
    ]


def advice(result: Robustness) -> str:
    """What to do about the score."""
    figures = result.figures()
    if 2 * figures["objects_found"] < figures["objects"]:
        return (
            "The detector finds under half of the objects in unchanged images. Improve that first: "
            "train longer, or look for a policy with `detaug search`."
        )
    if 2 * figures["images_never_fooled"] > figures["images_scored"]:
        return "Most images were never fooled, so more geometric augmentation may gain little."
    return (
        "The score has no good or bad value of its own: use it to compare detectors on the same "
        "images. If your camera will see changes like those in the report, run again with "
        "--save-policy, and test that policy against baseline with `detaug compare`. If it will "
        "not, there is nothing to do."
    )


def write_robustness(folder: Path, predictor: Predictor, result: Robustness) -> None:
    write(folder / "robustness.json", json.dumps(result.to_json(), indent=2), "robustness")
    fooled = sorted((o.fooling.distance, n) for n, o in enumerate(result.outcomes) if o.fooling)
    spread = np.linspace(0, len(fooled) - 1, min(EXAMPLES, len(fooled))).round().astype(int)
    page = render(
        "robustness.html",
        title=f"Robustness to affine changes on {images_title(result.split)}",
        subtitle=f"Detector: {model_name(predictor.config, OWN_TRAINER)}, trained with "
        f"{predictor.config.augment['name']}.",
        advice=advice(result),
        figures=result.figures(),
        tables=robustness_tables(result),
        curve=_curve(result, [distance for distance, _ in fooled]),
        examples=[_example(predictor, result, result.outcomes[fooled[i][1]]) for i in spread],
    )
    write(folder / "report.html", page, "robustness")


def in_words(change: Change) -> str:
    """Describe a change as a turn, a zoom, a distortion and a shift."""
    (a, b, x), (c, d, y) = mapping = matrix(change)
    most, least = np.linalg.svd(mapping[:, :2], compute_uv=False)
    turn = math.degrees(math.atan2(b - c, a + d))
    return (
        f"turned {abs(turn):.0f}° {'anticlockwise' if turn > 0 else 'clockwise'}, scaled by "
        f"{math.sqrt(most * least):.2f}, stretched {most / least - 1:.0%} one way, shifted "
        f"{math.hypot(x, y):.0%} of the long side"
    )


def _curve(result: Robustness, distances: list[float]) -> str:
    reach = np.linspace(0, result.settings.max_distance, 200)
    share = 100 * np.searchsorted(distances, reach, side="right") / len(result.outcomes)
    name = f"of {counted(len(result.outcomes), 'image')}"
    return line_plot({"": {name: Line(reach, share)}}, "distance", "% fooled")


def _example(predictor: Predictor, result: Robustness, outcome: ImageResult) -> dict[str, Any]:
    assert outcome.fooling
    fooled, classes = outcome.fooling.sighting, result.split.classes
    probe = probe_for(predictor, result.split, outcome.image, result.settings.threshold)
    return {
        "file": result.split.path(outcome.image).name,
        "lost": ", ".join(outcome.lost),
        "distance": f"{outcome.fooling.distance:.2f}",
        "pictures": [
            (_picture(probe, probe.unchanged, classes), "unchanged"),
            (_picture(probe, fooled, classes), in_words(fooled.change)),
        ],
    }


def _picture(probe: Probe, sighting: Sighting, classes: tuple[str, ...]) -> str:
    """The pixels that the detector saw, with its detections, and what it lost outlined."""
    size = size_of(probe.image)
    zoom = _PICTURE_PX / max(size)
    shown = [max(1, round(zoom * side)) for side in size]
    pixels = np.asarray(cv2.resize(probe.changed(sighting.change), shown), np.uint8)
    found = sighting.found
    picture = draw_boxes(pixels, found.boxes * zoom, classes, found.labels, found.scores)
    corners = probe.boxes[sighting.lost][:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
    outlines = in_pixels(sighting.change, size).move(corners) * zoom
    cv2.polylines(picture, list(outlines.round().astype(np.int32)), True, _RED, 3, cv2.LINE_AA)
    return image_uri(picture)
