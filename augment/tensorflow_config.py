"""Convert the augmentation in a TensorFlow Object Detection API `pipeline.config` to a policy."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from detaug.augment.errors import InputError, existing, suggest
from detaug.augment.policies import Document, all_steps, checked_step, policy_document
from detaug.augment.registry import find_op
from detaug.augment.text_format import TextField, read_text_format

log = logging.getLogger(__name__)

_SAME_NAME = (
    "adjust_gamma",
    "random_adjust_brightness",
    "random_adjust_contrast",
    "random_adjust_hue",
    "random_adjust_saturation",
    "random_black_patches",
    "random_crop_image",
    "random_horizontal_flip",
    "random_jitter_boxes",
    "random_patch_gaussian",
    "random_rgb_to_gray",
    "random_rotation90",
    "random_vertical_flip",
)
_REPEATED = ("pad_color", "operations")
_KEYPOINTS = ("keypoint_flip_permutation", "keypoint_rot_permutation")
_LEARNED = ("v0", "v1", "v2", "v3")


def import_pipeline_config(path: Path) -> Document:
    """Return a policy that does what the file's options do, and adds no flip or jitter."""
    if existing(path, "config file").is_dir():
        raise InputError(f"{path}: this is a folder; name the pipeline.config in it.")
    options = _options(path)
    known = [*_SAME_NAME, *_CONVERTERS]
    if unknown := [option for option in options if option.name not in known]:
        names = ", ".join(f"{option.name} (line {option.line})" for option in unknown)
        raise InputError(
            f"{path}: no detaug operation does the same as {names}. "
            "Take each out of a copy of the file, and add it to the policy as a plug-in."
        )
    steps = []
    for name, entries, line in options:
        where = f"{path}, line {line}"
        fields = _fields(entries, where)
        step = _CONVERTERS[name](fields, where) if name in _CONVERTERS else fields | {"op": name}
        steps.append(checked_step(step, where))
    # As the last step, large-scale jitter is the pipeline's own resize.
    scale = steps.pop()["scale"] if steps and steps[-1]["op"] == "scale_jitter" else 1
    absolute = any(map(_counts_pixels, all_steps({"steps": steps})))
    return policy_document(
        {
            "name": path.stem,
            "description": f"Imported from {path.name}.",
            "steps": steps,
            "flip": 0,
            "scale": scale,
            "pixels": "absolute" if absolute else "relative",
        }
    )


def _options(path: Path) -> list[TextField]:
    top = read_text_format(path)
    sections = [e.value for e in top if e.name == "train_config" and isinstance(e.value, list)]
    entries = [entry for section in (top, *sections) for entry in section]
    blocks = [entry for entry in entries if entry.name == "data_augmentation_options"]
    if not blocks and not sections:
        raise InputError(f"{path}: found no train_config and no data_augmentation_options.")
    for entry in entries:
        if "augment" in entry.name and entry.name != "data_augmentation_options":
            hint = "Did you mean 'data_augmentation_options'?"
            raise InputError(f"{path}, line {entry.line}: unknown field {entry.name!r}. {hint}")
    for block in blocks:
        if not isinstance(block.value, list) or len(block.value) != 1:
            raise InputError(f"{path}, line {block.line}: put exactly one option in each block.")
    return [block.value[0] for block in blocks]


def _fields(entries: Any, where: str) -> Document:
    if not isinstance(entries, list):
        raise InputError(f"{where}: expected braces around the option's fields.")
    if any(entry.name in _KEYPOINTS for entry in entries):
        log.warning(f"{where}: the keypoint permutation has no effect, as detaug moves only boxes.")
    fields: Document = {}
    for name, value, _ in entries:
        if name in _REPEATED:
            fields.setdefault(name, []).append(value)
        elif name in fields:
            raise InputError(f"{where}: {name} is given twice.")
        elif name not in _KEYPOINTS:
            fields[name] = value
    return fields


def _only(fields: Document, where: str, **defaults: Any) -> Document:
    for name in fields.keys() - defaults.keys():
        raise InputError(f"{where}: unknown field {name!r}. {suggest(name, defaults)}")
    return defaults | fields


def _counts_pixels(step: Document) -> bool:
    sizes = ("_px", "_patch_size", "_image_height")
    names = find_op(step["op"]).parameters.model_fields
    return any(name.endswith(sizes) and step.get(name, "set by magnitude") for name in names)


def _pad(fields: Document, where: str) -> Document:
    # TensorFlow reads a size of 0 as "not set".
    return {key: value for key, value in fields.items() if value != 0} | {"op": "random_pad_image"}


def _grey(fields: Document, where: str) -> Document:
    return fields | {"op": "random_rgb_to_gray", "probability": 1}


def _distort(fields: Document, where: str) -> Document:
    ordering = _only(fields, where, color_ordering=0)["color_ordering"]
    if ordering not in (0, 1):
        raise InputError(f"{where}: color_ordering is {ordering!r}; it must be 0 or 1.")
    steps = [
        {"op": "random_adjust_brightness", "max_delta": 32 / 255},
        {"op": "random_adjust_saturation", "min_delta": 0.5, "max_delta": 1.5},
        {"op": "random_adjust_hue", "max_delta": 0.2},
    ]
    contrast = {"op": "random_adjust_contrast", "min_delta": 0.5, "max_delta": 1.5}
    steps.insert(1 if ordering else 3, contrast)
    return {"op": "sequence", "steps": steps}


def _ssd_crop(fields: Document, where: str) -> Document:
    given = [_fields(crop, where) for crop in _only(fields, where, operations=[])["operations"]]
    shared = {"min_aspect_ratio": 0.5, "max_aspect_ratio": 2.0, "random_coef": 0.15}
    # An `operations` block has no defaults of its own, so what it leaves out is zero.
    unset = {"min_object_covered": 0, "overlap_thresh": 0}
    crops = [unset | crop for crop in given] or [
        shared | dict.fromkeys(unset, share) for share in (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1)
    ]
    return {"op": "one_of", "steps": [crop | {"op": "random_crop_image"} for crop in crops]}


def _learned(fields: Document, where: str) -> Document:
    name = _only(fields, where, policy_name="v0")["policy_name"]
    if name not in _LEARNED:
        raise InputError(f"{where}: unknown policy_name {name!r}. {suggest(str(name), _LEARNED)}")
    table = policy_document(name)["sub_policies"]
    for step in (step for steps in table for step in steps if not find_op(step["op"]).strength):
        del step["magnitude"]
    return {"op": "one_of", "steps": [{"op": "sequence", "steps": steps} for steps in table]}


def _scale_jitter(fields: Document, where: str) -> Document:
    fields = _only(fields, where, scale_min=0.1, scale_max=2.0, output_size=512)
    log.warning(
        f"{where}: a policy holds no output size. "
        f"Train with data.image_size={fields['output_size']} data.square=true."
    )
    return {"op": "scale_jitter", "scale": [fields["scale_min"], fields["scale_max"]]}


_CONVERTERS: dict[str, Callable[[Document, str], Document]] = {
    "autoaugment_image": _learned,
    "random_distort_color": _distort,
    "random_pad_image": _pad,
    "random_scale_crop_and_pad_to_square": _scale_jitter,
    "rgb_to_gray": _grey,
    "ssd_random_crop": _ssd_crop,
}
