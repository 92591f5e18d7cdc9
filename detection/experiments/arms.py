"""Turn a command line into the ways of training that are to be compared."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

from detaug.augment import policy_document
from detaug.augment.errors import InputError
from detaug.detection.config import Config, load_config
from detaug.detection.training.identity import config_identity

MAX_ARMS = 200


@dataclass(frozen=True, slots=True)
class Arm:
    """One row of a comparison: settings that are trained once for each seed."""

    augment: str
    varied: dict[str, str]  # as typed
    train_size: int | None  # arms are compared only within one size
    config: Config  # with the first seed

    @property
    def name(self) -> str:
        return ", ".join([self.augment, *(f"{key}={text}" for key, text in self.varied.items())])


def plan_arms(
    recipe: str,
    overrides: Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
    *,
    augments: Sequence[str] = (),
    vary: Sequence[str] = (),
    train_sizes: str | None = None,
) -> list[Arm]:
    """Return every combination, each validated. The first of each size is the reference.

    `vary` holds `KEY=A,B` texts and `train_sizes` is `N,N`. Each arm has the settings that
    `load_config` gives, so `train` with the same words repeats its runs.
    """
    axes = _axes(vary)
    augments = [*augments, *axes.pop("augment", [])]
    sizes = _sizes(train_sizes) if train_sizes is not None else [None]
    policies = _named(augments or [load_config(recipe, overrides, **settings or {}).augment])
    count = len(policies) * math.prod(map(len, axes.values()))
    if count < 2:
        raise InputError(
            "a comparison needs two ways to train. Give --augment twice, or --vary KEY=A,B."
        )
    if count * len(sizes) > MAX_ARMS:
        raise InputError(f"{count * len(sizes):,} combinations is past the limit of {MAX_ARMS}.")
    arms = []
    for size, texts, (name, policy) in product(sizes, product(*axes.values()), policies):
        varied = dict(zip(axes, texts, strict=True))
        words = [*overrides, *(f"{key}={text}" for key, text in varied.items())]
        fixed = {**(settings or {}), "augment": policy, "data.train_size": size}
        arms.append(Arm(name, varied, size, load_config(recipe, words, **fixed)))
    _refuse_repeats(arms)
    return arms


def _axes(vary: Sequence[str]) -> dict[str, list[str]]:
    axes: dict[str, list[str]] = {}
    for text in vary:
        key, equals, values = (part.strip() for part in text.partition("="))
        if not equals or not all(choices := _split(values)):
            raise InputError(f"--vary {text!r}: write KEY=A,B, as in train.lr=0.001,0.003.")
        if key == "seed":
            raise InputError("--vary seed: every row is trained on the same seeds. Use --seeds N.")
        if key == "eval.metric":
            raise InputError("--vary eval.metric: scores of different protocols do not compare.")
        axes.setdefault(key, []).extend(choices)
    return axes


def _split(text: str) -> list[str]:
    """Split at the commas outside brackets, so that a value can be a list."""
    values, depth = [""], 0
    for character in text:
        depth += (character in "[{") - (character in "]}")
        if character == "," and not depth:
            values.append("")
        else:
            values[-1] += character
    return [value.strip() for value in values]


def _sizes(text: str) -> Sequence[int | None]:
    values = _split(text)
    if not all(re.fullmatch("[1-9][0-9]{0,9}", value) for value in values):
        raise InputError(f"--train-sizes {text!r}: write numbers of images, as in 50,200,1000.")
    return sorted(set(map(int, values)))


def _named(sources: Sequence[str | Mapping[str, Any]]) -> list[tuple[str, dict[str, Any]]]:
    """Call each policy by its name, or by its file where two share a name."""
    policies = [policy_document(source) for source in sources]
    names = [policy["name"] for policy in policies]
    return [
        (name if names.count(name) == 1 else str(source), policy)
        for name, source, policy in zip(names, sources, policies, strict=True)
    ]


def _refuse_repeats(arms: Sequence[Arm]) -> None:
    essentials = [
        (
            arm.name,
            (config_identity(arm.config), arm.config.data.window, arm.config.data.window_scale),
        )
        for arm in arms
    ]
    for (name, ours), (other, theirs) in combinations(essentials, 2):
        if ours == theirs:
            raise InputError(f"{name!r} and {other!r} would train the same runs. Leave one out.")
