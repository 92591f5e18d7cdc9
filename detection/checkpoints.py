"""Checkpoint files: tensors and plain data only, versioned, written atomically."""

import io
import zipfile
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from detaug.augment.errors import InputError, existing
from detaug.detection.config import Config
from detaug.detection.files import write_atomic
from detaug.detection.models.build import build_detector
from detaug.detection.models.interface import Detector
from detaug.detection.settings import ModelSettings

FORMAT = 1


@dataclass(frozen=True)
class Checkpoint:
    config: Config
    architecture: ModelSettings  # resolved: rebuilding needs neither the data nor a network
    classes: tuple[str, ...]
    category_ids: tuple[int, ...]
    weights: dict[str, Tensor]  # the moving average, where the run keeps one
    step: int
    threshold: float  # the score with the best F1 at the latest validation
    training: dict[str, Any] | None = None  # what resuming needs; only in last.pt

    def save(self, path: Path) -> None:
        document = {field.name: getattr(self, field.name) for field in fields(self)}
        document["config"] = self.config.model_dump(mode="json")
        document["architecture"] = self.architecture.model_dump(mode="json")
        buffer = io.BytesIO()
        torch.save({"detaug_format": FORMAT, **document}, buffer)
        write_atomic(path, buffer.getbuffer())

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a checkpoint, or a run folder's `last.pt`."""
        path = path / "last.pt" if path.is_dir() else path
        document = read_tensors(path)
        if not isinstance(version := document.pop("detaug_format", None), int):
            raise InputError(f"{path}: not a detaug checkpoint.")
        if version > FORMAT:
            raise InputError(
                f"{path}: checkpoint format {version} is newer than this detaug's {FORMAT}. "
                "Upgrade detaug."
            )
        try:
            document["config"] = Config.model_validate(document["config"])
            document["architecture"] = ModelSettings.model_validate(document["architecture"])
            return cls(**document)
        except (KeyError, TypeError, ValueError) as error:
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
        raise InputError(
            f"{path}: damaged, or not a checkpoint made of tensors and plain data."
        ) from error
