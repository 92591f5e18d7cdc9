"""The images that a run trains and validates on."""

import copy
import hashlib
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

from detaug.augment.errors import InputError
from detaug.detection.data.checks.class_names import mirror_labels, require_classes
from detaug.detection.data.checks.findings import Findings, by_kind, counted, digest
from detaug.detection.data.checks.fingerprints import Fingerprints
from detaug.detection.data.checks.leaks import report_shared_sources
from detaug.detection.data.checks.seen import SeenImages
from detaug.detection.data.checks.sources import find_sources
from detaug.detection.data.checks.survey import report_missing_classes, report_small_objects
from detaug.detection.data.checks.verify import fitted_decoding, prepared
from detaug.detection.data.contents import stamp
from detaug.detection.data.dataset import Dataset
from detaug.detection.data.images.bands import Decoding
from detaug.detection.data.images.decode import Header
from detaug.detection.data.images.probes import Probes
from detaug.detection.data.index import Split, require_objects
from detaug.detection.data.load import read_dataset
from detaug.detection.data.samples import Samples
from detaug.detection.data.scale import Scale
from detaug.detection.data.splits import HELD_OUT_SUFFIX, choose_splits, fingerprint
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
        *,
        val_sources: Sequence[str] = (),
    ) -> None:
        if train.ignored.all():
            raise InputError(f"the training split {train.name!r} has no objects to learn from.")
        require_objects(val)
        self.train, self.val, self.cache_mb = train, val, cache_mb
        self.val_sources = list(val_sources or val.paths.tolist())  # one for each image
        self.mirrored = tuple(mirrored)  # the labels that swap under a flip
        probes = probes or Probes(train.decoding)
        own = SeenImages(Fingerprints.of(train, probes), Fingerprints.of(val, probes), val.name)
        self.seen = own.after(inherited)
        self._stamps = self._stamped()
        self.identity = data_identity({"training": train, "validation": val}, mirrored, probes)
        self._samples: dict[tuple[bool, bytes, bool], Samples] = {}

    @classmethod
    def open(
        cls,
        settings: DataSettings,
        seen: SeenImages | None = None,
        format_1: bool = False,
        outlines: bool = False,
    ) -> Self:
        """Choose and check the images. What an earlier detector has `seen` stays on its side."""
        dataset, train, val = open_splits(settings, seen, format_1, outlines)
        val = prepared(dataset, val, settings.skip_unreadable)
        for line in summary(dataset, train, val, Scale.of(train, settings)):
            log.info(line)
        mirrored, keys = mirrored_labels(dataset, settings), []
        with suppress(InputError):  # data.group may speak of the training images alone
            keys = find_sources(dataset, val).keys
        return cls(train, val, settings.cache_mb, mirrored, dataset.probes, seen, val_sources=keys)

    def as_found_here(self) -> Self:
        """The same choice of images on another machine, whose files must be looked at again."""
        here = copy.copy(self)
        here._stamps, here._samples = self._stamped(), {}
        checked = data_identity({"training": self.train, "validation": self.val})
        here.identity = self.identity | checked
        return here

    def require_unchanged(self, cached_too: bool = False) -> None:
        """Refuse to go on if a file has been written to since it was checked, and may be read."""
        if cached_too or not all(samples.cache for samples in self._samples.values()):
            stamps = self._stamped()
            if changed := next(
                (path for path in stamps if stamps[path] != self._stamps[path]), None
            ):
                raise InputError(
                    f"{changed} has changed since the run began, so nothing more is saved. With "
                    "the images as they were, it can go on from its last checkpoint."
                )

    def _stamped(self) -> dict[str, tuple[int, int] | None]:
        return {
            path: stamp(path) for path in [*self.train.paths.tolist(), *self.val.paths.tolist()]
        }

    def samples(
        self, long_side: ArrayLike | None, *, training: bool, spill: bool = False
    ) -> Samples:
        split = self.train if training else self.val
        sides = np.broadcast_to(0 if long_side is None else long_side, len(split))
        if (key := (training, sides.astype(np.int64).tobytes(), spill)) not in self._samples:
            self._samples[key] = Samples(split, sides, self.cache_mb, spill)
            self.require_unchanged(cached_too=True)
        return self._samples[key]

    @cached_property
    def outlines_checksum(self) -> str:
        both = [split.outlines for split in (self.train, self.val) if split.outlines is not None]
        each = (shape or b"-" for outlines in both for shape in shapely.to_wkb(outlines))
        return hashlib.sha256(b"".join(each)).hexdigest()[:16]

    def scale(self, settings: DataSettings) -> Scale:
        return Scale.of(self.train, settings)

    def validation_samples(self, settings: DataSettings) -> Samples:
        return self.samples(self.scale(settings).closer_sides(self.val.sizes), training=False)

    def release(self) -> None:
        """Free the decoded images."""
        self._samples.clear()

    def object_sizes(self, settings: DataSettings) -> NDArray[np.float64]:
        """The training objects' widths and heights as the network will see them."""
        split = self.train
        zooms = self.scale(settings).long_sides(split.sizes) / split.sizes.max(1)
        sizes: NDArray[np.float64] = (split.boxes[:, 2:] - split.boxes[:, :2]) * zooms[
            split.owners, None
        ]
        return sizes[~split.ignored]


