"""The operations that a policy can name: ours, installed ones, and those in a user's files."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_type_hints

from pydantic import BaseModel, create_model

from detaug.augment.errors import InputError
from detaug.augment.parameters import STRICT
from detaug.augment.plugins import Registry
from detaug.augment.steps import Step

Arguments = Mapping[str, Any]

GROUPS = ("one_of", "some_of", "sequence")
_FAMILIES = (
    "colour",
    "quality",
    "geometric",
    "in_boxes",
    "occlusion",
    "framing",
    "mixing",
    "objects",
    "external",
)

OPS: Registry["Op"] = Registry("op", "detaug.augment.ops")


@dataclass(frozen=True)
class Op:
    name: str
    function: Callable[..., Step | Sequence[Step] | None]
    probability: float  # of a step that gives none
    magnitude: tuple[float, float] | None  # the first parameter at magnitudes 0 and 10
    signed: bool
    alias: str | None
    zoom: Callable[[Arguments], float] | None
    check: Callable[[Arguments], object] | None
    mixes: bool
    by_class: Callable[[Arguments], object] | None
    outlines: bool

    @property
    def summary(self) -> str:
        return " ".join((inspect.getdoc(self.function) or "").split("\n\n")[0].split())

    @property
    def family(self) -> str:
        module = self.function.__module__
        return module.rpartition(".")[2] if module.startswith("detaug.augment.ops.") else "plugin"

    @cached_property
    def parameters(self) -> type[BaseModel]:
        """Everything after `scene` and `rng`, as a model that validates a step's values."""
        types = get_type_hints(self.function, include_extras=True)
        fields: dict[str, Any] = {
            p.name: (types.get(p.name, Any), ... if p.default is p.empty else p.default)
            for p in list(inspect.signature(self.function).parameters.values())[2:]
        }
        return create_model(self.name, __config__=STRICT, **fields)

    @cached_property
    def strength(self) -> str | None:
        """The parameter that a magnitude sets."""
        return next(iter(self.parameters.model_fields)) if self.magnitude else None

    @cached_property
    def whole(self) -> bool:
        """Whether that parameter is an integer."""
        return self.parameters.model_fields[self.strength or ""].annotation is int

    def at(self, magnitude: float) -> float:
        """The value, before its sign, that a magnitude stands for."""
        low, high = self.magnitude or (0, 0)
        value = round(low + (high - low) * magnitude / 10, 9)
        return int(value) if self.whole else value


def op[Function: Callable[..., Step | Sequence[Step] | None]](
    *,
    probability: float = 1.0,
    magnitude: tuple[float, float] | None = None,
    signed: bool = False,
    alias: str | None = None,
    zoom: Callable[[Arguments], float] | None = None,
    check: Callable[[Arguments], object] | None = None,
    mixes: bool = False,
    by_class: Callable[[Arguments], object] | None = None,
    outlines: bool = False,
) -> Callable[[Function], Function]:
    """Register `function(scene, rng, **parameters)`, which returns steps, under its own name.

    probability: how often it fires by default. A function with a parameter of this name always
        gets its turn and applies the chance itself, for example box by box.
    magnitude: the values of its first parameter at magnitudes 0 and 10.
    signed: a magnitude gives plus or minus that value, with equal chance.
    zoom: from its arguments, the most it can enlarge content relative to the image's long side.
    check: raises ValueError for arguments that their types alone do not rule out.
    mixes: it draws other samples. by_class: from its arguments, whether it draws them by class.
    outlines: it needs the objects' outlines, so they are loaded for it.
    """

    def register(function: Function) -> Function:
        name = function.__name__
        needs = mixes, by_class, outlines
        new = Op(name, function, probability, magnitude, signed, alias, zoom, check, *needs)
        if new.family == "plugin":
            new.parameters.model_rebuild()  # a bad annotation fails here, beside its line number
        if name in GROUPS:
            raise InputError(f"the op {name!r} exists already. Rename it.")
        if len(inspect.signature(function).parameters) < 2 + bool(magnitude):
            wanted = "(scene, rng, strength, ...)" if magnitude else "(scene, rng, ...)"
            raise InputError(f"op {name!r} must take {wanted}.")
        OPS.add(name, new, function.__module__)
        return function

    return register


def operations() -> dict[str, Op]:
    """Every operation by name, family by family."""
    order = (*_FAMILIES, "plugin")
    return dict(sorted(OPS.all().items(), key=lambda item: order.index(item[1].family)))


def find_op(name: str, where: str = "policy") -> Op:
    """Look up an operation by its name, or by the one the paper's code gives it."""
    if name in OPS.entries:
        return OPS[name]
    known = operations()
    known |= {found.alias: found for found in known.values() if found.alias}
    if name not in known:
        raise OPS.unknown(name, [*known, *GROUPS], f"{where}: ")
    return known[name]


def occasional_zoom(given: Arguments) -> float:
    """For an op's `scale`: enlarging by half now and then is not worth decoding images larger."""
    return max(1.0, float(given["scale"][1]) / 1.5)
