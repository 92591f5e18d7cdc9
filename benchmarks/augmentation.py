"""Time detaug beside albumentations, on one thread, and print the ratios as Markdown.

    python benchmarks/augmentation.py --photos DIR [--only pipelines|ops] [--rounds N]

Both sides go through their public, validating call with the same photos and boxes, in alternating
turns. The clock is CPU time. A ratio above 1 means that detaug is faster.
"""

import argparse
import os
import random
import statistics
import time
import warnings
from collections import defaultdict
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")

import cv2
import numpy as np

from detaug.augment import load, operations, policy_document
from detaug.augment.choose import strength_range
from detaug.augment.ops.external import import_albumentations
from detaug.augment.registry import find_op
from detaug.detection.reports.tables import ReportTable

A = import_albumentations()
GREY = (128, 128, 128)


def counterpart(name, value, unit, p=1.0):
    """One of the paper's operations in albumentations, or None where it has no such thing."""
    both, px = (value, value), round(value * unit)

    def affine(**moves):
        # Its default interpolation is bilinear, as ours is.
        return A.Affine(**moves, fill=GREY, p=p) if value else None

    def jitter(**factor):
        still = {"brightness": (1, 1), "contrast": (1, 1), "saturation": (1, 1), "hue": (0, 0)}
        return A.ColorJitter(**still | factor, p=p)

    degrees = np.degrees(np.arctan(value))
    builders = {
        "rotate": lambda: affine(rotate=both),
        "shear_x": lambda: affine(shear={"x": (degrees, degrees), "y": (0, 0)}),
        "shear_y": lambda: affine(shear={"x": (0, 0), "y": (degrees, degrees)}),
        "translate_x": lambda: affine(translate_px={"x": (px, px), "y": (0, 0)}),
        "translate_y": lambda: affine(translate_px={"x": (0, 0), "y": (px, px)}),
        "equalize": lambda: A.Equalize(p=p),
        "autocontrast": lambda: A.AutoContrast(p=p),
        "posterize": lambda: A.Posterize(max(1, value), p=p),
        "solarize": lambda: A.Solarize((min(1, value / 255),) * 2, p=p),
        "brightness": lambda: A.RandomBrightnessContrast((0, 0), (value - 1,) * 2, p=p),
        "contrast": lambda: jitter(contrast=both),
        "color": lambda: jitter(saturation=both),
        "sharpness": lambda: A.Sharpen(p=p),
        "cutout": lambda: (
            px and A.CoarseDropout((1, 1), (2 * px,) * 2, (2 * px,) * 2, fill=128, p=p)
        ),
    }
    return (builders[name]() or None) if name in builders and p else None


def peer_pipeline(policy, side, size):
    """The same policy, flip, jitter and padding, less the steps that albumentations lacks."""
    choices = []
    for steps in policy_document(policy)["sub_policies"]:
        built = []
        for step in steps:
            op = find_op(step["op"])
            value = strength_range(op, step)[0] if op.strength else 0
            built.append(counterpart(op.name, value, side / 640, step["probability"]))
        choices.append(A.Sequential([step for step in built if step] or [A.NoOp()], p=1))
    return [
        *([A.OneOf(choices, p=1)] if choices else []),
        A.HorizontalFlip(),
        A.LongestMaxSize(list(range(round(0.8 * size), round(1.2 * size) + 1))),
        A.RandomCrop(size, size, pad_if_needed=True, pad_position="top_left", fill=GREY),
    ]


