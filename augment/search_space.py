"""What a search may decide, and the policy that a set of decisions stands for.

A point names some of the decisions; the rest stay as in `baseline`, so `{}` is `baseline`.
"""

from collections.abc import Mapping
from typing import Any

from detaug.augment.policies import BASELINE_SCALE, Document, policy_document
from detaug.augment.registry import Op, operations

Point = Mapping[str, Any]
Decisions = dict[str, tuple[Any, ...]]  # each decision's choices

PLUGIN_PREFIX = "op:"  # so that a user's op may share a family's name
SUB_POLICIES, STEPS = 5, 2
_GEOMETRIC = ("rotate", "shear_x", "shear_y", "translate_x", "translate_y")
_COLOUR = ("equalize", "solarize", "solarize_add", "contrast", "color", "brightness", "sharpness")
_IN_BOXES = tuple(
    f"{op}_in_boxes" for op in (*_GEOMETRIC, "flip", "solarize", "equalize", "cutout")
)
_STEP: Decisions = {
    "op": (*_COLOUR, "cutout", *_GEOMETRIC, *_IN_BOXES),
    "probability": (0.0, 0.2, 0.4, 0.6, 0.8, 1.0),
    "magnitude": (0, 2, 4, 6, 8, 10),
}
_PLACES = [[f"{row + 1}.{step + 1}" for step in range(STEPS)] for row in range(SUB_POLICIES)]

#: The paper's 30 decisions, in the order that its controller makes them.
TABLE: Decisions = {
    f"{place}.{kind}": choices
    for row in _PLACES
    for place in row
    for kind, choices in _STEP.items()
}


def _one_of(probability: float, *ops: str, magnitude: tuple[int, int]) -> Document:
    def step(name: str) -> Document:
        return {"op": name} | ({"magnitude": magnitude} if operations()[name].strength else {})

    return {"op": "one_of", "probability": probability, "steps": [step(name) for name in ops]}


def families() -> dict[str, Document]:
    """One step for each family that can be switched on, in the order that they are applied."""
    built_in: dict[str, Document] = {
        "rare": {"op": "rare_classes", "probability": 0.5},
        "fill": {"op": "scale_and_fill", "probability": 0.65, "scale": (0.6, 1.3)},
        "paste": {"op": "paste", "probability": 0.65, "count": (2, 10), "rare_classes": 0.5},
        "copy_paste": {"op": "copy_paste", "probability": 0.5},
        "colour": _one_of(
            0.6, "brightness", "contrast", "color", "sharpness", "equalize", magnitude=(3, 7)
        ),
        "mixup": {"op": "mixup", "probability": 0.2},
        "quality": _one_of(
            0.4, "gaussian_blur", "motion_blur", "gaussian_noise", "jpeg", magnitude=(2, 7)
        ),
        "in_boxes": _one_of(
            0.6, "flip_in_boxes", "rotate_in_boxes", "translate_y_in_boxes", magnitude=(0, 2)
        ),
        "cutout": {"op": "cutout", "probability": 0.5, "magnitude": (3, 8)},
        "mosaic": {
            "op": "sequence",
            "probability": 0.4,
            # A mosaic is two images wide; this brings its objects back near their own size.
            "steps": [{"op": "mosaic"}, {"op": "scale_jitter", "scale": (1.5, 2.0)}],
        },
        "crop": {"op": "random_crop_image", "probability": 0.4, "min_area": 0.4},
        "rotate": _one_of(0.5, "rotate", "rotate", "shear_x", "shear_y", magnitude=(0, 8)),
        "shift": {"op": "affine", "probability": 0.6, "degrees": 0, "translate": (-0.15, 0.15)},
        "vertical_flip": {"op": "random_vertical_flip", "probability": 0.5},
        "quarter_turn": {"op": "random_rotation90", "probability": 0.5},
        "hsv": {
            "op": "sequence",
            "probability": 0.65,
            "steps": [
                {"op": "random_adjust_hue", "max_delta": 0.025},
                {"op": "random_adjust_saturation", "min_delta": 0.4, "max_delta": 1.6},
                {"op": "brightness", "factor": (0.6, 1.4)},
            ],
        },
    }
    return _plugin_steps() | built_in


