"""A data set's splits, and finding and joining them by name."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from detaug.augment.errors import InputError, suggest
from detaug.detection.data.checks.findings import Finding, counted
from detaug.detection.data.images.probes import Probes
from detaug.detection.data.index import IMAGE_COLUMNS, Annotations, Split
from detaug.detection.data.names import plainness, role


@dataclass(frozen=True, slots=True)
class Dataset:
    path: Path
    format: str  # such as "coco"
    classes: tuple[str, ...]
    splits: dict[str, Split]  # all with the same `classes`
    findings: tuple[Finding, ...]
    group: str = "auto"  # as data.group
    probes: Probes = field(default_factory=Probes)
    ignored_classes: tuple[str, ...] = ()

    @property
    def format_1(self) -> bool:
        """Whether to choose and read the images as runs of that format did."""
        return self.probes.decoding.format_1

    @property
    def title(self) -> str:
        name = {"labelme": "LabelMe", "label-studio": "Label Studio"}.get(self.format)
        return f"{name or self.format.upper()} data, {counted(len(self.classes), 'class')}"

    def split(self, name: str) -> Split:
        """Return a split by name or alias; "a+b" joins several."""
        names = []
        for part in [name] if name in self.splits else name.split("+"):
            if not (found := self.matching(part.strip())):
                hint = suggest(part, self.splits)
                raise InputError(f"{self.path}: no split named {part!r}. {hint}")
            names += found
        return join([self.splits[name] for name in dict.fromkeys(names)])

    def matching(self, name: str) -> list[str]:
        """Return the splits that `name` stands for: `val` is each year's `val` or `valid`."""
        if name in self.splits:
            return [name]
        group, _, base = name.lower().removeprefix("voc").rpartition("/")
        groups: dict[str, list[tuple[int, str]]] = {}
        for known in self.splits:
            known_group, _, known_base = known.lower().rpartition("/")
            only_year = not known_group and f"voc{group}" in self.splits[known].paths[0].lower()
            if group not in ("", known_group) and not only_year:
                continue
            if known_base == base:
                groups.setdefault(known_group, []).append((3, known))
            elif _is_alias(base, known_base):
                groups.setdefault(known_group, []).append((plainness(known_base), known))
        chosen = []
        for ranked in groups.values():
            best = [known for rank, known in ranked if rank == max(ranked)[0]]
            if len(best) > 1:
                raise InputError(
                    f"{self.path}: {name!r} could be {' or '.join(map(repr, best))}. Name one "
                    f"(data.train_split, data.val_split or --split), or join: {'+'.join(best)}."
                )
            chosen += best
        return chosen


def _is_alias(asked: str, known: str) -> bool:
    """`val` may stand for `val2017` and the reverse, but `val2014` not for `val2017`."""
    plain = plainness(asked) == 2 or (plainness(asked) == 1 and plainness(known) == 2)
    return plain and role(asked) == role(known)


def concatenated(splits: Sequence[Split]) -> Split:
    """Put splits with the same classes end to end."""
    counts = np.concatenate([np.diff(split.offsets) for split in splits])
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(split, name) for split in splits]) for name in IMAGE_COLUMNS
    }
    columns["objects"] = Annotations.joined([split.objects for split in splits])
    name = "+".join(split.name for split in splits)
    return replace(splits[0], name=name, offsets=np.cumsum([0, *counts]), **columns)


def join(splits: Sequence[Split]) -> Split:
    """Put splits with the same classes end to end, each image once."""
    if len(splits) == 1:
        return splits[0]
    whole = concatenated(splits)
    first = np.sort(np.unique(whole.paths, return_index=True)[1])
    if len(np.unique(whole.image_ids[first])) < len(first):
        qualified = [f"{split.name}/{id_}" for split in splits for id_ in split.image_ids]
        whole = replace(whole, image_ids=np.array(qualified))
    return whole.subset(first)
