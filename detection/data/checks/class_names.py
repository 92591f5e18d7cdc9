"""What the names of classes say. Those that look like mistakes are reported, never merged."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches
from itertools import product
from pathlib import Path
from typing import Literal

import numpy as np

from detaug.augment.errors import InputError, suggest
from detaug.detection.data.checks.findings import Findings, counted
from detaug.detection.data.formats.raw import RawSplit

_FEW = 10  # boxes; a name used more often than this is meant
_COMMON = 50  # boxes; beside such a class, one with a single box stands out
_REGIONS = re.compile(r"(do(nt|not)care|ignored?|unlabell?ed|void)(region|area|zone)?s?")
_SIDES = [
    *[("left", "right"), ("l", "r"), ("lh", "rh"), ("links", "rechts"), ("gauche", "droite")],
    *[("izquierda", "derecha"), ("esquerda", "direita"), ("sinistra", "destra"), ("左", "右")],
    *[("clockwise", "anticlockwise"), ("clockwise", "counterclockwise"), ("cw", "ccw")],
]
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W_]")


def require_classes(names: Sequence[str], classes: Sequence[str], setting: str) -> None:
    for name in names:
        if name not in classes:
            raise InputError(f"{setting}: the data has no class {name!r}. {suggest(name, classes)}")


def mirror_pairs(classes: Sequence[str]) -> list[tuple[str, str]]:
    """Find the classes that a flip turns into each other, such as `turn_left` and `turn_right`."""
    by_words = {tuple(word.lower() for word in _WORD.findall(name)): name for name in classes}
    pairs: list[tuple[str, str]] = []
    paired: set[str] = set()
    for (words, name), (left, right) in product(by_words.items(), _SIDES):
        if left not in words or words == ("l",):  # a lone letter is a letter
            continue
        other = by_words.get(tuple({left: right, right: left}.get(word, word) for word in words))
        if other and paired.isdisjoint((name, other)):
            pairs.append((name, other))
            paired |= {name, other}
    return pairs


def mirror_labels(
    classes: Sequence[str], pairs: Literal["auto"] | Sequence[tuple[str, str]] = "auto"
) -> list[tuple[int, int]]:
    """The labels that swap under a flip, as `data.mirror_classes` says."""
    named = mirror_pairs(classes) if isinstance(pairs, str) else pairs
    names = [name for pair in named for name in pair]
    require_classes(names, classes, "data.mirror_classes")
    if len(set(names)) < len(names):
        raise InputError("data.mirror_classes names a class twice; each has one mirror image.")
    return [(classes.index(left), classes.index(right)) for left, right in named]


def report_region_classes(classes: Sequence[str], path: Path, findings: Findings) -> None:
    for name in classes:
        if _REGIONS.fullmatch(re.sub("[^a-z]", "", name.lower())):
            setting = shlex.quote(f"data.ignore_classes=[{json.dumps(name)}]")
            message = f"class {name!r} seems to mark regions to ignore, but is learned and scored."
            findings.warn("class-of-regions", path, f"{message} To ignore them, set {setting}.")


def report_odd_classes(raws: list[RawSplit], findings: Findings, *, typed: bool) -> None:
    """Name the files of odd classes. `typed` names were written box by box, so may be slips."""
    counts = _box_counts(raws)
    commonest = counts.most_common(100)
    spellings: dict[str, str] = {}
    for name, boxes in counts.most_common():
        kind, usual = "class-case", spellings.setdefault(name.casefold(), name)
        if usual == name:
            if not typed or not 0 < boxes <= _FEW:
                continue
            common = [other for other, count in commonest if count >= 4 * boxes]
            near = get_close_matches(name, common, cutoff=0.75)
            kind, usual = "class-stray", next((n for n in near if _digits(n) == _digits(name)), "")
        if usual:
            doubt = f"looks like {usual!r} ({counted(counts[usual], 'box')})"
        elif boxes == 1 and commonest[0][1] >= _COMMON:
            doubt = "appears nowhere else"
        else:
            continue
        message = f"class {name!r} ({counted(boxes, 'box')}) {doubt}; kept as a class of its own."
        for source in _sources_of(name, raws):
            findings.warn(kind, source, message)


def _box_counts(raws: list[RawSplit]) -> Counter[str]:
    counts: Counter[str] = Counter()
    seen: set[str] = set()  # lists such as trainval repeat images
    for split in (raw.split for raw in raws):
        paths = split.paths.tolist()
        new = np.array([path not in seen for path in paths])
        boxes = np.bincount(split.labels[new[split.owners]], minlength=len(split.classes))
        counts.update(dict(zip(split.classes, boxes.tolist(), strict=True)))
        seen.update(paths)
    return counts


def _digits(name: str) -> list[str]:
    """Names such as `speed_30` and `speed_80` are alike on purpose."""
    return [character for character in name if character.isdigit()]


def _sources_of(name: str, raws: list[RawSplit]) -> list[str]:
    sources = []
    for raw in raws:
        if name in raw.split.classes:
            images = raw.split.owners[raw.split.labels == raw.split.classes.index(name)]
            sources += [raw.sources[image] for image in images]
    return list(dict.fromkeys(sources)) or [str(raws[0].origin)]
