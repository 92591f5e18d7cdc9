"""Point out class names that look like mistakes. They are reported, never merged."""

from collections import Counter
from difflib import get_close_matches

import numpy as np

from detaug.detection.data.drafts import Draft
from detaug.detection.data.findings import Findings, counted

_FEW = 10  # boxes; a name used more often than this is meant
_COMMON = 50  # boxes; beside such a class, one with a single box stands out


def report_odd_classes(drafts: list[Draft], findings: Findings, *, typed: bool) -> None:
    """Name the files of odd classes. `typed` names were written box by box, so may be slips."""
    counts = _box_counts(drafts)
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
        for source in _sources_of(name, drafts):
            findings.warn(kind, source, message)


def _box_counts(drafts: list[Draft]) -> Counter[str]:
    counts: Counter[str] = Counter()
    seen: set[str] = set()  # lists such as trainval repeat images
    for split in (draft.split for draft in drafts):
        paths = split.paths.tolist()
        new = np.array([path not in seen for path in paths])
        boxes = np.bincount(split.labels[new[split.owners]], minlength=len(split.classes))
        counts.update(dict(zip(split.classes, boxes.tolist(), strict=True)))
        seen.update(paths)
    return counts


def _digits(name: str) -> list[str]:
    """Names such as `speed_30` and `speed_80` are alike on purpose."""
    return [character for character in name if character.isdigit()]


def _sources_of(name: str, drafts: list[Draft]) -> list[str]:
    sources = []
    for draft in drafts:
        if name in draft.split.classes:
            images = draft.split.owners[draft.split.labels == draft.split.classes.index(name)]
            sources += [draft.sources[image] for image in images]
    return list(dict.fromkeys(sources)) or [str(drafts[0].origin)]
