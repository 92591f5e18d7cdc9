"""Any albumentations transform as a step. The package is imported only when one is used."""

import inspect
import json
import os
import random
import threading
import warnings
from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.random import Generator

from detaug.augment.errors import InputError, suggest
from detaug.augment.geometry import clip_boxes
from detaug.augment.outlines import column, from_mask, known, to_masks
from detaug.augment.registry import Arguments, op
from detaug.augment.sample import Image
from detaug.augment.scene import Scene
from detaug.augment.steps import Pixels, Redraw, SetBoxes

_MIRRORS = ("HorizontalFlip", "VerticalFlip", "Transpose")
_ONE_AT_A_TIME = threading.Lock()  # a transform holds its generators between seeding and use


def import_albumentations() -> Any:
    if find_spec("albumentations") is None:
        raise InputError("this needs albumentations: pip install albumentations==2.0.8")
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or else importing it asks PyPI for news
    return import_module("albumentations")


def _built(given: Arguments) -> Any:
    return _build(given["transform"], json.dumps(given["arguments"] or {}, default=str))


# Its transforms count in real pixels, so the image must reach them at full size.
@op(check=_built, zoom=lambda _: float("inf"))
def albumentations(
    scene: Scene, rng: Generator, transform: str, arguments: dict[str, Any] | None = None
) -> Pixels | Redraw:
    """Run the albumentations transform of this name, built with `arguments`."""
    built = _built({"transform": transform, "arguments": arguments})
    seed = int(rng.bit_generator.random_raw())

    def call(**data: Any) -> Any:
        with _ONE_AT_A_TIME:
            built.set_random_state(np.random.default_rng(seed), random.Random(seed))
            try:
                return built(**data)
            except Exception as error:
                raise InputError(f"albumentations {transform}: {_one_line(error)}") from error

    def redraw(image: Image) -> tuple[Image, SetBoxes]:
        # It refuses boxes that are empty or overshoot, and returns labels as floats.
        boxes = clip_boxes(scene.boxes, scene.size)
        rows = np.flatnonzero((boxes[:, 2:] - boxes[:, :2]).min(axis=1) > 0.01)
        outlines, masks = scene.instances.outlines, {}
        if outlines is not None and len(outlines):  # it can move only pixels
            masks = {"masks": to_masks(outlines, scene.size).view(np.uint8)}
        result = call(image=image, bboxes=np.column_stack([boxes[rows], rows]), **masks)
        moved = np.asarray(result["bboxes"], np.float32).reshape(-1, 5)
        new = np.ascontiguousarray(result["image"])
        kept = moved[:, 4].astype(np.int64)
        labels = scene.mirrored(scene.labels[kept]) if transform in _MIRRORS else None
        if outlines is not None:
            drawn = known(outlines)
            outlines = column(from_mask(result["masks"][n]) if drawn[n] else None for n in kept)
        return new, SetBoxes(moved[:, :4], kept, labels, outlines)

    if built.processors:
        return Redraw(redraw)
    return Pixels(lambda image: call(image=image.copy())["image"])


@lru_cache(maxsize=256)
def _build(name: str, arguments_json: str) -> Any:
    package, arguments = import_albumentations(), json.loads(arguments_json)
    bases = (package.ImageOnlyTransform, package.DualTransform)
    transforms = {
        key: value
        for key, value in vars(package).items()
        if isinstance(value, type) and issubclass(value, bases) and value not in bases
    }
    if name not in transforms:
        raise InputError(f"albumentations has no transform {name!r}. {suggest(name, transforms)}")
    accepted = set(inspect.signature(transforms[name]).parameters) - {"p"}
    if name == "Lambda" or "metadata_key" in accepted:
        raise InputError(f"{name} needs code or data that a policy cannot hold; write a plug-in.")
    for key in arguments.keys() - accepted:
        hint = "Set the step's probability." if key == "p" else suggest(key, accepted)
        raise InputError(f"{name} takes no argument {key!r}. {hint}")
    try:
        with warnings.catch_warnings(action="ignore"):  # remarks on faster alternatives
            step = transforms[name](**arguments, p=1)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} refused its arguments: {_one_line(error)}") from None
    if needs := set(step.targets_as_params) - {"image", "bboxes"}:
        raise InputError(f"{name} needs {', '.join(sorted(needs))}, which a sample lacks.")
    if isinstance(step, package.DualTransform):
        return package.Compose([step], package.BboxParams("pascal_voc", clip=True))
    if name in ("Normalize", "ToFloat", "FromFloat"):
        raise InputError(f"{name} changes the dtype, but images stay uint8 until the model.")
    return package.Compose([step])


def _one_line(error: Exception) -> str:
    lines = [line for line in str(error).splitlines() if "https://" not in line]
    return " ".join(" ".join(lines).split())[:300]
