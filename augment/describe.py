"""Say in plain terms what operations, policies and single draws do."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from detaug.augment.choose import strength_range
from detaug.augment.draft import Choice
from detaug.augment.policies import Document
from detaug.augment.registry import GROUPS, Op, find_op
from detaug.augment.scene import REFERENCE_SIDE

_UNSHOWN = ("op", "probability", "magnitude", "divisor")


def op_facts(op: Op) -> dict[str, Any]:
    """An operation as plain data. A parameter that must be given has the default "required"."""
    fields = op.parameters.model_fields
    defaults = {name: "required" if f.is_required() else f.default for name, f in fields.items()}
    return {
        "name": op.name,
        "family": op.family,
        "alias": op.alias,
        "summary": op.summary,
        "probability": defaults.pop("probability", op.probability),
        "magnitude": op.magnitude
        and {"sets": op.strength, "range": list(op.magnitude), "signed": op.signed},
        "parameters": json.loads(json.dumps(defaults, default=str)),
    }


def op_parameters(op: Op) -> str:
    """An operation's parameters with their defaults, and what its magnitude stands for."""
    facts = op_facts(op)
    parts = [
        name if value == "required" else f"{name}={_text(value)}"
        for name, value in facts["parameters"].items()
    ]
    if op.magnitude:
        sign = "±" if op.signed else ""
        parts[0] += f" (magnitude 0 to 10: {op.at(0):g} to {sign}{op.at(10):g})"
    if facts["probability"] != 1:
        parts.insert(0, f"probability={_text(facts['probability'])}")
    return ", ".join(parts)


def policy_rows(document: Document) -> list[tuple[str, str, str, str]]:
    """A row for each step: where it stands, its operation, its chance and its amounts."""
    rows = []
    for number, steps in enumerate(document["sub_policies"], 1):
        for index, row in enumerate(list(_rows(steps)) or [("nothing", "", "")]):
            rows.append(("" if index else f"sub-policy {number}", *row))
    rows += [("" if i else "always", *row) for i, row in enumerate(_rows(document["steps"]))]
    low, high = document["scale"]
    rows.append(("last", "flip left-right", f"{document['flip']:.0%}", ""))
    rows.append(("", "resize and pad", "100%", f"{_span(low, high)} times the image size"))
    return rows


def policy_notes(document: Document) -> list[str]:
    """A sentence for each setting that is not a step."""
    count, share = len(document["sub_policies"]), document["min_visible"]
    notes = [f"Each image gets one of the {count} sub-policies, chosen evenly."] * (count > 1)
    if document["pixels"] == "absolute":
        notes.append("Pixel amounts are in the pixels of the image file.")
    else:
        notes.append(f"Pixel amounts are for a {REFERENCE_SIDE} px long side, and scale with it.")
    shape = "corners" if document["box_rule"] == "corners" else "inscribed ellipse"
    notes.append(f"A turned or sheared box encloses its {shape}.")
    unseen = f", or when less than {share:.0%} of it can be seen" if share else ""
    notes.append(
        "A box is dropped when it leaves the frame or ends up thinner than "
        f"{document['min_side_px']:g} px{unseen}."
    )
    if late := document["off_for_last"]:
        notes.append(f"The last {late:.0%} of training uses only flip and 0.8 to 1.2 jitter.")
    return notes


def draw_caption(choices: Sequence[Choice]) -> str:
    """The operations that changed one sample, each with its drawn strength."""
    parts = []
    for name, arguments, acted in choices:
        if name == "resize":
            parts += ["flip"] * arguments["flip"] + [f"scale {arguments['scale']:.2f}"]
        elif acted:
            strength = find_op(name).strength
            value = _unit(strength, f"{arguments[strength]:.3g}") if strength else ""
            parts.append(f"{arguments.get('transform', name)} {value}".strip())
    return ", ".join(parts)


def _rows(steps: Sequence[Document], depth: int = 0) -> Iterator[tuple[str, str, str]]:
    for step in steps:
        name, chance = "· " * depth + step["op"], f"{step['probability']:.0%}"
        if step["op"] == "some_of":
            order = "random" if step["random_order"] else "this"
            yield name, chance, f"{_span(*step['count'])} of these, in {order} order"
        elif step["op"] in GROUPS:
            yield name, chance, "one of these" if step["op"] == "one_of" else "all of these"
        elif "divisor" in step:
            yield name, f"{step['probability'] / step['divisor']:.0%} of boxes", _amounts(step)
        else:
            yield name, chance, _amounts(step)
        if step["op"] in GROUPS:
            yield from _rows(step["steps"], depth + 1)


def _amounts(step: Document) -> str:
    op = find_op(step["op"])
    parts = [
        _unit(name, _text(value), named=True)
        for name, value in step.items()
        if name not in (*_UNSHOWN, op.strength) and value is not None
    ]
    if op.strength:
        low, high = strength_range(op, step)
        sign = "±" if op.signed and "magnitude" in step and high else ""
        amount = _unit(op.strength, sign + _span(low, high), named=True)
        if op.strength == "slope":
            amount += f" ({_span(*(round(math.degrees(math.atan(s)), 1) for s in (low, high)))}°)"
        parts.insert(0, amount)
    return ", ".join(parts)


def _unit(name: str, amount: str, named: bool = False) -> str:
    if name == "degrees":
        return f"{amount}°"
    label = f"{name.removesuffix('_px')} " if named else ""
    return f"{label}{amount} px" if name.endswith("_px") else label + amount


def _span(low: float, high: float) -> str:
    return f"{low:g}" if low == high else f"{low:g} to {high:g}"


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{key}: {_text(inner)}' for key, inner in value.items())}}}"
    if isinstance(value, float):
        return f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value)
