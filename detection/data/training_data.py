"""The images that a run trains and validates on."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from detaug.augment.errors import InputError
from detaug.detection.data.bands import Decoding
from detaug.detection.data.class_names import mirror_labels, require_classes
from detaug.detection.data.dataset import Dataset
from detaug.detection.data.findings import Findings, by_kind, counted, digest
from detaug.detection.data.fingerprints import Fingerprints
from detaug.detection.data.index import Split, require_objects
from detaug.detection.data.leaks import report_shared_sources
from detaug.detection.data.load import read_dataset
from detaug.detection.data.probes import Probes
from detaug.detection.data.samples import Samples
from detaug.detection.data.seen import SeenImages
from detaug.detection.data.splits import HELD_OUT_SUFFIX, choose_splits, fingerprint
from detaug.detection.data.survey import report_missing_classes, report_small_objects
from detaug.detection.data.verify import fitted_decoding, prepared
from detaug.detection.settings import DataSettings

log = logging.getLogger(__name__)


class TrainingData:
    """Two checked splits and their decoded images, which any number of runs can share."""

    def __init__(
        self,
        train: Split,
        val: Split,
        cache_mb: int,
        mirrored: Sequence[tuple[int, int]] = (),
        probes: Probes | None = None,
        inherited: SeenImages | None = None,
    ) -> None:
        if train.ignored.all():
            raise InputError(f"the training split {train.name!r} has no objects to learn from.")
        require_objects(val)
        self.train, self.val, self.cache_mb = train, val, cache_mb
        self.mirrored = tuple(mirrored)  # the labels that swap under a flip
        probes = probes or Probes(train.decoding)
        own = SeenImages(Fingerprints.of(train, probes), Fingerprints.of(val, probes), val.name)
        self.seen = own.after(inherited)
        self._samples: dict[tuple[bool, int | None], Samples] = {}

    @classmethod
    def open(
        cls, settings: DataSettings, seen: SeenImages | None = None, format_1: bool = False
    ) -> Self:
        """Choose and check the images. What an earlier detector has `seen` stays on its side."""
        dataset, train, val = open_splits(settings, seen, format_1)
        val = prepared(dataset, val, settings.skip_unreadable)
        for line in summary(dataset, train, val, settings.image_size):
            log.info(line)
        mirrored = mirrored_labels(dataset, settings)
        return cls(train, val, settings.cache_mb, mirrored, dataset.probes, seen)

    @cached_property
    def identity(self) -> dict[str, str]:
        """What a checkpoint keeps to tell whether it is resumed on the same data."""
        identity = {"the classes": ", ".join(self.train.classes)}
        for role, split in (("training", self.train), ("validation", self.val)):
            identity[f"the {role} split"] = f"{len(split)} images with {len(split.boxes)} boxes"
            identity[f"the {role} split's checksum (pixels, boxes, labels)"] = fingerprint(split)
        return identity

    @property
    def fingerprint(self) -> str:
        return "/".join(self.identity.values())

    def change_since(self, identity: dict[str, str]) -> str | None:
        changes = (
            f"{what} changed from {identity[what]} to {now}"
            for what, now in self.identity.items()
            if identity[what] != now
        )
        return next(changes, None)

    def samples(self, long_side: int | None, *, training: bool) -> Samples:
        if (training, long_side) not in self._samples:
            split = self.train if training else self.val
            self._samples[training, long_side] = Samples(split, long_side, self.cache_mb)
        return self._samples[training, long_side]

    def object_sizes(self, image_size: int) -> NDArray[np.float64]:
        """The training objects' widths and heights as the network will see them."""
        split = self.train
        scale = image_size / split.sizes.max(1, keepdims=True)[split.owners]
        sizes: NDArray[np.float64] = (split.boxes[:, 2:] - split.boxes[:, :2]) * scale
        return sizes[~split.ignored]


def open_dataset(settings: DataSettings, decoding: Decoding | None = None) -> Dataset:
    if settings.path is None:
        raise InputError("no data set given. Pass --data FOLDER.")
    return read_dataset(
        settings.path,
        settings.images,
        voc_origin=settings.voc_origin,
        ignore_classes=settings.ignore_classes,
        group=settings.group,
        decoding=decoding or Decoding(settings.bands, settings.pixel_range),
    )


def open_splits(
    settings: DataSettings, seen: SeenImages | None = None, format_1: bool = False
) -> tuple[Dataset, Split, Split]:
    """Return the data set, its checked training images, and its validation images unchecked."""
    dataset = open_dataset(settings, Decoding(format_1=True) if format_1 else None)
    known = (*dataset.classes, *dataset.ignored_classes)
    require_classes(settings.ignore_classes, known, "data.ignore_classes")
    names = settings.train_split, settings.val_split
    train, val = choose_splits(dataset, *names, settings.train_size, seen)
    train = prepared(dataset, train, settings.skip_unreadable)
    decoding, sentences = fitted_decoding(train, dataset.probes)
    for sentence in sentences:
        log.info(sentence)
    return dataset, replace(train, decoding=decoding), replace(val, decoding=decoding)


def mirrored_labels(dataset: Dataset, settings: DataSettings) -> list[tuple[int, int]]:
    pairs = mirror_labels(dataset.classes, () if dataset.format_1 else settings.mirror_classes)
    if pairs:
        names = ", ".join(f"{dataset.classes[a]!r} and {dataset.classes[b]!r}" for a, b in pairs)
        log.info(f"A flip swaps the classes {names}; data.mirror_classes changes that.")
    return pairs


def summary(dataset: Dataset, train: Split, val: Split, image_size: int) -> list[str]:
    """Return the few lines that a run starts with."""
    lines = [f"{dataset.title}: training on {_sized(train)}, validating on {_sized(val)}."]
    used = {*train.paths.tolist(), *val.paths.tolist()}
    if unused := [s.name for s in dataset.splits.values() if used.isdisjoint(s.paths.tolist())]:
        lines[0] += f" Not used: {', '.join(unused)}."
    findings = Findings(dataset.findings)
    report_missing_classes(dataset, train, findings)
    report_missing_classes(dataset, val, findings)
    report_small_objects(dataset, train, image_size, findings)
    if train.name != val.name and not val.name.endswith(HELD_OUT_SUFFIX):
        report_shared_sources(dataset, train, val, findings)
    groups = [group for group in by_kind(findings) if group[0].level != "note"]
    lines += [f"{group[0].level}: {digest(group)}" for group in groups]
    if dataset.findings:
        lines.append("`detaug check` lists every repair and finding.")
    return lines


def _sized(split: Split) -> str:
    return f"{split.name} ({counted(len(split), 'image')}, {counted(len(split.boxes), 'box')})"
