"""Types for the parameters of operations and policies, and one-line reports of bad values."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from detaug.augment.errors import InputError, suggest

T = TypeVar("T")

STRICT = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True, protected_namespaces=())


def _both_ends(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value, value)


def _ascending(ends: tuple[Any, Any]) -> tuple[Any, Any]:
    if ends[0] > ends[1]:
        raise ValueError("the lower end must come first")
    return ends


Range = Annotated[tuple[T, T], BeforeValidator(_both_ends), AfterValidator(_ascending)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Share = Annotated[float, Field(gt=0, le=1)]
Factor = Annotated[float, Field(ge=0, le=100)]
Ratio = Annotated[float, Field(ge=0.01, le=100)]
Zoom = Annotated[float, Field(ge=0.01, le=16)]
Degrees = Annotated[float, Field(ge=-360, le=360)]
Slope = Annotated[float, Field(ge=-4, le=4)]
Length = Annotated[int, Field(ge=0, le=8192)]
Offset = Annotated[float, Field(ge=-8192, le=8192)]
Level = Annotated[int, Field(ge=0, le=255)]
Rgb = tuple[Level, Level, Level]


def validated[Model: BaseModel](
    model: type[Model], values: Mapping[Any, Any], where: str, also: Iterable[str] = ()
) -> Model:
    """Check `values` against a model. `also` lists keys that the caller has taken out."""
    known = [*model.model_fields, *also]
    for key in values:
        if key not in known:
            raise InputError(f"{where}: unknown setting {key!r}. {suggest(str(key), known)}")
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
    name = problem["loc"][0]
    if name not in values:
        raise InputError(f"{where}: {name} is required.")
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if problem["type"] == "missing":
        reason = "it has too few values"
    raise InputError(f"{where}: {name} is {values[name]!r:.60}, but {reason}.")
