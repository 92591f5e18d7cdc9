"""Vary one parameter of a policy, to see what it does."""

from detaug.augment.errors import InputError
from detaug.augment.policies import Document, all_steps, policy_document
from detaug.augment.registry import find_op
from detaug.augment.yaml_files import parse_yaml

MAX_VALUES = 12


def sweep(document: Document, request: str) -> list[tuple[str, Document]]:
    """Return a title and a policy for each value of `SETTING=A,B` or `OP.PARAMETER=A,B`.

    A setting changes in the whole policy. An operation runs alone and always, without flip or
    jitter, with its other parameters as in the policy's first use of it.
    """
    key, _, listed = (part.strip() for part in request.partition("="))
    values = parse_yaml(f"[{listed}]", "--sweep")
    if not isinstance(values, list) or not 0 < len(values) <= MAX_VALUES:
        raise InputError(
            f"--sweep is {request!r}; give 1 to {MAX_VALUES} values, as in rotate.degrees=0,15,30."
        )
    name, _, parameter = key.rpartition(".")
    variants = []
    for value in values:
        changes = _alone(document, name, parameter, value) if name else {parameter: value}
        variants.append((f"{parameter}={value}", policy_document(document | changes)))
    return variants


def _alone(document: Document, name: str, parameter: str, value: object) -> Document:
    op = find_op(name, "--sweep")
    unused = {"op": op.name} | ({"magnitude": 10} if op.strength else {})
    step = dict(next((step for step in all_steps(document) if step["op"] == op.name), unused))
    if not op.strength or parameter == op.strength:
        step.pop("magnitude", None)
    if parameter == "magnitude":
        step.pop(op.strength or "", None)
    step["probability"] = 1
    if "divisor" in op.parameters.model_fields:
        step["divisor"] = 1
    return {"sub_policies": [], "steps": [step | {parameter: value}], "flip": 0, "scale": 1}
