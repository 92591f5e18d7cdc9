"""Recognise a picture again after it was saved anew, shrunk or slightly recoloured.

Two images are copies if they have the same bytes, the same Roboflow source name, or the same look
and the same boxes. The boxes tell scenes from a fixed camera apart, however small the objects.
"""

import hashlib
import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from detaug.augment.instances import Columns
from detaug.detection.data.images.decode import THUMBNAIL_PX, Header
from detaug.detection.data.images.probes import Probes
from detaug.detection.data.index import Split
from detaug.detection.data.names import original_name

Pairs = NDArray[np.int64]  # (k, 2) positions
Floats = NDArray[np.float32]

# Differences between two looks, in deviations of their own greys: (root mean square, largest).
_ALIKE = (0.2, 0.8)  # enough where the boxes agree
_VERY_ALIKE = (0.12, 0.5)  # worth comparing the pixels where they do not
_ALL_BUT_EQUAL = (0.05, 0.15)  # enough where the pixels are not at hand
_FAINTEST = 2  # a thumbnail whose greys deviate less has no look
_MOST_LOOKALIKES = 2  # more other scenes than this with one look come from a fixed camera
_CLOSE_UPS_PX = (320, 2048)  # most different scenes are told apart by the first, cheaply
_CLOSE_UP_LEVELS = 12  # a difference that is allowed however faint the picture
# Each box adds a wave to each of 8 sums, so that moving one box of many still changes them.
_WAVES = 12 * np.sin(np.arange(32.0) ** 2).reshape(4, 8)
_LOOK_SORTS, _LAYOUT_SORTS, _NEIGHBOURS = 8, 2, 3
_PAIRS_AT_ONCE = 20_000


@dataclass(frozen=True)
class Fingerprints(Columns):
    """About 300 bytes an image. A key of 0 is unknown, and matches nothing."""

    checksums: NDArray[np.int64]  # (n,) of the file
    origins: NDArray[np.int64]  # (n,) of the name that Roboflow gives all copies of a photo
    thumbnails: NDArray[np.uint8]  # (n, THUMBNAIL_PX ** 2)
    layouts: NDArray[np.float16]  # (n, 17) the count of boxes, then the sums of their waves

    @classmethod
    def of(cls, split: Split, probes: Probes) -> Self:
        return probes.once(split.key, lambda: cls._taken(split, probes))

    @classmethod
    def _taken(cls, split: Split, probes: Probes) -> Self:
        paths = split.paths.tolist()
        headers = [h if isinstance(h, Header) else None for h in probes.of(paths)]
        names = [path.rpartition(os.sep)[2] for path in paths]
        origins = (
            b""
            if (own := original_name(name)) == name
            else hashlib.sha256(os.fsencode(own)).digest()
            for name in names
        )
        blank = bytes(THUMBNAIL_PX**2)
        thumbnails = bytearray().join(h.thumbnail if h else blank for h in headers)
        return cls(
            _keys([header.checksum if header else b"" for header in headers]),
            _keys(list(origins)),
            np.frombuffer(thumbnails, np.uint8).reshape(-1, THUMBNAIL_PX**2),
            _layouts(split),
        )

    def looks(self) -> Floats:
        """Thumbnails with brightness and contrast taken out; zeros where too faint to tell."""
        greys = self.thumbnails.astype(np.float32)
        greys -= greys.mean(axis=1, keepdims=True)
        spread = np.sqrt(np.einsum("ij,ij->i", greys, greys) / THUMBNAIL_PX**2)
        greys *= ((spread >= _FAINTEST) / np.maximum(spread, _FAINTEST))[:, None]
        return greys


def same_files(ours: Fingerprints, theirs: Fingerprints) -> Pairs:
    return _equal_keys(ours.checksums, theirs.checksums)


def copies(
    ours: Fingerprints, theirs: Fingerprints, files: tuple[Split, Split, Probes] | None = None
) -> Pairs:
    """Pair our images with their copies among theirs. The time is that of a few sorts.

    With the `files` at hand, doubtful pairs are settled by their pixels.
    """
    certain, doubtful = look_alike(ours, theirs, _VERY_ALIKE if files else _ALL_BUT_EQUAL)
    if files:
        doubtful = same_pixels(doubtful, *files)
    by_name = _equal_keys(ours.origins, theirs.origins)
    return np.concatenate([same_files(ours, theirs), by_name, certain, doubtful])


