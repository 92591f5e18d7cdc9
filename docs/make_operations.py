"""Write operations.md and its picture from the code: `python docs/make_operations.py`."""

import inspect
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np

from detaug.augment import Pool, Sample, load, operations
from detaug.augment.describe import op_parameters
from detaug.detection.drawing import draw_boxes, sheet

INTRODUCTION = """\
# Operations

<!-- Written by docs/make_operations.py. Edit the code, then run that. -->

Name any of these in a [policy](augmentation.md#policy-files). The names in brackets, from the
paper's code, also work. `detaug policy ops` prints this list with your [plug-ins](plugins.md).

Every step takes a `probability`, which is 1 unless shown. Pixel amounts are for an image whose long
side is 640 px, and scale with it. A pair such as `[0, 12]` is a range to draw from, and `(0 to 4)`
gives a parameter's values at `magnitude` 0 and 10.

![Each operation on a generated scene](operations.jpg)
"""
TITLES = {
    "colour": "Colour",
    "quality": "Image quality",
    "geometric": "Geometry",
    "in_boxes": "Inside boxes",
    "occlusion": "Occlusion",
    "framing": "Crop, pad and scale",
    "mixing": "Mixing images",
    "objects": "Objects",
    "external": "Albumentations",
}
# The other families' docstrings only repeat their titles.
INTRODUCED = ("in_boxes", "occlusion")
# Stronger than the defaults, to show in a small picture.
SHOWN = {
    "adjust_gamma": {"gamma": 2},
    "affine": {"degrees": -15, "scale": 0.8, "shear": 0.15},
    "affine_choice": {"matrices": [[[1.2, 0.3, 0], [0, 0.8, 0.05]]]},
    "albumentations": {"transform": "MotionBlur", "arguments": {"blur_limit": [11, 11]}},
    "coarse_dropout": {"rate": 0.2, "resolution": 0.03},
    "edge_crop": {"amount_px": [20, 70]},
    "paste": {"count": 4, "scale": [0.5, 0.7]},
    "random_adjust_brightness": {"max_delta": 0.6},
    "random_adjust_contrast": {"min_delta": 0.4, "max_delta": 0.4},
    "random_adjust_hue": {"max_delta": 0.4},
    "random_adjust_saturation": {"min_delta": 0.3, "max_delta": 0.3},
    "random_crop_image": {"max_area": 0.5},
    "random_jitter_boxes": {"ratio": 0.5},
    "random_patch_gaussian": {"min_patch_size": 240, "min_gaussian_stddev": 0.3},
    "scale_and_fill": {"scale": 0.6},
    "scale_jitter": {"scale": 0.6},
    "solarize": {"magnitude": 5},
    "solarize_in_boxes": {"magnitude": 4},
}


def built_in():
    return [op for op in operations().values() if op.family != "plugin"]


def one_line(text):
    return " ".join(text.split())


def page():
    lines = [INTRODUCTION]
    for family, members in groupby(built_in(), lambda op: op.family):
        ops = list(members)
        lines += [f"## {TITLES[family]}", ""]
        if family in INTRODUCED:
            lines += [inspect.getmodule(ops[0].function).__doc__.strip(), ""]
        lines += ["| Operation | What it does | Parameters |", "|---|---|---|"]
        for op in ops:
            name = f"`{op.name}`" + (f" (`{op.alias}`)" if op.alias else "")
            parameters = op_parameters(op).replace("magnitude 0 to 10: ", "")
            lines.append(f"| {name} | {one_line(op.function.__doc__)} | {parameters} |")
        lines.append("")
    return "\n".join(lines)


def scene():
    """A house and a tree under a sky, with nothing symmetric about them."""
    image = np.linspace((90, 130, 190), (200, 205, 200), 108)[:, None].repeat(144, 1)
    image = image.astype(np.uint8)
    cv2.rectangle(image, (0, 78), (144, 108), (100, 140, 80), -1)
    empty = image.copy()
    cv2.rectangle(image, (26, 52), (66, 88), (205, 180, 130), -1)
    cv2.fillPoly(image, [np.array([(20, 52), (38, 30), (71, 52)])], (170, 70, 60), cv2.LINE_AA)
    cv2.rectangle(image, (31, 68), (41, 88), (90, 65, 50), -1)
    cv2.rectangle(image, (50, 60), (60, 70), (70, 110, 160), -1)
    cv2.line(image, (100, 82), (108, 48), (100, 70, 50), 4, cv2.LINE_AA)
    cv2.circle(image, (110, 42), 17, (50, 115, 60), -1, cv2.LINE_AA)
    boxes = np.array([(20, 30, 72, 89), (92, 24, 128, 85)], np.float32)
    painted, left = (image != empty).any(2), np.arange(144) < 80
    masks = np.stack([painted & left, painted & ~left])
    return Sample(image, boxes, np.array([0, 1]), masks=masks)


def picture():
    def drawn(steps):
        pipeline = load({"steps": steps, "flip": 0, "scale": 1}, 144)
        canvas = (144, 108)
        if steps and steps[0]["op"] in ("random_rotation90", "mosaic", "random_crop_image"):
            pipeline = load(pipeline.document, 108)
        result = pipeline.run(scene(), np.random.default_rng(6), canvas=canvas, others=others)
        return draw_boxes(result.image, result.boxes, ["house", "tree"], result.labels)

    moved = load({"steps": [{"op": "affine", "translate": [-0.2, 0.2]}]})
    samples = [moved.run(scene(), np.random.default_rng(seed)) for seed in range(8)]
    others = Pool(samples.__getitem__, [sample.labels for sample in samples])

    cells = [(drawn([]), "original")]
    for op in built_in():
        step = {"op": op.name, "probability": 1} | ({"magnitude": 8} if op.strength else {})
        step |= {"divisor": 1} if "divisor" in op.parameters.model_fields else {}
        cells.append((drawn([step | SHOWN.get(op.name, {})]), op.name))
    return sheet([cells[start : start + 7] for start in range(0, len(cells), 7)], 1)


if __name__ == "__main__":
    folder = Path(__file__).parent
    (folder / "operations.md").write_text(page(), encoding="utf-8")
    bgr = cv2.cvtColor(picture(), cv2.COLOR_RGB2BGR)
    cv2.imwrite(str(folder / "operations.jpg"), bgr, [cv2.IMWRITE_JPEG_QUALITY, 80])
