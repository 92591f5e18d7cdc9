"""A trained transformers detector, from the Hugging Face hub or a folder, as our detector."""

import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import get_hf_file_metadata, hf_hub_url, snapshot_download

from detaug.augment.errors import InputError, existing
from detaug.detection.data.contents import content_hash
from detaug.detection.models.build import Trained, build_detector, resolve
from detaug.detection.models.hub_parts import library
from detaug.detection.models.interface import Detector
from detaug.detection.models.weights import HUB_SECONDS, downloading
from detaug.detection.settings import HUB_ARCH, HUB_PREFIX, ModelSettings

log = logging.getLogger(__name__)

_DESCRIPTIONS = ["config.json", "*processor_config.json"]
_WEIGHTS = ("model*.safetensors*", "pytorch_model*.bin*")  # the first that there is


def from_hub(name: str, image_size: int) -> Trained:
    folder, hub = model_folder(name), library()
    options = {"local_files_only": True, "trust_remote_code": False}
    with _loading(name):
        config = hub.AutoConfig.from_pretrained(folder, **options)
        if type(config) not in hub.MODEL_FOR_OBJECT_DETECTION_MAPPING:
            raise InputError(f"it is a {config.model_type} model, not an object detector")
        processor = hub.AutoImageProcessor.from_pretrained(folder, **options)
        theirs, report = hub.AutoModelForObjectDetection.from_pretrained(
            folder, config=config, attn_implementation="eager", output_loading_info=True, **options
        )
        if missing := sorted(report["missing_keys"]):
            raise InputError(f"its weights lack {missing[0]}")
        own = {"network": config.to_json_string(False), "processor": processor.to_json_string()}
        own = {
            key: json.dumps(json.loads(text) | {"_name_or_path": ""}) for key, text in own.items()
        }
        settings = {"arch": HUB_ARCH, "backbone": config.model_type, HUB_ARCH: own}
        architecture = resolve(ModelSettings.model_validate(settings), np.empty((0, 2)))
        model = build_detector(architecture, config.num_labels, load_backbone=False)
        model.get_submodule("network").load_state_dict(theirs.state_dict())
        _try_out(model, image_size, json.loads(own["processor"])["size"])
    return Trained(architecture, tuple(map(config.id2label.get, range(config.num_labels))), model)


def _try_out(model: Detector, image_size: int, own_size: dict[str, int]) -> None:
    usual = own_size.get("width") or own_size.get("shortest_edge")
    image = torch.zeros(1, image_size, image_size, 3, dtype=torch.uint8)
    try:
        with torch.no_grad():
            model.eval().detect(image, torch.full((1, 2), float(image_size)), 0.5, 1)
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"it fails on images of {image_size} px; try its own data.image_size={usual}"
        ) from error
    if usual and usual > image_size:
        log.info(f"It was trained at {usual} px, and data.image_size is {image_size}.")


def model_folder(name: str) -> Path:
    """The folder itself, or a hub model's in the cache. Only the first use needs a network."""
    if Path(name).is_absolute():
        return existing(Path(name) / "config.json", "the model's configuration").parent
    with suppress(OSError, ValueError):  # not in the cache
        patterns = [*_DESCRIPTIONS, _WEIGHTS[0]]
        cached = Path(snapshot_download(name, allow_patterns=patterns, local_files_only=True))
        if _weights(cached) and all(any(cached.glob(pattern)) for pattern in _DESCRIPTIONS):
            return cached
    remedy = f"Check the name, or give a folder saved by transformers as {HUB_PREFIX}./FOLDER."
    with downloading(name, remedy):
        get_hf_file_metadata(hf_hub_url(name, "config.json"), timeout=HUB_SECONDS)
        for pattern in _WEIGHTS:
            folder = Path(snapshot_download(name, allow_patterns=[*_DESCRIPTIONS, pattern]))
            if _weights(folder):
                break
    return folder


def model_checksum(name: str) -> str:
    folder = model_folder(name)
    described = sorted(file for pattern in _DESCRIPTIONS for file in folder.glob(pattern))
    hashes = (content_hash(str(file)) for file in [*described, *_weights(folder)])
    return hashlib.sha256(b"".join(hashes)).hexdigest()


def _weights(folder: Path) -> list[Path]:
    return next((files for pattern in _WEIGHTS if (files := sorted(folder.glob(pattern)))), [])


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """Keep the library quiet, and give any of its errors as one line."""
    theirs = library().utils.logging
    verbosity, bars = theirs.get_verbosity(), theirs.is_progress_bar_enabled()
    theirs.set_verbosity_error()
    theirs.disable_progress_bar()
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split()).partition(". ")[0].rstrip(".")[:300]
        if "trust_remote_code" in str(error):
            cause = "it needs code of its own, which detaug does not run"
        raise InputError(f"{HUB_PREFIX}{name} cannot be used: {cause}.") from error
    finally:
        theirs.set_verbosity(verbosity)
        if bars:
            theirs.enable_progress_bar()
