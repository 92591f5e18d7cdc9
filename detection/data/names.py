"""What the names of splits, files and folders say."""

import re
import unicodedata
from functools import lru_cache
from pathlib import Path

WHOLE = "all"  # the one split of a data set that has none

_ROLES = {
    "trainval": "trainval",
    "test": "test|testing",
    "train": "train|training",
    "val": "val|valid|validation|validate|minival|eval|evaluation|dev",
}


def role(name: str) -> str | None:
    """Return "train", "val", "test" or "trainval" for a name such as `obj_valid_data`."""
    words = re.sub(r"train[-_ ]val(id|idation)?", "trainval", name.lower())
    for found, spellings in _ROLES.items():
        if re.search(rf"(?<![a-z])({spellings})(set)?(?![a-z])", words):
            return found
    return None


def plainness(name: str) -> int:
    """Rank names of one role: `train` before `train2017` before `train250`."""
    bare = re.sub(r"(19|20)\d\d$", "", name.lower())
    if not any(re.fullmatch(spellings, bare) for spellings in _ROLES.values()):
        return 0
    return 2 if bare == name.lower() else 1


@lru_cache(maxsize=1024)
def split_name(path: Path, root: Path) -> str:
    """Name a split after the innermost part of `path`, below `root`, that has a role."""
    for part in reversed(path.relative_to(root).parts if path.is_relative_to(root) else ()):
        if role(part):
            words = re.split(r"[-_. ]+", part)
            filler = {"", "instances", "annotations", "annotation", "coco", "obj", "data"}
            filler |= {"images", "image", "imgs", "labels", "label", "xml", "xmls"}
            return "_".join(word for word in words if word.lower() not in filler)
    return WHOLE


def class_name(text: str) -> str:
    """Give one spelling to names that look the same."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", "").split())


def folded(name: str) -> str:
    """Return a file name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()


def original_name(name: str) -> str:
    """Drop the hash that Roboflow appends to each augmented copy of a photo."""
    return re.sub(r"\.rf\.[0-9a-zA-Z]{20,32}\.\w+$", "", name)
