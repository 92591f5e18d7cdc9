"""Choose what to train and validate on."""

import hashlib
import json
import logging
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from detaug.augment.errors import InputError
from detaug.detection.data.contents import content_hash, identities, twins
from detaug.detection.data.dataset import Dataset, join
from detaug.detection.data.findings import counted
from detaug.detection.data.index import Split
from detaug.detection.data.names import original_name, role

logger = logging.getLogger(__name__)

HELD_OUT = 0.2
HELD_OUT_SUFFIX = ":held-out"


def choose_splits(
    dataset: Dataset,
    train_split: str | None = None,
    val_split: str | None = None,
    train_size: int | None = None,
) -> tuple[Split, Split]:
    """Return training and validation images, which overlap only if both are named alike."""
    if val_split and val_split.endswith(HELD_OUT_SUFFIX):
        whole = dataset.split(train_split or val_split.removesuffix(HELD_OUT_SUFFIX))
        val = evaluation_split(dataset, val_split)
        train = whole.subset(np.flatnonzero(twins(whole, val) < 0))
    else:
        train = dataset.split(train_split) if train_split else _default_train(dataset)
        names = [val_split] if val_split else dataset.matching("val")
        if train_split and val_split and train.name == dataset.split(val_split).name:
            logger.warning(f"Validating on the training images ({train.name}): scores flatter.")
            val = train
        else:
            train, val = _apart(train, dataset.split("+".join(names)) if names else None, val_split)
    if train_size is not None:
        if not 0 < train_size <= len(train):
            limit = f"between 1 and the {len(train):,} training images of {train.name!r}"
            raise InputError(f"data.train_size is {train_size}, but must be {limit}.")
        train = train.subset(np.sort(_shuffled(_names(train), "subset")[:train_size]))
    if train.ignored.all():
        raise InputError(f"{dataset.path}: the training images of {train.name!r} have no objects.")
    return train, val


def evaluation_split(dataset: Dataset, name: str | None = None) -> Split:
    """Return the named split or held-out part, else the validation split, else the only one."""
    if name and name.endswith(HELD_OUT_SUFFIX):
        return hold_out(dataset.split(name.removesuffix(HELD_OUT_SUFFIX)), HELD_OUT)[1]
    if name or dataset.matching("val"):
        return dataset.split(name or "val")
    if len(dataset.splits) > 1:
        names = ", ".join(dataset.splits)
        raise InputError(f"{dataset.path}: no validation split. Choose with --split: {names}.")
    return next(iter(dataset.splits.values()))


def _default_train(dataset: Dataset) -> Split:
    names = dataset.matching("train") or dataset.matching("trainval")
    names = names or [name for name in dataset.splits if role(name) is None]
    if not names and len(dataset.splits) == 1 and dataset.matching("val"):
        names = list(dataset.splits)
    if not names:
        known = ", ".join(dataset.splits)
        raise InputError(f"{dataset.path}: no training split. Set data.train_split to: {known}.")
    return join([dataset.splits[name] for name in names])


def _apart(train: Split, val: Split | None, named: str | None) -> tuple[Split, Split]:
    """Leave validation images, and copies of them, out of training; or else hold some out."""
    if val is not None and not (shared := twins(train, val) >= 0).all():
        if shared.any():
            logger.warning(
                f"Not training on {counted(shared.sum(), 'image')} of {train.name!r} that "
                f"{val.name!r} also holds, such as {train.path(int(shared.argmax())).name}."
            )
        return train.subset(np.flatnonzero(~shared)), val
    if named:
        raise InputError(
            f"Every image of {train.name!r} is also in {named!r}, which leaves none to train on. "
            f"Set data.val_split={train.name}{HELD_OUT_SUFFIX} to hold out a fifth."
        )
    train, val = hold_out(train, HELD_OUT)
    logger.info(
        f"No separate validation split: holding out a fixed fifth of {train.name!r} "
        f"({counted(len(val), 'image')})."
    )
    return train, val


def hold_out(split: Split, fraction: float) -> tuple[Split, Split]:
    """Return (rest, held out), chosen by file name. Copies of one photo stay on one side."""
    groups = _photos(split)
    distinct, members, counts = np.unique(groups, return_inverse=True, return_counts=True)
    if len(distinct) < 2:
        raise InputError(f"Split {split.name!r} needs 2 different images to hold any out.")
    order = _shuffled(distinct.tolist(), "hold out")
    taken = np.searchsorted(np.cumsum(counts[order]), round(fraction * len(split))) + 1
    held = np.isin(members, order[: min(taken, len(distinct) - 1)])
    return (
        split.subset(np.flatnonzero(~held)),
        split.subset(np.flatnonzero(held), split.name + HELD_OUT_SUFFIX),
    )


def _photos(split: Split) -> list[str]:
    """Give one name to all the files that are copies of each other, by bytes or by name."""
    paths = split.paths.tolist()
    names = dict(zip(paths, map(original_name, _names(split)), strict=True))
    merged: dict[str, str] = {}

    def final(name: str) -> str:
        while name in merged:
            name = merged[name]
        return name

    for path, twin in zip(ordered := sorted(paths), identities(ordered), strict=True):
        first, second = sorted((final(names[path]), final(names[twin])))
        if first != second:
            merged[second] = first
    return [final(names[path]) for path in paths]


def _names(split: Split) -> list[str]:
    """Return the paths without the part that they share."""
    paths = split.paths.tolist()
    start = os.path.commonprefix(paths).rfind(os.sep) + 1  # noqa: RUF071
    return [path[start:] for path in paths]


def _shuffled(names: list[str], purpose: str) -> NDArray[np.int64]:
    """Order by a hash of each name, so that an added image moves few others."""
    keys = [hashlib.sha256(os.fsencode(f"{purpose}/{name}")).hexdigest()[:16] for name in names]
    return np.argsort(keys, kind="stable")


def align(split: Split, classes: Sequence[str]) -> Split:
    """Relabel by name to `classes`; the split's other classes follow them."""
    known = set(classes)
    if known.isdisjoint(split.classes):
        raise InputError(
            f"The data's classes ({', '.join(split.classes[:5])}) share no name with the "
            f"detector's ({', '.join(classes[:5])}). Is this the right data set?"
        )
    return split.with_classes([*classes, *(name for name in split.classes if name not in known)])


def fingerprint(split: Split) -> str:
    """Hash names, annotations and image bytes, but not where the folder lies."""
    digest = hashlib.sha256(json.dumps([split.classes, _names(split)]).encode())
    for array in (split.sizes, split.offsets, split.boxes, split.labels, split.areas):
        digest.update(array.tobytes())
    digest.update(split.crowd.tobytes() + split.difficult.tobytes())
    with ThreadPoolExecutor() as pool:
        digest.update(b"".join(pool.map(content_hash, split.paths.tolist())))
    return digest.hexdigest()[:16]
