"""Find what a training split and an evaluation split have in common."""

import numpy as np
from numpy.typing import NDArray

from detaug.detection.data.checks.duplicates import components
from detaug.detection.data.checks.findings import Findings, counted
from detaug.detection.data.checks.fingerprints import Fingerprints, Pairs, copies, same_files
from detaug.detection.data.checks.sources import related, stable_names
from detaug.detection.data.dataset import Dataset, concatenated
from detaug.detection.data.index import Split


def leaks(dataset: Dataset, train: Split, val: Split) -> Pairs:
    """Pair each training image that `val` holds too, itself or as a copy, with that image."""
    return dataset.probes.once((train.key, val.key), lambda: _leaks(dataset, train, val))


def _leaks(dataset: Dataset, train: Split, val: Split) -> Pairs:
    _, here, there = np.intersect1d(train.paths, val.paths, return_indices=True)
    ours, theirs = (Fingerprints.of(split, dataset.probes) for split in (train, val))
    exact = dataset.group == "none"
    found = (
        same_files(ours, theirs) if exact else copies(ours, theirs, (train, val, dataset.probes))
    )
    return np.concatenate([np.column_stack([here, there]), found])


def without(split: Split, rows: NDArray[np.int64]) -> Split:
    return split.subset(np.setdiff1d(np.arange(len(split)), rows))


def report_shared_sources(dataset: Dataset, train: Split, val: Split, findings: Findings) -> None:
    """Count the images of `val` that share a photo or a clip, but no picture, with `train`."""
    if dataset.group == "none" or not len(train):
        return
    both, names = concatenated([train, val]), stable_names(train) + stable_names(val)
    links = related(dataset, both, names, Fingerprints.of(both, dataset.probes))
    leaders = np.array(components(len(both), *links.values()))[len(train) :]
    if len(shared := np.flatnonzero(leaders < len(train))):
        pair = val.path(int(shared[0])), train.path(int(leaders[shared[0]]))
        example = f"{pair[0].name} with {pair[1].name}"
        message = (
            f"{len(shared):,} of the {counted(len(val), 'image')} of {val.name!r} share a photo or "
            f"a clip with {train.name!r} ({counted(len(set(leaders[shared])), 'source')}), such as "
            f"{example}. The splits are kept as they are, so scores may be optimistic."
        )
        findings.warn("sources-shared", dataset.path, message, len(shared), pair)
