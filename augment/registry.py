"""The operations that a policy can name: ours, installed ones, and those in a user's files."""

import hashlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

from pydantic import BaseModel, create_model

from detaug.augment.errors import InputError, existing, suggest
from detaug.augment.parameters import STRICT
from detaug.augment.steps import Step

Function = TypeVar("Function", bound=Callable[..., Step | Sequence[Step] | None])
Arguments = Mapping[str, Any]

ENTRY_POINT_GROUP = "detaug.ops"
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

_ops: dict[str, "Op"] = {}
_plugin_files: dict[str, Path] = {}  # by module name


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


def op(
    *,
    probability: float = 1.0,
    magnitude: tuple[float, float] | None = None,
    signed: bool = False,
    alias: str | None = None,
    zoom: Callable[[Arguments], float] | None = None,
    check: Callable[[Arguments], object] | None = None,
) -> Callable[[Function], Function]:
    """Register `function(scene, rng, **parameters)`, which returns steps, under its own name.

    probability: how often it fires by default. A function with a parameter of this name always
        gets its turn and applies the chance itself, for example box by box.
    magnitude: the values of its first parameter at magnitudes 0 and 10.
    signed: a magnitude gives plus or minus that value, with equal chance.
    zoom: from its arguments, the most it can enlarge content relative to the image's long side.
    check: raises ValueError for arguments that their types alone do not rule out.
    """

    def register(function: Function) -> Function:
        name = function.__name__
        new = Op(name, function, probability, magnitude, signed, alias, zoom, check)
        if new.family == "plugin":
            _load_built_in()
            new.parameters.model_rebuild()  # a bad annotation fails here, beside its line number
        if name in _ops or name in GROUPS:
            raise InputError(f"an op named {name!r} exists already. Rename the function.")
        if len(inspect.signature(function).parameters) < 2 + bool(magnitude):
            wanted = "(scene, rng, strength, ...)" if magnitude else "(scene, rng, ...)"
            raise InputError(f"op {name!r} must take {wanted}.")
        _ops[name] = new
        return function

    return register


def operations() -> dict[str, Op]:
    """Every operation by name, family by family."""
    _load_built_in()
    _load_entry_points()
    order = (*_FAMILIES, "plugin")
    return dict(sorted(_ops.items(), key=lambda item: order.index(item[1].family)))


def find_op(name: str, where: str = "policy") -> Op:
    """Look up an operation by its name, or by the one the paper's code gives it."""
    _load_built_in()
    if name in _ops:
        return _ops[name]
    known = operations()
    known |= {found.alias: found for found in known.values() if found.alias}
    if name not in known:
        hint = suggest(name, [*known, *GROUPS])
        raise InputError(f"{where}: unknown op {name!r}. {hint} Your own need --plugin FILE.")
    return known[name]


def load_plugins(paths: Sequence[Path]) -> None:
    """Run each Python file once, so that its decorated functions become operations."""
    for given in paths:
        path = existing(Path(given), "plug-in file").resolve()
        name = f"detaug_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
        if name in _plugin_files:
            continue
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None:
            raise InputError(f"{given}: a plug-in must be a Python file ending in .py.")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except Exception as error:
            del sys.modules[name]
            for half_loaded in [key for key, o in _ops.items() if o.function.__module__ == name]:
                del _ops[half_loaded]
            frames = traceback.extract_tb(error.__traceback__)
            line = "".join([f", line {f.lineno}" for f in frames if f.filename == str(path)][-1:])
            raise InputError(f"{given}{line}: {type(error).__name__}: {error}") from error
        _plugin_files[name] = path


def origin(name: str) -> Path | str:
    """The file or module from which another process can get an operation."""
    module = find_op(name).function.__module__
    return _plugin_files.get(module, module)


@cache
def _load_built_in() -> None:
    for family in _FAMILIES:
        importlib.import_module(f"detaug.augment.ops.{family}")


@cache
def _load_entry_points() -> None:
    # All of them, whatever a policy asks for: a policy file never chooses what gets imported.
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry.load()
        except Exception as error:
            raise InputError(f"the installed plug-in {entry.value!r} failed: {error}") from error
