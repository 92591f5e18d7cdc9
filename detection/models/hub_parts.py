"""Build a transformers model and its processor from plain data, with no download and no code."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from detaug.augment.errors import InputError

# These would fetch a kernel or a model, or fix the image size.
_DROPPED = ("auto_map", "attn_implementation", "experts_implementation", "quantization_config")
_DROPPED_FROM_TOP = ("backbone", "id2label", "label2id", "anchor_image_size", "eval_size", "dtype")


def library() -> Any:
    if not find_spec("transformers"):
        raise InputError("this detector needs the transformers library: pip install transformers")
    return import_module("transformers")


def build_network(described: dict[str, Any], classes: int) -> Any:
    """A detector with random weights."""
    described = {k: v for k, v in _plain(described).items() if k not in _DROPPED_FROM_TOP}
    config = library().AutoConfig.for_model(**described | {"num_labels": classes})
    config.disable_custom_kernels = True
    return library().AutoModelForObjectDetection.from_config(config, trust_remote_code=False)


def build_processor(described: dict[str, Any]) -> Any:
    name = described["image_processor_type"]
    kind = getattr(library(), name, None)
    if not hasattr(kind, "post_process_object_detection"):
        raise InputError(f"this transformers has no processor for detection called {name!r}.")
    return kind.from_dict(_plain(described))  # type: ignore[union-attr]


def _plain(described: dict[str, Any]) -> dict[str, Any]:
    if ":" in str(name := described.get("backbone")):  # timm would look it up on a hub
        raise InputError(f"the backbone {name!r} is not one that timm has built in.")
    return {
        key: _plain(value) if isinstance(value, dict) else value
        for key, value in described.items()
        if key not in _DROPPED and not key.startswith(("_attn", "_experts", "_name", "_commit"))
    }
