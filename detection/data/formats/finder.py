"""Find the image that an annotation means, whatever path it was written with."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from detaug.detection.data.checks.findings import FileError
from detaug.detection.data.names import folded, role
from detaug.detection.data.tree import is_image

_IMAGE_FOLDERS = {"images", "jpegimages", "imgs", "img", "data"}
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio adds it to uploaded files


def stem(name: str) -> str:
    """Drop an image's extension, but no other dotted ending."""
    return name.rpartition(".")[0] if is_image(name) else name


class ImageFinder:
    """Match by name, in any case and with any extension; between namesakes, by folder."""

    def __init__(self, root: Path, files: Iterable[str]) -> None:
        self.root = root
        self.folders: dict[str, dict[str, list[str]]] = {}  # folder, folded stem, file names
        self._homes: dict[str, list[str]] = {}  # folded stem, folders
        self._rankings: dict[tuple[str, str, str], list[list[str]]] = {}
        self._rivalries: dict[tuple[str, str], bool] = {}
        for file in filter(is_image, files):
            folder, _, name = file.rpartition(os.sep)
            key = folded(name.rpartition(".")[0])
            names = self.folders.setdefault(folder, {}).setdefault(key, [])
            if not names:
                self._homes.setdefault(key, []).append(folder)
            names.append(name)
        self._namesakes = any(len(homes) > 1 for homes in self._homes.values())

    def images_in(self, folder: str) -> list[str]:
        return [folder + os.sep + name for names in self.folders[folder].values() for name in names]

    def knows(self, image_stem: str) -> bool:
        return folded(image_stem) in self._homes

    def find(self, written: str, near: str, split: str = "") -> str | None:
        """Return the image that a file in folder `near`, of that split, calls `written`."""
        route, _, last = written.replace("\\", "/").rpartition("/")
        for name in _spellings(last):
            if (key := folded(stem(name))) in self._homes:
                break
        else:
            return None
        folders = self._closest(key, route, near, split) if self._namesakes else self._homes[key]
        found = [folder + os.sep + file for folder in folders for file in self.folders[folder][key]]
        if len(found) > 1:
            same = [file for file in found if folded(file).endswith(os.sep + folded(name))]
            found = [file for file in same if file.endswith(name)] or same or found
        if len(found) > 1 and len(set(map(os.path.realpath, found))) > 1:
            raise FileError(
                near,
                f"image {written!r} is ambiguous: it could be {found[0]} or {found[1]}. "
                "Remove one, or name the right folder with --images.",
            )
        return found[0] if found else None

    def _closest(self, key: str, route: str, near: str, split: str) -> list[str]:
        """Return the best placed folders that hold `key`."""
        if (route, near, split) not in self._rankings:
            tiers: dict[tuple[int, ...], list[str]] = {}
            for folder in self.folders:
                tiers.setdefault(self._closeness(folder, route, near, split), []).append(folder)
            self._rankings[route, near, split] = [tiers[s] for s in sorted(tiers, reverse=True)]
        better: list[str] = []
        for tier in self._rankings[route, near, split]:
            if holders := [folder for folder in tier if key in self.folders[folder]]:
                # Where train/ and val/ both count from 1.jpg, a file missing from one
                # must not be replaced by its namesake in the other.
                return [f for f in holders if not any(self._rivals(f, other) for other in better)]
            better += tier
        return []

    def _rivals(self, one: str, other: str) -> bool:
        if (one, other) not in self._rivalries:
            self._rivalries[one, other] = (
                not self.folders[one].keys().isdisjoint(self.folders[other])
            )
        return self._rivalries[one, other]

    def _closeness(self, folder: str, route: str, near: str, split: str) -> tuple[int, ...]:
        parts, near_parts = Path(folded(folder)).parts, Path(folded(near)).parts
        shared = _common(parts, near_parts)
        inside = Path(folder.removeprefix(str(self.root))).parts
        wanted = role(split)
        return (
            _common(parts[::-1], folded(route).split("/")[::-1]),
            wanted is not None and wanted in map(role, inside),
            folder == os.path.normpath(f"{near}/{route}"),
            shared,
            len(set(parts[shared:]) & {*near_parts[shared:], folded(split)}),
            parts[-1] in _IMAGE_FOLDERS,
        )


def _spellings(name: str) -> Iterator[str]:
    yield name
    yield f"{name}.jpg"  # the stem of photo.png.jpg
    plain = unquote(name.partition("?d=")[2] or name.partition("?")[0]).rpartition("/")[2]
    yield plain
    yield plain.replace("\xa0", " ")  # as pasted through a spreadsheet
    yield _UPLOAD_PREFIX.sub("", plain)


def _common(one: Sequence[str], other: Sequence[str]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))))
