"""What a search may decide, and the policy that a set of decisions stands for.

A point names some of the decisions; the rest stay as in `baseline`, so `{}` is `baseline`.
"""

from collections.abc import Mapping
from typing import Any

from detaug.augment.policies import BASELINE_SCALE, Document, policy_document
from detaug.augment.registry import operations

Point = Mapping[str, Any]
Decisions = dict[str, tuple[Any, ...]]  # each decision's choices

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
        "colour": _one_of(
            0.6, "brightness", "contrast", "color", "sharpness", "equalize", magnitude=(3, 7)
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
    }
    return _plugin_steps() | built_in


def _plugin_steps() -> dict[str, Document]:
    """Each user's operation that needs no argument but a magnitude."""
    steps = {}
    for name, op in operations().items():
        fields = op.parameters.model_fields if op.family == "plugin" else None
        if fields is not None and not any(
            field.is_required() and key not in (op.strength, "probability")
            for key, field in fields.items()
        ):
            step: Document = {"op": name, "probability": min(op.probability, 0.5)}
            steps[f"op:{name}"] = step | ({"magnitude": (2, 8)} if op.strength else {})
    return steps


#: Flips and quarter turns show every view equally often only at one half, so strength spares them.
SYMMETRIES = ("no_flip", "vertical_flip", "quarter_turn")
STRENGTHS = (0.5, 1.0, 1.5)
_WIDER_SCALE = 0.25  # added to each end of the baseline's range, at strength 1
_OFF_FOR_LAST = 0.15


def switches() -> list[str]:
    """The decisions that are on or off. `strength` is the only other one outside the table."""
    return [*families(), "scale", "no_flip", "ellipse_boxes", "off_late"]


def policy_at(point: Point, name: str = "searched") -> Document:
    """Build the validated policy document for some decisions."""
    strength = point.get("strength", 1.0)
    table = [
        [{kind: point[f"{place}.{kind}"] for kind in _STEP} for place in row]
        for row in _PLACES
        if f"{row[0]}.op" in point
    ]
    steps = [
        step | {"probability": round(step["probability"] * strength, 3)}
        if family not in SYMMETRIES
        else step
        for family, step in families().items()
        if point.get(family)
    ]
    wider = _WIDER_SCALE * strength * bool(point.get("scale"))
    return policy_document(
        {
            "name": name,
            "sub_policies": table,
            "steps": steps,
            "flip": 0.0 if point.get("no_flip") else 0.5,
            "scale": (round(BASELINE_SCALE[0] - wider, 3), round(BASELINE_SCALE[1] + wider, 3)),
            "box_rule": "ellipse" if point.get("ellipse_boxes") else "corners",
            "off_for_last": _OFF_FOR_LAST if point.get("off_late") else 0.0,
        }
    )