def op_pairs(side):
    """Each operation that albumentations has too, as our step and its transform."""
    for op in operations().values():
        if transform := counterpart(op.name, op.at(6) if op.strength else 0, side / 640):
            yield {"op": op.name} | ({"magnitude": 6} if op.strength else {}), transform
    ranges, patch = {"scale": (0.8, 1.2)}, (side * 3 // 40,) * 2
    # Crops and pads make about as many pixels on both sides.
    window = {"min_area": 0.3, "max_area": 0.4, "min_object_covered": 0.1}
    canvas = {"pad_color": GREY, "min_image_height": 720, "max_image_height": 720}
    canvas |= {"min_image_width": 960, "max_image_width": 960}
    for step, transform in [
        ({"op": "random_horizontal_flip"}, A.HorizontalFlip(p=1)),
        ({"op": "random_vertical_flip"}, A.VerticalFlip(p=1)),
        ({"op": "random_rotation90"}, A.Transpose(p=1)),  # its RandomRotate90 often does nothing
        ({"op": "affine"} | ranges, A.Affine(rotate=(-10, 10), keep_ratio=True, p=1, **ranges)),
        ({"op": "random_adjust_brightness"}, A.RandomBrightnessContrast(0.2, 0, p=1)),
        ({"op": "random_adjust_contrast"}, A.ColorJitter(0, 0.2, 0, 0, p=1)),
        ({"op": "random_adjust_hue"}, A.HueSaturationValue(4, 0, 0, p=1)),
        ({"op": "random_adjust_saturation"}, A.HueSaturationValue(0, 30, 0, p=1)),
        ({"op": "random_rgb_to_gray"}, A.ToGray(p=1)),
        ({"op": "adjust_gamma", "gamma": 1.2}, A.RandomGamma(p=1)),
        ({"op": "random_black_patches"}, A.CoarseDropout((10, 10), patch, patch, p=1)),
        ({"op": "coarse_dropout"}, A.CoarseDropout((8, 8), p=1)),
        ({"op": "random_erasing"}, A.Erasing((0.02, 0.4), p=1)),
        ({"op": "random_erasing", "fill": "noise"}, A.Erasing((0.02, 0.4), fill="random", p=1)),
        ({"op": "random_patch_gaussian"}, A.GaussNoise(p=1)),
        ({"op": "random_crop_image"} | window, A.AtLeastOneBBoxRandomCrop(side // 2, side // 2)),
        ({"op": "edge_crop"}, A.CropAndPad(px=(-side // 53, 0))),
        (
            {"op": "random_pad_image"} | canvas,
            A.PadIfNeeded(side * 9 // 8, side * 3 // 2, position="random"),
        ),
    ]:
        yield step | {"probability": 1}, transform


def samples(photos, side, count):
    rng = np.random.default_rng(0)
    for photo in photos:
        zoom = side / max(photo.shape)
        image = cv2.resize(photo, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
        sizes = rng.uniform(0.03, 0.3, (count, 2))
        starts = rng.random((count, 2)) * (1 - sizes)
        boxes = np.hstack([starts, starts + sizes]) * (image.shape[1::-1] * 2)
        yield image, boxes.astype(np.float32), np.arange(count)


def race(pipeline, transforms, inputs, calls, rounds):
    """Each side's mean milliseconds, then the median ratio and its range over the rounds."""
    peer = A.Compose(transforms, A.BboxParams("pascal_voc", ["labels"]))
    peer.set_random_state(np.random.default_rng(0), random.Random(0))
    rng = np.random.default_rng(0)

    def ours(image, boxes, labels):
        return pipeline(image, boxes, labels, rng).image

    def theirs(image, boxes, labels):
        # Some of its results are strided views, which a batch would have to copy.
        return np.ascontiguousarray(peer(image=image, bboxes=boxes, labels=labels)["image"])

    def clock(side, calls):
        start = time.process_time()
        for call in range(calls):
            side(*inputs[call % len(inputs)])
        return 1000 * (time.process_time() - start) / calls

    clock(ours, 2), clock(theirs, 2)
    times = np.array([(clock(ours, calls), clock(theirs, calls)) for _ in range(rounds)])
    ratios = times[:, 1] / times[:, 0]
    spread = f"{ratios.min():.1f} to {ratios.max():.1f}"
    return *(f"{ms:.2f}" for ms in times.mean(axis=0)), f"{statistics.median(ratios):.1f}", spread


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--photos", type=Path, required=True, help="JPEG folder")
    parser.add_argument("--only", choices=["pipelines", "ops"])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    warnings.simplefilter("ignore")
    paths = sorted(options.photos.rglob("*.jpg"))[:8]
    if not paths:
        parser.error(f"no .jpg files under {options.photos}")
    photos = [cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB) for path in paths]
    figures = ["detaug ms", "albumentations ms", "Ratio", "Range"]

    if options.only != "ops":
        cases = [("v0", side, count) for side in (320, 640, 2000) for count in (1, 10, 100)]
        cases += [(policy, 640, 10) for policy in ("v1", "v2", "v3", "baseline")]
        rows = []
        for policy, side, count in cases:
            size, inputs = min(side, 640), list(samples(photos, side, count))
            pair = load(policy, size), peer_pipeline(policy, side, size)
            result = race(*pair, inputs, 30_000 // side + 40, options.rounds)
            rows.append([policy, str(side), str(size), str(count), *result])
        note = (
            "Albumentations skips the box-only steps and solarize_add, which it lacks, and does "
            "not antialias when it shrinks."
        )
        header = ["Policy", "Photo px", "Output px", "Boxes", *figures]
        print(ReportTable("Training pipeline", header, rows, note).markdown())
    if options.only != "pipelines":
        cells = defaultdict(list)
        for side, count, calls in (320, 100, 8), (640, 10, 8), (2000, 1, 2):
            inputs = list(samples(photos, side, count))
            for step, transform in op_pairs(side):
                pipeline = load({"steps": [step]})
                *_, ratio, spread = race(pipeline, [transform], inputs, calls, options.rounds)
                name = f"{step['op']} {step.get('fill', '')}".strip()
                cells[name, type(transform).__name__].append(f"{ratio} ({spread})")
        header = ["Operation", "Counterpart", "320 px, 100 boxes", "640 px, 10", "2000 px, 1"]
        rows = [[*names, *ratios] for names, ratios in cells.items()]
        print(
            ReportTable(
                "Single operations: ratio and range", header, rows, text_columns=2
            ).markdown()
        )


if __name__ == "__main__":
    main()
