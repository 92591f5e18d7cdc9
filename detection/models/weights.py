"""Other people's weights: fetched by name, or read from a file and checked against a network."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import timm
import torch
import torchvision
from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError
from torch import Tensor, nn

from detaug.augment.errors import InputError, existing

# Classifier layers, which a file may have or lack: a body has no use for them.
_HEADS = ("aux", "classif", "fc.", "head.", "last_linear.", "pre_logits.")
HUB_SECONDS = 8


@contextmanager
def downloading(name: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # each download library has errors of its own
        cause = str(error).partition("\n")[0].partition(". ")[0] or type(error).__name__
        raise InputError(f"could not fetch the weights of {name!r} ({cause}). {remedy}") from error


def cached_or_reachable(name: str) -> dict[str, str] | None:
    """Point timm to weights that it has fetched before, or else make sure that the hub answers.

    Left to itself, it asks the hub each time, and retries for most of a minute when that is down.
    """
    source = timm.get_pretrained_cfg(name)
    if not (source and source.hf_hub_id):
        return None
    repository = source.hf_hub_id.partition("@")[0]
    if isinstance(file := try_to_load_from_cache(repository, "model.safetensors"), str):
        return {"file": file}
    with suppress(EntryNotFoundError):  # timm knows the other names to try
        get_hf_file_metadata(hf_hub_url(repository, "model.safetensors"), timeout=HUB_SECONDS)
    return None


def torchvision_weights(name: str, remedy: str) -> dict[str, Tensor]:
    """The weights that torchvision publishes for one of its models, through torch's cache."""
    url = torchvision.models.get_model_weights(name).DEFAULT.url
    with downloading(name, remedy):
        return torch.hub.load_state_dict_from_url(
            url, map_location="cpu", check_hash=True, weights_only=True
        )


def classifier_file(path: Path, name: str, network: nn.Module) -> dict[str, Tensor]:
    """Read the tensors of `network` below its head. timm would skip missing ones in silence."""
    existing(path, "model.pretrained")
    try:
        state = timm.models.load_state_dict(str(path), weights_only=True)
    except PermissionError:
        raise
    except Exception as error:
        raise InputError(f"{path}: damaged, or not a file of weights.") from error
    state, wanted = (
        {key: value for key, value in side.items() if not str(key).lower().startswith(_HEADS)}
        for side in (state, network.state_dict())
    )
    if difference := first_difference(state, wanted):
        raise InputError(
            f"{path}: not the weights of {name!r}, as {difference}. "
            "Set model.backbone to the network that the file was saved from."
        )
    return state


def first_difference(given: Mapping[str, object], wanted: Mapping[str, Tensor]) -> str | None:
    """Say how a state dict fails to fit, leaving aside BatchNorm's step counters."""
    for key in (*wanted, *given):
        if str(key).endswith("num_batches_tracked"):
            continue
        if key not in wanted:
            return f"it has an unknown {key!r}"
        if not isinstance(value := given.get(key), Tensor):
            return f"it lacks {key!r}"
        if value.shape != wanted[key].shape:
            return f"its {key!r} has shape {list(value.shape)}, not {list(wanted[key].shape)}"
    return None
