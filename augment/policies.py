"""The policy document: plain data that says what a pipeline does, from a preset or a file."""

import json
from collections.abc import Iterator, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, Field
from pydantic_core import to_jsonable_python

from detaug.augment.errors import InputError, existing, suggest
from detaug.augment.geometry import BoxRule
from detaug.augment.parameters import STRICT, Fraction, Range, Zoom, validated
from detaug.augment.registry import GROUPS, Op, find_op
from detaug.augment.yaml_files import read_yaml

Document = dict[str, Any]

FORMAT = 1
MAX_STEPS = 2000
BASELINE_SCALE = (0.8, 1.2)

_PRESETS = Path(str(files("detaug.configs") / "policies"))


class _Policy(BaseModel):
    model_config = STRICT | {"coerce_numbers_to_str": True}
    format: Annotated[int, Field(ge=1)] = FORMAT
    name: str = "policy"
    description: str = ""
    sub_policies: list[list[Any]] = []
    steps: list[Any] = []
    # `flip: true` means the usual random flip, not a chance of 1.
    flip: Annotated[Fraction, BeforeValidator(lambda v: 0.5 if v is True else v)] = 0.5
    scale: Range[Zoom] = BASELINE_SCALE
    box_rule: BoxRule = "corners"
    min_visible: Fraction = 0.0
    min_side_px: Annotated[float, Field(gt=0, le=1000)] = 1.0
    pixels: Literal["relative", "absolute"] = "relative"
    interpolation: Literal["linear", "nearest"] = "linear"
    off_for_last: Fraction = 0.0
    provenance: dict[str, Any] = {}


class _Step(BaseModel):
    model_config = STRICT
    probability: Fraction = 1.0
    magnitude: Range[Annotated[float, Field(ge=0, le=20)]] | None = None


class _Group(BaseModel):
    model_config = STRICT
    probability: Fraction = 1.0
    steps: Annotated[list[Any], Field(min_length=1)]


class _SomeOf(_Group):
    count: Range[Annotated[int, Field(ge=0)]] | None = None
    random_order: bool = True


def preset_names() -> list[str]:
    return sorted(path.stem for path in _PRESETS.glob("*.yaml"))


def policy_document(source: str | Path | Mapping[str, Any]) -> Document:
    """Validate a preset, a YAML file or a document, and write out every default.

    The result is plain JSON data that needs no other file, and passes through here unchanged.
    """
    if isinstance(source, Mapping):
        return _checked(source, f"policy {source.get('name', '')}".strip())
    path = Path(source)
    if isinstance(source, str) and source in preset_names():
        path = _PRESETS / f"{source}.yaml"
    elif not path.is_file() and not path.suffix and len(path.parts) < 2:
        hint = suggest(str(source), preset_names())
        raise InputError(f"unknown augmentation {str(source)!r}: not a preset or a file. {hint}")
    if existing(path, "policy file").is_dir():
        raise InputError(f"{path}: this is a folder; name the policy's YAML file.")
    if path.suffix == ".config":
        raise InputError(f"{path}: convert it first, with `detaug policy import`.")
    content = read_yaml(path)
    if not isinstance(content, dict) or not content:
        raise InputError(f"{path}: expected a policy, with a key such as steps or sub_policies.")
    return _checked({"name": path.stem} | content, str(source))


def policy_yaml(document: Document) -> str:
    """The text of a file that `policy_document` reads back as the same policy."""
    kept = {key: value for key, value in document.items() if value not in ("", [], {})}
    return yaml.safe_dump(
        kept, sort_keys=False, default_flow_style=None, width=100, allow_unicode=True
    )


def policy_essence(document: Document) -> Document:
    """What a policy does: without its name and notes, or any value that is at its default."""

    def changed(values: Document, model: type[BaseModel]) -> Document:
        fields = (item for item in model.model_fields.items() if not item[1].is_required())
        defaults = {key: to_jsonable_python(field.default, fallback=str) for key, field in fields}
        return {k: v for k, v in values.items() if k not in defaults or v != defaults[k]}

    def step(values: Document) -> Document:
        if values["op"] in GROUPS:
            return values | {"steps": list(map(step, values["steps"]))}
        return changed(values, find_op(values["op"]).parameters)

    kept = {
        k: v
        for k, v in document.items()
        if k not in ("format", "name", "description", "provenance")
    }
    table = [list(map(step, steps)) for steps in document["sub_policies"]]
    return changed(kept | {"sub_policies": table, "steps": list(map(step, kept["steps"]))}, _Policy)


def all_steps(document: Document) -> Iterator[Document]:
    """Every step that names an operation, however deep it is nested."""
    for steps in (*document.get("sub_policies", ()), document["steps"]):
        for step in steps:
            yield from all_steps(step) if step["op"] in GROUPS else [step]


