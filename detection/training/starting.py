"""The model that a run begins with: fresh, or carried over from another trained detector."""

import logging
import re
from functools import lru_cache
from pathlib import Path

import torch

from detaug.augment.errors import InputError
from detaug.augment.policies import needs_outlines
from detaug.detection.config import Config
from detaug.detection.data.checks.seen import SeenImages
from detaug.detection.data.contents import stamp
from detaug.detection.data.index import require_outlines
from detaug.detection.data.training_data import TrainingData
from detaug.detection.inference.checkpoints import LAST, Checkpoint, read_tensors
from detaug.detection.inference.scored_images import seen_by
from detaug.detection.models.build import Trained, build_detector, resolve
from detaug.detection.models.from_hub import from_hub
from detaug.detection.models.from_torchvision import by_name, from_state, is_published
from detaug.detection.models.interface import Detector
from detaug.detection.settings import DETECTORS, ModelSettings
from detaug.detection.starts import TORCHVISION_PREFIX, hub_name

log = logging.getLogger(__name__)

# The settings that trained weights are tied to. The others say how to train, and stay the run's.
_STRUCTURE = (
    "arch",
    "backbone",
    "channels",
    "neck",
    "neck_repeats",
    "pyramid_norm",
    "first_level",
    "extra_levels",
    "anchors",
)
_VOC_TO_COCO = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
}


def open_data(
    config: Config, earlier: Checkpoint | None = None, outlines: bool = False
) -> TrainingData:
    """Open a run's data. Its own `earlier` work, or else its starting detector, fixes the sides.

    Outlines are loaded if the run uses them, or with `outlines`.
    """
    outlines = outlines or uses_outlines(config, earlier)
    if earlier:
        return TrainingData.open(config.data, earlier.seen, earlier.decoding.format_1, outlines)
    return TrainingData.open(config.data, inherited_images(config), outlines=outlines)


def uses_outlines(config: Config, earlier: Checkpoint | None = None) -> bool:
    return needs_outlines(config.augment) or segments(config, earlier)


def segments(config: Config, earlier: Checkpoint | None = None) -> bool:
    """Whether the run's detector learns masks."""
    arch = earlier.architecture.arch if earlier else arch_in_use(config)
    return bool(arch and DETECTORS[arch].segments)


def arch_in_use(config: Config) -> str | None:
    """A detector to start from brings its own. None for others' detectors of boxes alone."""
    if not (source := config.start_from):
        return config.model.arch
    if hub_name(source) or str(source).startswith(TORCHVISION_PREFIX):
        return "mask_rcnn" if str(source).startswith(f"{TORCHVISION_PREFIX}maskrcnn") else None
    return _arch_of(source, stamp(str(source / LAST if source.is_dir() else source)))


@lru_cache
def _arch_of(source: Path, _stamp: object) -> str:
    return open_trained(source).architecture.arch


def check_outlines(config: Config, data: TrainingData, earlier: Checkpoint | None = None) -> None:
    """Refuse a run that lacks the outlines or the masks that it asks for."""
    if config.eval.metric == "mask":
        if not segments(config, earlier):
            raise InputError("eval.metric=mask needs masks to score: set model.arch=mask_rcnn.")
        require_outlines(data.val, "eval.metric=mask")
    if segments(config, earlier):
        require_outlines(data.train, "learning masks")
    elif needs_outlines(config.augment):
        require_outlines(data.train, f"the policy {config.augment['name']!r}")


def inherited_images(config: Config) -> SeenImages | None:
    """The images that the detector to start from has seen, if it is one of ours."""
    source = config.start_from
    if source is None or hub_name(source) or str(source).startswith(TORCHVISION_PREFIX):
        return None
    if source.is_file() and "detaug_format" not in read_tensors(source):
        return None
    return seen_by(source, Checkpoint.load(source), config.data)


def starting_model(config: Config, data: TrainingData) -> tuple[ModelSettings, Detector]:
    """Return the resolved architecture and the model, which the seed alone decides."""
    objects, classes = data.object_sizes(config.data), data.train.classes
    if config.start_from is None:
        architecture = resolve(config.model, objects)
        torch.manual_seed(config.seed)
        return architecture, build_detector(architecture, len(classes), load_backbone=True)

    name, size = hub_name(config.start_from), config.data.image_size
    source = from_hub(name, size) if name else open_trained(config.start_from)
    theirs = config.model_copy(update={"model": source.architecture}).flat()
    own = [f"{source.architecture.arch}.{key}" for key in source.model.structure]
    structure = {f"model.{key}": theirs[f"model.{key}"] for key in (*_STRUCTURE, *own)}
    architecture = resolve(config.updated(structure | {"model.pretrained": True}).model, objects)
    torch.manual_seed(config.seed)
    model = build_detector(architecture, len(classes), load_backbone=False)
    shared = _carry_over(source, model, classes)
    log.info(
        f"Starting from {config.start_from} and its architecture ({architecture.arch}, "
        f"{architecture.backbone}); classes that carry over by name: {shared} of {len(classes)}."
    )
    if model.recipe_changes:
        rates = config.train
        log.info(f"It learns by {rates.optimizer} at {rates.lr:g}; train.lr changes that.")
    return architecture, model


def open_trained(source: Path) -> Trained:
    """Read our checkpoint or run folder, torchvision's state dict, or `torchvision:NAME`."""
    if str(source).startswith(TORCHVISION_PREFIX):
        return by_name(str(source).partition(":")[2])
    if source.is_file() and "detaug_format" not in (document := read_tensors(source)):
        return from_state(document, str(source), is_published(source))
    checkpoint = Checkpoint.load(source)
    return Trained(checkpoint.architecture, checkpoint.classes, checkpoint.detector())


def _carry_over(source: Trained, model: Detector, classes: tuple[str, ...]) -> int:
    """Copy every weight, and of the class-specific ones those of classes with the same name."""
    known = {_plainly(name): i for i, name in enumerate(source.classes) if name}
    known |= {name: i for i, name in enumerate(source.classes) if name}
    found = [known.get(name, known.get(_plainly(name))) for name in classes]
    ours, theirs = (
        [i for i, n in enumerate(found) if n is not None],
        [n for n in found if n is not None],
    )
    weights, fresh = source.model.state_dict(), model.state_dict()
    their_rows = source.model.class_rows()
    for name, rows in model.class_rows().items():
        merged = fresh[name].clone()
        merged[_unowned(rows, len(merged))] = weights[name][
            _unowned(their_rows[name], len(weights[name]))
        ]
        merged[rows[ours]] = weights[name][their_rows[name][theirs]]
        weights[name] = merged
    # Frozen and ordinary BatchNorm differ by a step counter, which nothing reads.
    fitting = {
        name: value
        for name, value in weights.items()
        if name in fresh and value.shape == fresh[name].shape
    }
    model.load_state_dict(fresh | fitting)
    return len(ours)


def _plainly(name: str) -> str:
    joined = re.sub(r"(?<=[^\W\d])[ _-](?=[^\W\d])", "", name.casefold())
    return _VOC_TO_COCO.get(joined, joined)


def _unowned(rows: torch.Tensor, count: int) -> torch.Tensor:
    """The rows that belong to no class: the background's."""
    return ~torch.isin(torch.arange(count), rows.flatten())
