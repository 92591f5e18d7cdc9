"""Choose the images that a trained detector may be scored on."""

import logging
from contextlib import suppress
from pathlib import Path

import numpy as np

from detaug.augment.errors import InputError
from detaug.detection.data.checks.findings import counted
from detaug.detection.data.checks.seen import SeenImages
from detaug.detection.data.dataset import Dataset
from detaug.detection.data.index import Split
from detaug.detection.data.names import role
from detaug.detection.data.splits import HELD_OUT_SUFFIX, evaluation_split, hold_out, unseen
from detaug.detection.data.training_data import TrainingData
from detaug.detection.inference.checkpoints import LAST, Checkpoint
from detaug.detection.settings import DataSettings
from detaug.detection.terminal import quietly

log = logging.getLogger(__name__)


def seen_by(path: Path, checkpoint: Checkpoint, at_hand: DataSettings) -> SeenImages | None:
    """What a detector was trained and validated on.

    Format 1 kept only a checksum, so its images are chosen again: from the data where it lay,
    or else from the data `at_hand`, if that has the checksum.
    """
    if checkpoint.seen:
        return checkpoint.seen
    own, state = checkpoint.config.data, checkpoint.training
    with suppress(InputError):
        if (
            not state
            and (last := Checkpoint.load(path.with_name(LAST))).config == checkpoint.config
        ):
            state = None if last.seen else last.training
    moved = own.model_copy(update={"path": at_hand.path, "images": at_hand.images})
    for settings in dict.fromkeys([own, moved] if state else [own]):
        with suppress(InputError), quietly():
            data = TrainingData.open(settings, format_1=True)
            if not state or data.identity == state["data"]:
                return data.seen
    log.warning(
        f"{path} is of format 1, which does not list its training images, and its data has moved "
        "or changed. Make sure that it is scored on none of them."
    )
    return None


def scored_split(
    dataset: Dataset, own: DataSettings, seen: SeenImages | None, name: str | None
) -> Split:
    """The named split, or else the one that the detector was validated on, less training images."""
    if not name and seen and (again := _validated_again(dataset, own, seen)):
        return again
    if not (name or seen or own.val_split or dataset.matching("val")):
        raise InputError(
            "the detector's held-out images cannot be told from its training images. Give the "
            "data as it was, or name other images with --split."
        )
    same_place = dataset.path == own.path
    split = evaluation_split(dataset, name or (own.val_split if same_place else None), seen)
    return (
        _named(dataset, split, seen)
        if name and _is_training(split, own)
        else unseen(dataset, split, seen)
    )


def _validated_again(dataset: Dataset, own: DataSettings, seen: SeenImages) -> Split | None:
    """The run's own validation split, if this is its data, however moved or grown."""
    try:
        whole = dataset.split(seen.split.removesuffix(HELD_OUT_SUFFIX))
    except InputError:
        return None
    trained, validated = seen.sides(dataset, whole)
    if (
        own.train_split
        and own.val_split
        and trained.any()
        and _is_training(whole, own)
        and seen.split == whole.name
    ):
        return _named(dataset, whole, seen)
    if not validated.any():
        return None
    if not seen.split.endswith(HELD_OUT_SUFFIX):
        return unseen(dataset, whole, seen)
    with quietly():
        held = hold_out(dataset, whole, seen)
    log.info(
        f"Scoring the {counted(len(held), 'held-out image')} of {whole.name!r}, and not the "
        f"{trained.sum():,} that the detector was trained on."
    )
    return held


def _is_training(split: Split, own: DataSettings) -> bool:
    named = own.train_split is not None and role(own.train_split) == role(split.name)
    return not split.name.endswith(HELD_OUT_SUFFIX) and (
        named or role(split.name) not in ("val", "test")
    )


def _named(dataset: Dataset, split: Split, seen: SeenImages | None) -> Split:
    if count := int(np.sum(seen.sides(dataset, split)[0])) if seen else 0:
        log.warning(
            f"The detector was trained on {count:,} of the {counted(len(split), 'image')} of "
            f"{split.name!r}, so this score is inflated."
        )
    return split
