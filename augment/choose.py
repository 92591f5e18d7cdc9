"""Turn a policy's steps into functions that draw their random values and extend a draft."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from numpy.random import Generator

from detaug.augment.draft import Draft
from detaug.augment.policies import Document
from detaug.augment.registry import GROUPS, Op, find_op

Chooser = Callable[[Draft, Generator], None]


def policy_step(document: Document) -> Document:
    """The whole policy as one step: one of its sub-policies, then its own steps."""

    def group(name: str, steps: Sequence[Document]) -> Document:
        return {"op": name, "probability": 1.0, "steps": steps}

    table = [group("sequence", steps) for steps in document["sub_policies"]]
    return group("sequence", ([group("one_of", table)] if table else []) + document["steps"])


def chooser(step: Document) -> Chooser:
    probability = step["probability"]
    if step["op"] in GROUPS:
        choose = _group(step, [chooser(child) for child in step["steps"]])
    else:
        op = find_op(step["op"])
        choose = _call(op, step)
        probability = 1 if "probability" in op.parameters.model_fields else probability

    def by_chance(draft: Draft, rng: Generator) -> None:
        if rng.random() < probability:
            choose(draft, rng)

    return choose if probability == 1 else by_chance


def max_zoom(step: Document) -> float:
    """The most that a step can enlarge content, relative to the image's long side."""
    if not step["probability"]:
        return 1.0
    if step["op"] in GROUPS:
        zooms = [max_zoom(child) for child in step["steps"]]
        if step["op"] == "some_of":
            zooms = [max(zoom, 1.0) for zoom in zooms]
        zoom = max(zooms) if step["op"] == "one_of" else math.prod(zooms)
    else:
        op = find_op(step["op"])
        zoom = max(op.zoom(ends) for ends in _extremes(op, step)) if op.zoom else 1.0
    return zoom if step["probability"] == 1 else max(zoom, 1.0)


def strength_range(op: Op, step: Document) -> tuple[float, float]:
    """The least and greatest value of an op's first parameter in a step, before any sign."""
    given: Any = step.get("magnitude", step.get(op.strength or ""))
    low, high = given if isinstance(given, list) else (given, given)
    return (op.at(low), op.at(high)) if "magnitude" in step else (low, high)


def _extremes(op: Op, step: Document) -> list[Document]:
    if not op.strength:
        return [step]
    signs = (1, -1) if op.signed and "magnitude" in step else (1,)
    return [step | {op.strength: sign * end} for end in strength_range(op, step) for sign in signs]


def _group(step: Document, children: list[Chooser]) -> Chooser:
    def sequence(draft: Draft, rng: Generator) -> None:
        for child in children:
            child(draft, rng)

    def one_of(draft: Draft, rng: Generator) -> None:
        children[int(rng.random() * len(children))](draft, rng)

    def some_of(draft: Draft, rng: Generator) -> None:
        least, most = step["count"]
        chosen = rng.permutation(len(children))[: rng.integers(least, most + 1)]
        for child in chosen if step["random_order"] else sorted(chosen):
            children[child](draft, rng)

    return {"sequence": sequence, "one_of": one_of, "some_of": some_of}[step["op"]]


def _call(op: Op, step: Document) -> Chooser:
    name, function, strength = op.name, op.function, op.strength
    low, high = strength_range(op, step) if strength else (0, 0)
    given = {key: step.get(key, low) for key in op.parameters.model_fields}
    fixed = dict(op.parameters.model_validate(given | ({strength: low} if strength else {})))
    signed = op.signed and "magnitude" in step

    def call(draft: Draft, rng: Generator) -> None:
        arguments = fixed
        if strength and (signed or low != high):
            value = low
            if low != high:
                draw = min(low, high) + rng.random() * (abs(high - low) + op.whole)
                value = math.floor(draw) if op.whole else draw
            arguments = fixed | {strength: -value if signed and rng.random() < 0.5 else value}
        draft.add(name, arguments, function(draft.scene, rng, **arguments))

    return call
