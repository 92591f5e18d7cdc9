"""Checkpoint files: tensors and plain data only, versioned, written atomically."""

import io
import re
import zipfile
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from detaug.augment.errors import InputError, existing
from detaug.detection.config import Config
from detaug.detection.data.checks.fingerprints import Fingerprints
from detaug.detection.data.checks.seen import SeenImages
from detaug.detection.data.images.bands import ORDINARY, Decoding
from detaug.detection.data.scale import Scale
from detaug.detection.models.build import build_detector
from detaug.detection.models.interface import Detector
from detaug.detection.outputs import write
from detaug.detection.settings import ModelSettings

FORMAT = 2
LAST, BEST = "last.pt", "best.pt"


@dataclass(frozen=True)
class Checkpoint:
    config: Config
    architecture: ModelSettings  # resolved: rebuilding needs neither the data nor a network
    classes: tuple[str, ...]
    category_ids: tuple[int, ...]
    weights: dict[str, Tensor]  # the moving average, where the run keeps one
    step: int
    threshold: float  # the score with the best F1 at the latest validation
    decoding: Decoding = ORDINARY
    seen: SeenImages | None = None  # None from format 1
    scale: Scale | None = None  # likewise
    training: dict[str, Any] | None = None  # what resuming needs; only in last.pt

    def save(self, path: Path) -> None:
        document = {field.name: getattr(self, field.name) for field in fields(self)}
        document["config"] = self.config.model_dump(mode="json")
        document["architecture"] = self.architecture.model_dump(mode="json")
        document["decoding"] = asdict(self.decoding)
        document["scale"] = self.scale and asdict(self.scale)
        document["seen"] = self.seen and _each_array(asdict(self.seen), torch.from_numpy)
        buffer = io.BytesIO()
        torch.save({"detaug_format": FORMAT, **document}, buffer)
        write(path, buffer.getvalue(), "train")

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a checkpoint, or a run folder's `last.pt`."""
        path = path / LAST if path.is_dir() else path
        document = read_tensors(path)
        if not isinstance(version := document.pop("detaug_format", None), int):
            raise InputError(f"{path}: not a detaug checkpoint.")
        if version > FORMAT:
            raise InputError(
                f"{path}: checkpoint format {version} is newer than this detaug's {FORMAT}. "
                "Upgrade detaug."
            )
        if version == 1:
            document |= {"decoding": {"format_1": True}, "seen": None}
        try:
            document["decoding"] = Decoding(**document["decoding"])
            document["scale"] = Scale(**document["scale"]) if document.get("scale") else None
            if seen := document["seen"] and _each_array(document["seen"], Tensor.numpy):
                sides = (Fingerprints(**seen[side]) for side in ("trained", "validated"))
                document["seen"] = SeenImages(next(sides), next(sides), seen["split"])
            document["config"] = Config.model_validate(document["config"])
            document["architecture"] = ModelSettings.model_validate(document["architecture"])
            return cls(**document)
        except (KeyError, TypeError, ValueError) as error:
            if unknown := re.search(r"unknown detector .*?FILE\.", str(error)):
                raise InputError(f"{path}: {unknown[0]}") from None
            raise InputError(f"{path}: the checkpoint's settings are damaged.") from error

    def detector(self) -> Detector:
        detector = build_detector(self.architecture, len(self.classes), load_backbone=False)
        try:
            detector.load_state_dict(self.weights)
        except RuntimeError as error:
            raise InputError(
                f"the checkpoint's weights do not fit its backbone {self.architecture.backbone!r}: "
                "the file is damaged, or this version of timm builds that backbone differently."
            ) from error
        return detector.eval()


def _each_array(seen: dict[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
    sides = {side: seen[side] for side in ("trained", "validated")}
    return seen | {side: {k: convert(v) for k, v in own.items()} for side, own in sides.items()}


def read_tensors(path: Path) -> dict[str, Any]:
    """Load a dictionary saved by torch, refusing anything that would run code."""
    existing(path, "checkpoint")
    try:
        if zipfile.is_zipfile(path):
            # torch does not verify its archive's checksums, and would load flipped bits.
            with zipfile.ZipFile(path) as archive:
                if member := archive.testzip():
                    raise ValueError(f"wrong checksum in {member}")
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except PermissionError:
        raise
    except Exception as error:
        if "ultralytics." in str(error):
            raise InputError(
                f"{path}: an Ultralytics checkpoint, which is pickled code for another detector. "
                "To score it, pass its predictions.json to `detaug eval --detections`."
            ) from error
        raise InputError(
            f"{path}: damaged, or not a checkpoint made of tensors and plain data."
        ) from error
