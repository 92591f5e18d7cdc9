"""Write an augmented copy of a data set, for any other tool to train on."""

import logging
import multiprocessing
import re
import shutil
import signal
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, get_args

import cv2
import numpy as np
from PIL import Image as Picture

from detaug.augment import Pipeline
from detaug.augment.errors import InputError
from detaug.augment.plugins import LoadedPlugins
from detaug.augment.policies import Document, needs_outlines
from detaug.detection.data.checks.findings import counted
from detaug.detection.data.checks.leaks import leaks, without
from detaug.detection.data.checks.verify import prepared
from detaug.detection.data.dataset import Dataset
from detaug.detection.data.formats.folders import DatasetFolder, Format, save_image
from detaug.detection.data.formats.writers import Labelled
from detaug.detection.data.images.decode import read_header, shrunk_size
from detaug.detection.data.index import Split, require_objects, require_outlines
from detaug.detection.data.names import role
from detaug.detection.data.samples import Samples, needed_long_side
from detaug.detection.data.training_data import mirrored_labels, open_splits
from detaug.detection.machine import usable_cores
from detaug.detection.outputs import RESULTS_MARKER, results_folder
from detaug.detection.progress import progress_bar
from detaug.detection.settings import DataSettings

log = logging.getLogger(__name__)

_GOLDEN = 0.6180339887  # its multiples fill 0 to 1 evenly, however many are taken
_SECONDS_WORTH_PROCESSES = 2


def apply(
    policy: Document,
    settings: DataSettings,
    out: Path,
    format_: Format | None = None,
    copies: int = 1,
    size: int | None = None,
    seed: int = 0,
    jobs: int | None = None,
    outlines: bool = True,
) -> dict[str, Any]:
    """Augment the training split `copies` times, and copy the others as they are."""
    if settings.path and settings.path.is_dir() and out.resolve().is_relative_to(settings.path):
        raise InputError(f"--out {out} lies inside the data set, and would be read as part of it.")
    with results_folder(out, "apply"):
        loaded = (outlines and format_ != "voc") or needs_outlines(policy)
        dataset, train, val = open_splits(settings, outlines=loaded)
        if needs_outlines(policy):
            require_outlines(train, f"the policy {policy['name']!r}")
        others = _other_splits(dataset, train, val, settings.skip_unreadable)
        for split in others.values():
            if split.name != train.name and len(copied := leaks(dataset, train, split)[:, 0]):
                before, train = len(train), without(train, copied)
                images = counted(before - len(train), "training image")
                log.warning(f"Left out {images} that {split.name!r} also holds.")
        require_objects(train)
        format_ = format_ or next((f for f in get_args(Format) if f == dataset.format), "coco")
        folder = DatasetFolder(out, format_, train.classes, train.category_ids)
        pipeline = Pipeline(policy, size, tuple(mirrored_labels(dataset, settings)))
        long_side = size and needed_long_side(size, pipeline.max_zoom)
        reread = copies > 1 or bool(pipeline.mixing)
        samples = Samples(train, long_side, settings.cache_mb * reread)
        stems, images_in = list(folder.stems(train)), folder.images("train")
        work: dict[str, _Augmenter | _Copier] = {
            "train": _Augmenter(LoadedPlugins(), samples, pipeline, stems, images_in, copies, seed)
        }
        for name, split in others.items():
            work[name] = _Copier(split, list(folder.stems(split)), folder.images(name))
        written = _write(folder, work, jobs or usable_cores(), outlines)
    (out / RESULTS_MARKER).unlink()  # only now is it a data set
    return {"out": str(out), "format": format_, "augment": policy["name"], "splits": written}


def _other_splits(dataset: Dataset, train: Split, val: Split, skip: bool) -> dict[str, Split]:
    """The validation split, and those that are not just another selection of the same images."""
    others, used = {"val": val}, {*train.paths.tolist(), *val.paths.tolist()}
    for split in dataset.splits.values():
        if role(split.name) == "test" and used.isdisjoint(split.paths.tolist()):
            name = "test" if "test" not in others else re.sub(r"\W+", "_", split.name)
            others[name] = replace(split, decoding=train.decoding)
            used.update(split.paths.tolist())
    if left := [s.name for s in dataset.splits.values() if used.isdisjoint(s.paths.tolist())]:
        log.info(f"Not written: {', '.join(left)}. data.train_split or data.val_split names them.")
    return {name: prepared(dataset, split, skip) for name, split in others.items()}