def data_identity(
    splits: Mapping[str, Split],
    mirrored: Sequence[tuple[int, int]] = (),
    probes: Probes | None = None,
) -> dict[str, str]:
    """The content of some splits by their roles, and whatever is unusual in how it is read."""
    train = splits["training"]
    identity = {"the classes": ", ".join(train.classes)}
    for role, split in splits.items():
        identity[f"the {role} split"] = f"{len(split)} images with {len(split.boxes)} boxes"
        identity[f"the {role} split's checksum (pixels, boxes, labels)"] = fingerprint(
            split, probes
        )
    headers = probes.of(train.paths.tolist()) if probes else []
    unusual = {
        "the range of deep pixels": train.decoding.pixel_range,
        "the number of bands": sorted({h.bands for h in headers if isinstance(h, Header)} - {1, 3}),
        "the mirrored classes": list(mirrored),
    }
    return identity | {key: str(value) for key, value in unusual.items() if value}


def open_dataset(
    settings: DataSettings, decoding: Decoding | None = None, outlines: bool = False
) -> Dataset:
    if settings.path is None:
        raise InputError("no data set given. Pass --data FOLDER.")
    return read_dataset(
        settings.path,
        settings.images,
        voc_origin=settings.voc_origin,
        ignore_classes=settings.ignore_classes,
        group=settings.group,
        decoding=decoding or Decoding(settings.bands, settings.pixel_range),
        outlines=outlines,
    )


def open_splits(
    settings: DataSettings,
    seen: SeenImages | None = None,
    format_1: bool = False,
    outlines: bool = False,
) -> tuple[Dataset, Split, Split]:
    """Return the data set, its checked training images, and its validation images unchecked."""
    dataset = open_dataset(settings, Decoding(format_1=True) if format_1 else None, outlines)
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


def summary(dataset: Dataset, train: Split, val: Split, scale: Scale) -> list[str]:
    """Return the few lines that a run starts with."""
    lines = [f"{dataset.title}: training on {_sized(train)}, validating on {_sized(val)}."]
    used = {*train.paths.tolist(), *val.paths.tolist()}
    if unused := [s.name for s in dataset.splits.values() if used.isdisjoint(s.paths.tolist())]:
        lines[0] += f" Not used: {', '.join(unused)}."
    lines += [scale.described()] if scale.window else []
    findings = Findings(dataset.findings)
    report_missing_classes(dataset, train, findings)
    report_missing_classes(dataset, val, findings)
    if not scale.window:
        report_small_objects(dataset, train, scale.long_side, findings)
    if train.name != val.name and not val.name.endswith(HELD_OUT_SUFFIX):
        report_shared_sources(dataset, train, val, findings)
    groups = [group for group in by_kind(findings) if group[0].level != "note"]
    lines += [f"{group[0].level}: {digest(group)}" for group in groups]
    if dataset.findings:
        lines.append("`detaug check` lists every repair and finding.")
    return lines


def _sized(split: Split) -> str:
    return f"{split.name} ({counted(len(split), 'image')}, {counted(len(split.boxes), 'box')})"