def unsearchable_plugins() -> list[str]:
    """Users' operations with a parameter that has no default and that no magnitude sets."""
    return [
        name
        for name, op in _plugins().items()
        if any(
            field.is_required() and key not in (op.strength, "probability")
            for key, field in op.parameters.model_fields.items()
        )
    ]


def _plugins() -> dict[str, Op]:
    return {name: op for name, op in sorted(operations().items()) if op.family == "plugin"}


def _plugin_steps() -> dict[str, Document]:
    return {
        PLUGIN_PREFIX + name: {"op": name, "probability": min(op.probability, 0.5)}
        | ({"magnitude": (2, 8)} if op.strength else {})
        for name, op in _plugins().items()
        if name not in unsearchable_plugins()
    }


#: Flips and quarter turns show every view equally often only at one half, so strength spares them.
SYMMETRIES = ("no_jitter", "no_flip", "vertical_flip", "quarter_turn")
STRENGTHS = (0.5, 1.0, 1.5)
#: These change the step of a family, if that is on: the family, and the parameters.
VARIANTS: dict[str, tuple[str, Document]] = {
    "paste_many": ("paste", {"count": (8, 24)}),
    "paste_varied": (
        "paste",
        {"scale": (0.5, 1.5), "degrees": (-10, 10), "box_rule": "ellipse", "recolour": 0.25},
    ),
}
SINCE_FORMAT_2 = ("rare", "fill", "paste", "quality", "no_jitter", "mixup", "hsv", *VARIANTS)
WITH_OUTLINES = ("copy_paste",)
_WIDER_SCALE = 0.25  # added to each end of the baseline's range, at strength 1
_SMALLEST_FILL = 0.4
_OFF_FOR_LAST = 0.15


def switches() -> list[str]:
    """The decisions that are on or off. `strength` is the only other one outside the table."""
    return [*families(), *VARIANTS, "scale", "no_jitter", "no_flip", "ellipse_boxes", "off_late"]


def decisions() -> Decisions:
    """The whole space: the paper's table, the switches and the overall strength."""
    return TABLE | dict.fromkeys(switches(), (False, True)) | {"strength": STRENGTHS}


def table_at(point: Point) -> list[list[Document]]:
    """A point's sub-policies: five of two steps, or none."""
    return [
        [{kind: point[f"{place}.{kind}"] for kind in _STEP} for place in row]
        for row in _PLACES
        if f"{row[0]}.op" in point
    ]


def summary(point: Point) -> str:
    """A point in a few words."""
    ops = (step["op"] for steps in table_at(point) for step in steps if step["probability"])
    words = [*dict.fromkeys(ops), *(name for name in switches() if point.get(name))]
    if (strength := point.get("strength", 1)) != 1:
        words.append(f"strength {strength:g}")
    return ", ".join(words) or "baseline"


def policy_at(point: Point, name: str = "searched") -> Document:
    """Build the validated policy document for some decisions."""
    strength = point.get("strength", 1.0)
    steps = {family: step for family, step in families().items() if point.get(family)}
    for family, step in steps.items():
        if family not in SYMMETRIES:
            step["probability"] = round(step["probability"] * strength, 3)
    for variant, (family, parameters) in VARIANTS.items():
        if point.get(variant) and family in steps:
            steps[family] |= parameters

    def widened(low: float, high: float) -> tuple[float, float]:
        wider = _WIDER_SCALE * strength * bool(point.get("scale"))
        return round(low - wider, 3), round(high + wider, 3)

    jitter = widened(*((1, 1) if point.get("no_jitter") else BASELINE_SCALE))
    if "fill" in steps:  # jitter would pad again what it has filled
        low, high = widened(*steps["fill"]["scale"])
        steps["fill"]["scale"], jitter = (max(low, _SMALLEST_FILL), high), (1, 1)
    return policy_document(
        {
            "name": name,
            "sub_policies": table_at(point),
            "steps": list(steps.values()),
            "flip": 0.0 if point.get("no_flip") else 0.5,
            "scale": jitter,
            "box_rule": "ellipse" if point.get("ellipse_boxes") else "corners",
            "off_for_last": _OFF_FOR_LAST if point.get("off_late") else 0.0,
        }
    )
