"""A recipe or YAML file, with overrides, becomes one validated and frozen `Config`."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Self, get_args

import yaml
from pydantic import BaseModel, Field, ValidationError
from pydantic.fields import FieldInfo

from detaug.augment import policy_document
from detaug.augment.errors import InputError, existing, suggest
from detaug.augment.yaml_files import parse_yaml, read_yaml
from detaug.detection.settings import (
    DETECTORS,
    DataSettings,
    EvalSettings,
    ModelSettings,
    Section,
    TrainSettings,
)
from detaug.detection.starts import TORCHVISION_PREFIX, anchored_hub_name, hub_name, starting_arch

log = logging.getLogger(__name__)

FORMAT = 1
RECIPES = Path(str(files("detaug.configs"))) / "recipes"
_PATH_KEYS = ("data.path", "data.images", "model.pretrained", "start_from")
# Taken as typed: as YAML, the split 2007_01 would be a number and the folder `no` would be false.
_TEXT_KEYS = (
    "data.path",
    "data.images",
    "data.train_split",
    "data.val_split",
    "data.group",
    "start_from",
)


class Config(Section):
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Decides the initial weights, the sample order and the augmentation (`--seed`)."""
    start_from: Path | None = None
    """A checkpoint, `hf:NAME_OR_FOLDER` or `torchvision:NAME` to start from.
    Its architecture replaces `model`'s (`--from`)."""
    model: ModelSettings = Field(default_factory=ModelSettings)
    data: DataSettings = DataSettings()
    train: TrainSettings
    eval: EvalSettings = EvalSettings()
    augment: dict[str, Any]
    """A preset, a policy file or a policy written in place (`--augment`). Default: `baseline`."""

    def updated(self, changes: Mapping[str, Any]) -> Self:
        """Return a copy with settings changed, each by its dotted name."""
        changes = _absolute(changes, Path.cwd())
        values = self.flat()
        if "train.epochs" in changes or "train.max_steps" in changes:
            values |= {"train.epochs": None, "train.max_steps": None}
        if changes.get("model.pretrained") is False and self.model.pretrained:
            values |= {"model.frozen_stages": None, "model.norm": None}  # or noise would be frozen
        config = self._from_flat(values | changes)
        if changes.keys() & {"start_from", "model.arch"} and (suited := config._suited(self)):
            base = self._from_flat(self.flat() | suited)
            chosen = {key: changes[key] for key in ("start_from", "model.arch") if key in changes}
            rest = {key: value for key, value in changes.items() if key not in chosen}
            return self._from_flat(base.flat() | chosen).updated(rest)
        if "train.lr" in changes or config.train.batch_size == self.train.batch_size:
            return config
        ratio = config.train.batch_size / self.train.batch_size
        scale = ratio if config.train.optimizer == "sgd" else ratio**0.5
        return config.updated({"train.lr": self.train.lr * scale})

    def _suited(self, before: Self | None) -> dict[str, Any]:
        """What this run's detector changes in a recipe that was written for another."""
        ours, theirs = (c and (starting_arch(c.start_from) or c.model.arch) for c in (self, before))
        kind = DETECTORS.all().get(str(ours))
        return kind.recipe_changes if kind and ours != theirs else {}

    def flat(self) -> dict[str, Any]:
        """Every setting as plain data, by its dotted name."""
        return dict(flattened(self.model_dump(mode="json")))

    def to_yaml(self) -> str:
        document = {"format": FORMAT, **self.model_dump(mode="json")}
        return yaml.safe_dump(document, sort_keys=False, allow_unicode=True)

    @classmethod
    def _from_flat(cls, values: Mapping[str, Any]) -> Self:
        known = dict(setting_fields())
        document: dict[str, Any] = {"train": {}} | _nested(values, known)
        document["augment"] = policy_document(document.get("augment") or "baseline")
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            raise InputError(_explain(error, known)) from None


def load_config(source: str | Path, overrides: Sequence[str] = (), **settings: Any) -> Config:
    """Read a recipe or file, then apply `KEY=VALUE` overrides and any settings not None."""
    path = _locate(source)
    document = read_yaml(path)
    if not isinstance(document, dict):
        raise InputError(f"{path}: expected settings such as 'model:' and 'train:'.")
    if str(version := document.pop("format", FORMAT)) != str(FORMAT):
        raise InputError(f"{path}: format {version} is not {FORMAT}. Upgrade detaug to read it.")
    changes = dict(map(parse_override, overrides))
    changes |= {key: value for key, value in settings.items() if value is not None}
    values = _absolute(dict(flattened(document)), path.parent)
    if not values.get("train.epochs") and not values.get("train.max_steps"):
        values.setdefault("train.epochs", 12)
    if "augment" in changes:
        values.pop("augment", None)
    try:
        config = Config._from_flat(Config._from_flat(values)._suited(None) | values)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    config = config.updated(changes)
    _warn_of_unused(config, changes)
    return config