@dataclass(frozen=True)
class _Augmenter:
    plugins: LoadedPlugins
    samples: Samples
    pipeline: Pipeline
    stems: Sequence[str]
    folder: Path
    copies: int
    seed: int

    def __len__(self) -> int:
        return self.copies * len(self.stems)

    def __call__(self, number: int) -> Labelled:
        (index, copy), split = divmod(number, self.copies), self.samples.split
        canvas = shrunk_size(split.sizes[index].tolist(), self.pipeline.size)
        result = _sized(self.pipeline, max(canvas)).run(
            self.samples[index],
            np.random.default_rng([self.seed, copy, index]),
            canvas=canvas,
            others=self.samples.draw,
            # Files have no end of training, so `off_for_last` is their share of plain images.
            progress=(index + copy) * _GOLDEN % 1,
        )
        name = f"{self.stems[index]}_aug{copy + 1}{_suffix(split.path(index))}"
        save_image(self.folder / name, result.image)
        return Labelled(name, result.size, result.instances)


@lru_cache(maxsize=1024)
def _sized(pipeline: Pipeline, size: int) -> Pipeline:
    return Pipeline(pipeline.document, size, pipeline.mirror_labels)


@dataclass(frozen=True)
class _Copier:
    split: Split
    stems: Sequence[str]
    folder: Path

    def __len__(self) -> int:
        return len(self.stems)

    def __call__(self, index: int) -> Labelled:
        split, source = self.split, self.split.path(index)
        name = self.stems[index] + _suffix(source)
        if not split.decoding.bands and _is_plain(source):
            shutil.copyfile(source, self.folder / name)
        else:  # other tools would see other pixels than the boxes were drawn on
            save_image(self.folder / name, split.image(index))
        width, height = split.sizes[index].tolist()
        return Labelled(name, (width, height), split.objects[split.rows(index)])


def _suffix(source: Path) -> str:
    return ".jpg" if source.suffix.lower() in (".jpg", ".jpeg") else ".png"


def _is_plain(source: Path) -> bool:
    if _suffix(source) != ".jpg" or read_header(source).orientation != 1:
        return False
    with Picture.open(source) as picture:
        return picture.format == "JPEG" and picture.mode in ("RGB", "L")


def _write(
    folder: DatasetFolder, work: dict[str, Any], jobs: int, outlines: bool
) -> dict[str, dict[str, int]]:
    written = {name: {"images": len(own), "boxes": 0, "ignored": 0} for name, own in work.items()}
    with progress_bar("images", sum(map(len, work.values()))) as advance:
        for name, own in work.items():
            with folder.writer(name) as write:
                for image in _each(own, jobs):
                    boxes = image._replace(objects=image.objects.replace(outlines=None))
                    write(image if outlines else boxes)
                    written[name]["boxes"] += int((~image.objects.ignored).sum())
                    written[name]["ignored"] += int(image.objects.ignored.sum())
                    advance(1)
    if folder.format == "yolo" and (ignored := sum(own["ignored"] for own in written.values())):
        log.warning(f"YOLO cannot mark regions to ignore, so {ignored:,} have no box.")
    return written


_work: Any = None  # in a worker


def _each(work: _Augmenter | _Copier, jobs: int) -> Iterator[Labelled]:
    """The results in order. Other processes start once the first few show that they will pay."""
    began = time.perf_counter()
    for done in range(len(work)):
        left = (time.perf_counter() - began) / max(1, done) * (len(work) - done)
        if jobs > 1 and done >= 8 and left > _SECONDS_WORTH_PROCESSES:
            pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _start, (work,))
            try:
                yield from pool.map(_do, range(done, len(work)), chunksize=8)
            finally:
                pool.shutdown(cancel_futures=True)
            return
        yield work(done)


def _start(work: _Augmenter | _Copier) -> None:
    global _work
    _work = work
    cv2.setNumThreads(0)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command passes a stop on


def _do(number: int) -> Labelled:
    image: Labelled = _work(number)
    return image
