"""Choose what to train and validate on."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from detaug.augment.errors import InputError
from detaug.detection.data.checks.findings import counted
from detaug.detection.data.checks.leaks import leaks, without
from detaug.detection.data.checks.seen import SeenImages
from detaug.detection.data.checks.sources import find_sources, stable_names
from detaug.detection.data.contents import content_hash
from detaug.detection.data.dataset import Dataset, join
from detaug.detection.data.images.probes import Probes
from detaug.detection.data.index import Split
from detaug.detection.data.names import role

logger = logging.getLogger(__name__)

HELD_OUT = 0.2
HELD_OUT_SUFFIX = ":held-out"


def choose_splits(
    dataset: Dataset,
    train_split: str | None = None,
    val_split: str | None = None,
    train_size: int | None = None,
    seen: SeenImages | None = None,
) -> tuple[Split, Split]:
    """Return training and validation images, which overlap only if both are named alike.

    What an earlier detector has `seen` stays on its side.
    """
    if val_split and val_split.endswith(HELD_OUT_SUFFIX):
        train = dataset.split(train_split or val_split.removesuffix(HELD_OUT_SUFFIX))
        train, val = _apart(dataset, train, evaluation_split(dataset, val_split, seen))
    else:
        train = dataset.split(train_split) if train_split else default_train(dataset)
        names = [val_split] if val_split else dataset.matching("val")
        if train_split and val_split and train.name == dataset.split(val_split).name:
            logger.warning(
                f"Validating on the training images ({train.name}): scores are inflated."
            )
            val = train
        else:
            given = dataset.split("+".join(names)) if names else None
            train, val = _given_or_held_out(dataset, train, given, bool(val_split), seen)
    if train_size is not None:
        if not 0 < train_size <= len(train):
            limit = f"between 1 and the {len(train):,} training images of {train.name!r}"
            raise InputError(f"data.train_size is {train_size}, but must be {limit}.")
        order = _shuffled(stable_names(train, dataset.format_1), "subset")
        train = train.subset(np.sort(order[:train_size]))
    if train.ignored.all():
        raise InputError(f"{dataset.path}: the training images of {train.name!r} have no objects.")
    return train, val


def evaluation_split(
    dataset: Dataset, name: str | None = None, seen: SeenImages | None = None
) -> Split:
    """Return the named split or held-out part, else the validation split, else the only one."""
    if name and name.endswith(HELD_OUT_SUFFIX):
        return hold_out(dataset, dataset.split(name.removesuffix(HELD_OUT_SUFFIX)), seen)
    if name or dataset.matching("val"):
        return dataset.split(name or "val")
    if len(dataset.splits) > 1:
        names = ", ".join(dataset.splits)
        raise InputError(f"{dataset.path}: no validation split. Choose with --split: {names}.")
    return next(iter(dataset.splits.values()))


def default_train(dataset: Dataset) -> Split:
    names = dataset.matching("train") or dataset.matching("trainval")
    names = names or [name for name in dataset.splits if role(name) is None]
    if not names and len(dataset.splits) == 1 and dataset.matching("val"):
        names = list(dataset.splits)
    if not names:
        known = ", ".join(dataset.splits)
        raise InputError(f"{dataset.path}: no training split. Set data.train_split to: {known}.")
    return join([dataset.splits[name] for name in names])


def unseen(dataset: Dataset, split: Split, seen: SeenImages | None) -> Split:
    """Leave out the images that a detector was trained on, and copies of them."""
    trained = np.flatnonzero(seen.sides(dataset, split)[0]) if seen else np.arange(0)
    if len(trained) == len(split):
        raise InputError(
            f"the detector was trained on every image of {split.name!r}, or on copies of them, "
            "so a score there would mean nothing. Give it other images."
        )
    if len(trained):
        logger.warning(
            f"Not scoring {counted(len(trained), 'image')} of {split.name!r} that the detector was "
            f"trained on, or copies of them, such as {split.path(int(trained[0])).name}."
        )
    return without(split, trained)


def _given_or_held_out(
    dataset: Dataset, train: Split, val: Split | None, named: bool, seen: SeenImages | None
) -> tuple[Split, Split]:
    if val is not None and (named or len(without(train, leaks(dataset, train, val)[:, 0]))):
        return _apart(dataset, train, val)[0], unseen(dataset, val, seen)
    train, val = _apart(dataset, train, hold_out(dataset, train, seen))
    logger.info(
        f"No separate validation split: holding out a fixed fifth of {train.name!r} "
        f"({counted(len(val), 'image')})."
    )
    return train, val


def _apart(dataset: Dataset, train: Split, val: Split) -> tuple[Split, Split]:
    """Leave validation images, and copies of them, out of training."""
    if val.name.endswith(HELD_OUT_SUFFIX):
        train = without(train, np.flatnonzero(np.isin(train.paths, val.paths)))
    shared = np.unique(leaks(dataset, train, val)[:, 0])
    if len(shared) == len(train):
        fifth = f"Set data.val_split={train.name}{HELD_OUT_SUFFIX} to hold out a fifth."
        unless = "If they are different pictures, set data.group=none."
        raise InputError(
            f"Every image of {train.name!r} is also in {val.name!r}, itself or as a copy, which "
            f"leaves none to train on. {unless if val.name.endswith(HELD_OUT_SUFFIX) else fifth}"
        )
    if len(shared):
        logger.warning(
            f"Not training on {counted(len(shared), 'image')} of {train.name!r} that {val.name!r} "
            f"also holds, or holds copies of, such as {train.path(int(shared[0])).name}."
        )
    return without(train, shared), val


def hold_out(dataset: Dataset, split: Split, seen: SeenImages | None = None) -> Split:
    """Return about a fifth of a split, chosen by name, with every source on one side."""
    held = next(parts(dataset, split, HELD_OUT * len(split), seen), None)
    if held is None:
        new = " that the detector was not trained on" * bool(seen)
        raise InputError(f"Split {split.name!r} needs 2 different images{new} to hold any out.")
    return split.subset(np.flatnonzero(held), split.name + HELD_OUT_SUFFIX)


def parts(
    dataset: Dataset, split: Split, size: float, seen: SeenImages | None = None
) -> Iterator[NDArray[np.bool_]]:
    """Yield disjoint sets of about `size` images, each of whole sources, while some remain.

    None holds what a detector was trained on, and the first holds what it was validated on.
    """
    found = find_sources(dataset, split)
    if found.said:
        logger.info(f"{found.said} A source stays on one side; data.group changes this.")
    trained, validated = seen.sides(dataset, split) if seen else np.zeros((2, len(split)), bool)
    keys, sources, sizes = np.unique(found.keys, return_inverse=True, return_counts=True)
    closed = np.isin(sources, sources[trained])
    if closed.all():  # it was trained on some of every source, so its own choice must do
        if validated.any():
            yield validated
        return
    taken = np.isin(sources, sources[validated]) & ~closed
    shut = set(sources[closed | taken].tolist())
    waiting = [
        source for source in _shuffled(keys.tolist(), "hold out").tolist() if source not in shut
    ]
    # Some must stay to train on. A source too large for a part is passed over if others will do.
    most = np.inf if dataset.format_1 else 2 * size
    while waiting or taken.any():
        count, chosen = int(taken.sum()), list[int]()
        spare = len(waiting) - (not closed.any())
        for source in waiting:
            if len(chosen) >= spare or (count and count >= round(size)):
                break
            if count + sizes[source] <= max(most, 1):
                chosen.append(source)
                count += sizes[source]
        if count < size / 2 and len(chosen) < spare:
            rest = sorted(set(waiting) - set(chosen), key=lambda source: (sizes[source], source))
            if not count or 2 * (count + sizes[rest[0]]) <= len(split):
                chosen.append(rest[0])
        if not (part := taken | np.isin(sources, chosen)).any() or part.all():
            return
        yield part
        taken, gone = np.zeros(len(split), bool), set(chosen)
        waiting = [source for source in waiting if source not in gone]


def dealt(sources: Sequence[str], count: int) -> NDArray[np.int64]:
    """Give each image one of at most `count` sets, of about equal size and of whole sources."""
    keys, owners, sizes = np.unique(sources, return_inverse=True, return_counts=True)
    order = _shuffled(keys.tolist(), "deal")
    sets, held = np.empty(len(keys), np.int64), np.zeros(count, np.int64)
    for source in order[np.argsort(-sizes[order], kind="stable")]:
        sets[source] = held.argmin()
        held[sets[source]] += sizes[source]
    return sets[owners]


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


def fingerprint(split: Split, probes: Probes | None = None) -> str:
    """Hash names, annotations and image bytes, but not where the folder lies."""
    digest = hashlib.sha256(
        json.dumps([split.classes, stable_names(split, format_1=True)]).encode()
    )
    for array in (split.sizes, split.offsets, split.boxes, split.labels, split.objects.areas):
        digest.update(array.tobytes())
    digest.update(split.objects.crowd.tobytes() + split.objects.difficult.tobytes())
    paths = split.paths.tolist()
    with ThreadPoolExecutor() as pool:
        known = [getattr(header, "checksum", b"") for header in probes.of(paths)] if probes else []
        digest.update(b"".join(known or pool.map(content_hash, paths)))
    return digest.hexdigest()[:16]