def look_alike(
    ours: Fingerprints, theirs: Fingerprints, strictly: tuple[float, float] = _VERY_ALIKE
) -> tuple[Pairs, Pairs]:
    """The pairs with one look and the same boxes, and those with one look and other boxes."""
    our_looks = ours.looks()
    their_looks = our_looks if ours is theirs else theirs.looks()
    rows = [np.flatnonzero(looks.any(axis=1)) for looks in (our_looks, their_looks)]
    if not (len(rows[0]) and len(rows[1])):
        return np.empty((2, 0, 2), np.int64)  # type: ignore[return-value]
    coarse = [
        _coarse(looks[own]) for looks, own in zip((our_looks, their_looks), rows, strict=True)
    ]
    layouts = [
        p.layouts[own, 1:].astype(np.float32) for p, own in zip((ours, theirs), rows, strict=True)
    ]
    found = []
    if ours is theirs:
        coarse[1], layouts[1] = coarse[0], layouts[0]
    for b in chain(_neighbours(coarse, _LOOK_SORTS), _neighbours(layouts, _LAYOUT_SORTS)):
        near = np.einsum("ij,ij->i", coarse[0], coarse[1][b]) >= 1 - _ALIKE[0] ** 2
        found.append(rows[0][near] * len(theirs) + rows[1][b[near]])
    pairs = np.column_stack(np.divmod(np.unique(np.concatenate(found)), len(theirs)))
    if ours is theirs:
        first, second = pairs.T
        pairs = pairs.compress(first < second, axis=0)
    differences, agree = np.empty((len(pairs), 2), np.float32), np.empty(len(pairs), bool)
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):
        part = slice(start, start + _PAIRS_AT_ONCE)
        a, b = pairs[part].T
        errors = np.abs(our_looks[a] - their_looks[b])
        differences[part] = np.column_stack([np.sqrt(np.square(errors).mean(1)), errors.max(1)])
        moved = np.abs(ours.layouts[a].astype(np.float32) - theirs.layouts[b])
        allowed = 0.2 + 0.06 * np.sqrt(ours.layouts[a, 0])  # rounding adds up over the boxes
        agree[part] = (moved[:, 0] == 0) & (moved.max(axis=1) <= allowed)
    alike = (differences <= _ALIKE).all(axis=1)
    others = pairs[alike & ~agree]
    doubtful = pairs[(differences <= strictly).all(axis=1) & ~agree]
    for side, prints in enumerate((ours, theirs)):
        scenes = others.ravel() if ours is theirs else others[:, side]
        lookalikes = np.bincount(scenes, minlength=len(prints))
        counts = lookalikes.take(doubtful[:, side])
        doubtful = doubtful.compress(counts <= _MOST_LOOKALIKES, axis=0)
    return pairs[alike & agree], doubtful


def same_pixels(pairs: Pairs, ours: Split, theirs: Split, probes: Probes) -> Pairs:
    """Keep the pairs that differ nowhere by more than saving and recolouring would explain."""

    def same(a: int, b: int) -> bool:
        paths = frozenset((str(ours.paths[a]), str(theirs.paths[b])))
        if len(set(probes.of(list(paths)))) == 1:
            return True
        looks = (_close(ours.image(a, side), theirs.image(b, side)) for side in _CLOSE_UPS_PX)
        return probes.once(paths, lambda: all(looks))

    return pairs[[same(*pair) for pair in pairs.tolist()]] if len(pairs) else pairs


def _close(*images: NDArray[np.uint8]) -> bool:
    size = [min(image.shape[axis] for image in images) for axis in (1, 0)]
    greys = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in images)
    one, other = (
        cv2.blur(cv2.resize(g, size, interpolation=cv2.INTER_AREA), (5, 5)) for g in greys
    )
    # Any smooth change of levels is allowed, so fit one.
    few = slice(None, None, 1 + one.size // 2000)
    design = np.vander(np.arange(256) / 255, 4)
    before, after = one.ravel()[few].astype(int), other.ravel()[few].astype(float)
    curve = design @ np.linalg.lstsq(design[before], after)[0]
    levels = curve.round().clip(0, 255).astype(np.uint8)
    allowed = max(_CLOSE_UP_LEVELS, after.std() / 2)
    return bool(cv2.norm(cv2.LUT(one, levels), other, cv2.NORM_INF) <= allowed)


def _keys(digests: list[bytes]) -> NDArray[np.int64]:
    return np.frombuffer(bytearray().join(d[:8].ljust(8, b"\0") for d in digests), "<i8")


def _equal_keys(ours: NDArray[np.int64], theirs: NDArray[np.int64]) -> Pairs:
    first = dict(zip(theirs[::-1].tolist(), range(len(theirs) - 1, -1, -1), strict=True))
    pairs = [(row, first[key]) for row, key in enumerate(ours.tolist()) if key and key in first]
    return np.array(pairs, np.int64).reshape(-1, 2)


def _layouts(split: Split) -> NDArray[np.float16]:
    rows = ~split.objects.crowd
    owners, labels = split.owners[rows], split.labels[rows]
    boxes = split.boxes[rows] / np.tile(np.maximum(split.sizes[owners], 1), 2)
    phases = np.array([zlib.crc32(os.fsencode(name)) % 628 / 100 for name in split.classes])
    angles = (boxes @ _WAVES + phases[labels, None] * np.arange(1, 9)).astype(np.float32)
    columns = [np.ones(len(boxes)), *np.cos(angles).T, *np.sin(angles).T]
    sums = [np.bincount(owners, column, len(split)) for column in columns]
    return np.column_stack(sums).astype(np.float16)


def _coarse(looks: Floats) -> Floats:
    """Average 2 x 2 cells, and scale to length 1 so that a product is a correlation."""
    half = THUMBNAIL_PX // 2
    cells = looks.reshape(-1, half, 2, half, 2)
    pooled = sum(cells[:, :, y, :, x] for y in (0, 1) for x in (0, 1)).reshape(len(looks), -1)  # type: ignore[union-attr]
    return np.asarray(pooled / np.maximum(np.linalg.norm(pooled, axis=1, keepdims=True), 1e-6))


def _neighbours(sides: list[Floats], sorts: int) -> Iterator[NDArray[np.int64]]:
    """Yield, again and again, one of their rows that may be near for each of ours.

    Each sort is by the sides of some random planes that a row lies on, which near rows share.
    """
    ours, theirs = sides
    for seed in range(sorts):
        planes = np.random.default_rng(seed).standard_normal((ours.shape[1], 64), np.float32)
        mine, others = (
            np.packbits(r @ planes > 0, axis=1).view(">u8")[:, 0] for r in (ours, theirs)
        )
        order = np.argsort(others, kind="stable")
        places = np.argsort(order) if ours is theirs else np.searchsorted(others[order], mine)
        for step in range(-_NEIGHBOURS, _NEIGHBOURS + 1):
            yield order[(places + step).clip(0, len(order) - 1)]