def needs_outlines(document: Document) -> bool:
    """Whether the policy would do something else without the objects' outlines."""
    steps = [step for step in all_steps(document) if step["probability"]]
    chosen = (own.get(key) for own in (document, *steps) for key in ("box_rule", "shape"))
    return "outline" in chosen or any(find_op(step["op"]).outlines for step in steps)


def _checked(content: Mapping[str, Any], where: str) -> Document:
    version = content.get("format")
    if isinstance(version, int) and version > FORMAT:
        raise InputError(f"{where}: policy format {version} needs a newer detaug than this one.")
    given = {key: value for key, value in content.items() if value is not None}
    policy = dict(validated(_Policy, given, where))
    budget = iter(range(MAX_STEPS))
    policy["sub_policies"] = [
        _steps(steps, f"{where}, sub-policy {number}", budget, in_table=True)
        for number, steps in enumerate(policy["sub_policies"], 1)
    ]
    policy["steps"] = _steps(policy["steps"], where, budget)
    try:
        document: Document = json.loads(json.dumps(policy, default=str, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise InputError(f"{where}: a policy holds only plain, finite values: {error}.") from None
    return document


def checked_step(
    step: Any, where: str, budget: Iterator[int] | None = None, in_table: bool = False
) -> Document:
    """Validate one step and write out its defaults; `where` names it in errors."""
    budget = budget or iter(range(MAX_STEPS))
    if next(budget, None) is None:
        raise InputError(f"{where}: past the limit of {MAX_STEPS:,} steps in a policy.")
    values = {"op": step} if isinstance(step, str) else step
    if not isinstance(values, Mapping) or not isinstance(values.get("op"), str):
        raise InputError(f"{where}: {step!r:.60} names no op. Write {{op: rotate, ...}}.")
    values = dict(values)
    name = values.pop("op")
    if name in GROUPS:
        return {"op": name} | _group(name, values, where, budget)
    found = find_op(name, where)
    return {"op": found.name} | _call(found, values, f"{where} ({name})", in_table)


def _steps(
    steps: list[Any], within: str, budget: Iterator[int], in_table: bool = False
) -> list[Document]:
    numbered = enumerate(steps, 1)
    return [checked_step(step, f"{within}, step {n}", budget, in_table) for n, step in numbered]


def _group(name: str, values: Document, where: str, budget: Iterator[int]) -> Document:
    group = dict(validated(_SomeOf if name == "some_of" else _Group, values, where))
    group["steps"] = steps = _steps(group.pop("steps"), where, budget)
    if name == "some_of":
        group["count"] = group["count"] or (0, len(steps))
        if group["count"][1] > len(steps):
            raise InputError(f"{where}: count is {values['count']}, of only {len(steps)} steps.")
    return group


def _call(op: Op, values: Document, where: str, in_table: bool) -> Document:
    own = op.parameters.model_fields.get("probability")
    common = {"probability": own.default if own and not own.is_required() else op.probability}
    common |= {key: values.pop(key) for key in _Step.model_fields if key in values}
    step = validated(_Step, common, where)
    call: Document = {"probability": step.probability}
    if own:
        values["probability"] = step.probability

    def arguments(changes: Document) -> Document:
        checked = validated(op.parameters, values | changes, where, _Step.model_fields)
        return _consistent(op, checked.model_dump(), where)

    if step.magnitude:
        # The published tables give every step a magnitude, whether or not its op has one.
        if not op.strength and not in_table:
            raise InputError(f"{where}: this op takes no magnitude. See `detaug policy ops`.")
        if op.strength in values:
            raise InputError(f"{where}: give either magnitude or {op.strength}, not both.")
        low, high = (int(end) if end.is_integer() else end for end in step.magnitude)
        call["magnitude"] = low if low == high else [low, high]
    if not op.strength:
        return call | arguments({})
    if step.magnitude:
        *_, rest = (arguments({op.strength: op.at(end)}) for end in step.magnitude)
        del rest[op.strength]
        return call | rest
    ends = values.get(op.strength)
    if isinstance(ends, list | tuple) and len(ends) == 2:
        first, last = (arguments({op.strength: end}) for end in ends)
        return call | first | {op.strength: sorted([first[op.strength], last[op.strength]])}
    if ends is None and op.parameters.model_fields[op.strength].is_required():
        arguments({op.strength: op.at(0)})  # a misspelt key is the more useful thing to report
        raise InputError(f"{where}: give a magnitude from 0 to 10, or {op.strength}.")
    return call | arguments({})


def _consistent(op: Op, arguments: Document, where: str) -> Document:
    for name, low in arguments.items():
        other = name.replace("min_", "max_", 1)
        high = arguments.get(other)
        if isinstance(low, int | float) and isinstance(high, int | float) and low > high:
            raise InputError(f"{where}: {name} is {low}, which is above {other}, {high}.")
    try:
        if op.check:
            op.check(arguments)
    except ValueError as error:
        raise InputError(f"{where}: {error}") from None
    return arguments