def _warn_of_unused(config: Config, changes: Mapping[str, Any]) -> None:
    arch = config.model.arch
    for key in () if config.start_from else changes:
        section = key.removeprefix("model.").partition(".")[0]
        if section != arch and section in DETECTORS.all():
            log.warning(
                f"{key} applies only with model.arch={section}, and the detector is {arch}."
            )
        elif section.startswith("anchors") and not hasattr(DETECTORS[arch], "standard_anchors"):
            log.warning(f"{key} has no effect on {arch}, which uses no anchors.")


def data_settings(overrides: Sequence[str], settings: Mapping[str, Any]) -> DataSettings:
    """The `data` section alone, for a command that builds no detector and so needs no torch."""
    values = dict(map(parse_override, overrides)) | {
        k: v for k, v in settings.items() if v is not None
    }
    known = dict(setting_fields(DataSettings, "data."))
    try:
        return DataSettings.model_validate(_nested(_absolute(values, Path.cwd()), known)["data"])
    except ValidationError as error:
        raise InputError(_explain(error, known, "data.")) from None


def parse_override(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise InputError(f"{text!r} is not a setting: write KEY=VALUE, as in train.epochs=20.")
    if key in _TEXT_KEYS and value not in ("", "null"):
        return key, value
    return key, parse_yaml(value, key)


def setting_fields(
    section: type[BaseModel] = Config, prefix: str = ""
) -> Iterator[tuple[str, FieldInfo]]:
    """Every setting's dotted name and definition."""
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from setting_fields(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name, field
    for name, kind in sorted(DETECTORS.all().items()) if section is ModelSettings else ():
        yield from setting_fields(kind.Settings, f"{prefix}{name}.")


def _locate(source: str | Path) -> Path:
    recipes = {path.stem: path for path in RECIPES.glob("*.yaml")}
    if isinstance(source, str) and source in recipes:
        return recipes[source]
    path = Path(source)
    if path.is_file():
        return path
    if path.suffix or len(path.parts) > 1:
        existing(path, "config file")
    raise InputError(f"{str(source)!r} is no recipe or YAML file. {suggest(str(source), recipes)}")


def _nested(values: Mapping[str, Any], known: Mapping[str, FieldInfo]) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for key, value in values.items():
        if key not in known:
            same_end = [name for name in known if name.endswith(f".{key.split('.')[-1]}")]
            hint = f"Did you mean {same_end[0]!r}?" if same_end else suggest(key, known)
            raise InputError(f"unknown setting {key!r}. {hint}")
        *sections, name = key.split(".")
        section = document
        for part in sections:
            section = section.setdefault(part, {})
        section[name] = value
    return document


def flattened(document: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in document.items():
        key = f"{prefix}{name}"
        if isinstance(value, dict) and key != "augment":
            yield from flattened(value, f"{key}.")
        elif not (value is None and key in ("model", "data", "train", "eval")):
            yield key, value


def _absolute(values: Mapping[str, Any], base: Path) -> dict[str, Any]:
    """Anchor relative paths, so that the saved settings work from any folder."""
    values = dict(values)
    for key in _PATH_KEYS:
        value = values.get(key)
        if not isinstance(value, str | Path) or str(value).startswith(
            ("builtin:", TORCHVISION_PREFIX)
        ):
            continue
        if key == "start_from" and (name := hub_name(value)) is not None:
            values[key] = anchored_hub_name(name, base)
        elif key != "model.pretrained" or Path(value).suffix:  # else "true" or "false" as text
            values[key] = str((base / Path(value).expanduser()).resolve())
    if isinstance(policy := values.get("augment"), str) and Path(policy).suffix:
        values["augment"] = base / Path(policy).expanduser()
    return values


def _explain(error: ValidationError, known: Mapping[str, FieldInfo], prefix: str = "") -> str:
    first = error.errors()[0]
    if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
        return str(cause)
    place = prefix + ".".join(map(str, first["loc"]))
    key = next((key for key in known if f"{place}.".startswith(f"{key}.")), None)
    if key is None:
        return f"{place}: {first['msg'].removeprefix('Value error, ')}."
    value = first["input"]
    if first["type"] == "literal_error":
        options = get_args(known[key].annotation)
        words = [word for option in options for word in get_args(option) or [option]]
        if names := [str(word) for word in words if isinstance(word, str | int)]:
            return f"{key} cannot be {value!r}. {suggest(str(value), names)}"
    reason = first["msg"].removeprefix("Value error, ").replace("Input", "it", 1)
    return f"{key} cannot be {value!r}: {reason}."
