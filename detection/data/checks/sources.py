"""Find which images come from one source: copies of a photo, its tiles, the frames of a clip."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

import numpy as np
from numpy.typing import ArrayLike

from detaug.augment.errors import InputError
from detaug.detection.data.checks.duplicates import components
from detaug.detection.data.checks.findings import counted
from detaug.detection.data.checks.fingerprints import (
    Fingerprints,
    Floats,
    Pairs,
    copies,
    same_files,
)
from detaug.detection.data.dataset import Dataset
from detaug.detection.data.index import Split
from detaug.detection.data.names import original_name

_NUMBERED = re.compile(r"(.*?)(?<!\d)(\d{1,18})([^\d/]*)")  # at the last number of a file's name
_PART_OF = re.compile(
    r"(?<![a-z])(frame|frm|tile|crop|patch|slice|chip|aug|augmented|scaled|mov|mp4|avi|mkv)\W*_*$"
)
_MANY_SERIES, _LONGEST_SERIES, _SHORT_SERIES = 5, 400, 36
_NEARLY_ALL = 0.9
_PARTS = 5


@dataclass(frozen=True)
class Sources:
    keys: list[str]  # each image's source, as the first of its images' names
    said: str  # what was found, as a sentence; empty if every image stands alone


def stable_names(split: Split, format_1: bool = False) -> list[str]:
    """Paths from the folder that holds nearly all the images, so that a stray one renames none."""
    paths = split.paths.tolist()
    root = home = os.path.commonprefix(paths).rpartition(os.sep)[0] + os.sep  # noqa: RUF071
    while not format_1:
        inside = (p[len(home) :].partition(os.sep) for p in paths if p.startswith(home))
        folders = Counter(folder for folder, deeper, _ in inside if deeper).most_common(1)
        if not folders or folders[0][1] < _NEARLY_ALL * len(paths):
            break
        home += folders[0][0] + os.sep
    return [path[len(home if path.startswith(home) else root) :] for path in paths]


def find_sources(dataset: Dataset, split: Split) -> Sources:
    """Group a split's images as the data set's `group` says."""
    names, prints = stable_names(split, dataset.format_1), Fingerprints.of(split, dataset.probes)
    plain = [original_name(name) for name in names]
    same = np.concatenate([same_files(prints, prints), _linked(_grouped(enumerate(plain)))])
    links = {"are copies": same}
    if dataset.group != "none":
        links["are copies"] = np.concatenate(
            [same, copies(prints, prints, (split, split, dataset.probes))]
        )
        links |= related(dataset, split, names, prints)
    leaders = components(len(split), *links.values())
    sizes = Counter(leaders)
    largest, size = sizes.most_common(1)[0]
    ways = [way for way, pairs in links.items() if (pairs[:, 0] != pairs[:, 1]).any()]
    said = ""
    if ways:
        members = [image for image, leader in enumerate(leaders) if leader == largest]
        said = (
            f"The {len(split):,} images of {split.name!r} come from {counted(len(sizes), 'source')}"
            f", as some {' or '.join(ways)}; the largest has {size:,}, such as "
            f"{plain[members[0]]} and {plain[members[-1]]}."
        )
        if size > _NEARLY_ALL * len(split) and dataset.group != "none":
            twins = components(len(split), same)
            members.sort(key=lambda image: _in_counting_order(plain[image]))
            parts = [part.tolist() for part in np.array_split(members, min(_PARTS, size))]
            part_of = {image: part[0] for part in parts for image in part}
            leaders = [part_of.get(twins[image], leader) for image, leader in enumerate(leaders)]
            said += " That is nearly all, so it is cut into runs of consecutive images."
    keys: dict[int, str] = {}
    for leader, name in zip(leaders, plain, strict=True):
        keys[leader] = min(keys.get(leader, name), name)
    return Sources([keys[leader] for leader in leaders], said)


def related(
    dataset: Dataset, split: Split, names: Sequence[str], prints: Fingerprints
) -> dict[str, Pairs]:
    """Link the images that are not copies but share a source, by the way in which they do."""
    if dataset.group != "auto":
        return {"match data.group": _linked(_matching(dataset, split))}
    stems = [_stem(name) for name in names]
    by_name = list(_named_alike(stems, split))
    frames = _linked(_clips(stems, prints.looks()))
    return {
        "are named as parts of one photo or clip": _linked(by_name),
        "are consecutive frames": frames,
    }


def _matching(dataset: Dataset, split: Split) -> Iterable[list[int]]:
    try:
        pattern = re.compile(dataset.group)
    except re.error as error:
        raise InputError(f"data.group is not a regular expression: {error}.") from None
    if not pattern.groups:
        raise InputError(
            "data.group must be auto, none, or a regular expression with a group in brackets "
            r"that names the source, as in '(.*)_\d+'."
        )
    home = f"{dataset.path if dataset.path.is_dir() else dataset.path.parent}{os.sep}"
    paths = [path.removeprefix(home).replace(os.sep, "/") for path in split.paths.tolist()]
    # By the file's name alone, unless the pattern speaks of folders.
    found = [pattern.search(p if "/" in dataset.group else p.rpartition("/")[2]) for p in paths]
    if not any(found):
        raise InputError(f"data.group matches no image of {split.name!r}, such as {paths[0]}.")
    return _grouped((image, match[1]) for image, match in enumerate(found) if match and match[1])


def _stem(name: str) -> str:
    plain = original_name(name).replace(os.sep, "/").lower()
    return re.sub(r"([._](jpe?g|png|bmp|tiff?|webp|jp2))+$", "", plain)


def _named_alike(stems: Sequence[str], split: Split) -> Iterator[list[int]]:
    """Yield the series `NAME_0`, `NAME_1`... whose NAME stands for a photo or a clip.

    A series' name may be numbered in turn, as with a tile's row and column.
    """
    members = _by_key(enumerate(stems))
    classes = [frozenset(own.tolist()) for own in np.split(split.labels, split.offsets[1:-1])]
    while members:
        parts = {stem: match for stem in members if (match := _NUMBERED.fullmatch(stem))}
        series: dict[str, list[str]] = defaultdict(list)
        for stem, match in parts.items():
            series[match[1]].append(stem)
        uses = Counter((int(match[2]), match[3]) for match in parts.values())
        found = {}
        for name, own in series.items():
            images = [image for stem in own for image in members[stem]]
            restarts = 2 * sum(uses[int(parts[s][2]), parts[s][3]] > 1 for s in own) >= len(own)
            numbered = bool(re.search(r"\d", name)) and len(own) <= _SHORT_SERIES
            plausible = (len(series) >= _MANY_SERIES and len(own) <= _LONGEST_SERIES) or numbered
            word = _PART_OF.search(name)
            if (word and re.search(r"[^\W_]", name[: word.start()])) or (restarts and plausible):
                found[name] = images
        found = _without_class_names(found, classes)
        yield from found.values()
        members = found


def _without_class_names(
    series: dict[str, list[int]], classes: Sequence[frozenset[int]]
) -> dict[str, list[int]]:
    """`cat_1`, `cat_2`, `dog_1`... are named after what they show, not where they came from."""
    shown = {
        name: Counter(c for i in images for c in classes[i]) for name, images in series.items()
    }
    total = Counter(label for own in classes for label in own)
    owning = [
        name
        for name, own in shown.items()
        if not _PART_OF.search(name) and any(n >= 0.8 * total[c] for c, n in own.items())
    ]
    return {} if 2 * len(owning) > len(series) else series


def _clips(stems: Sequence[str], looks: Floats) -> Iterator[list[int]]:
    """Yield the frames of series in which most images resemble the next far more than others."""
    matches = [_NUMBERED.fullmatch(stem) for stem in stems]
    strangers = np.random.default_rng(0).integers(len(stems), size=(2, 500))
    usual = median(_distances(looks, *strangers).tolist())
    all_series = _grouped((image, match[1]) for image, match in enumerate(matches) if match)
    for images in (series for series in all_series if len(series) > 2):
        images.sort(key=lambda image: _in_counting_order(stems[image]))
        steps = _distances(looks, images[:-1], images[1:])
        close = (steps < min(0.5 * usual, 0.6)) & looks[images[1:]].any(axis=1)
        if 2 * close.sum() >= len(close):
            if 2 * len(images) <= len(stems):
                yield images
            else:  # one count may run through several clips
                yield from (
                    list(pair) for pair, near in zip(pairwise(images), close, strict=True) if near
                )


def _distances(looks: Floats, ours: ArrayLike, theirs: ArrayLike) -> Floats:
    differences = looks[np.asarray(ours)] - looks[np.asarray(theirs)]
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", differences, differences) / looks.shape[1]))


def _in_counting_order(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def _by_key(items: Iterable[tuple[int, str]]) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for image, key in items:
        groups[key].append(image)
    return groups


def _grouped(items: Iterable[tuple[int, str]]) -> Iterable[list[int]]:
    return _by_key(items).values()


def _linked(groups: Iterable[list[int]]) -> Pairs:
    pairs = [(group[0], image) for group in groups for image in group[1:]]
    return np.array(pairs, np.int64).reshape(-1, 2)
