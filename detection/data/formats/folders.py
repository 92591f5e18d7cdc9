"""Lay out a whole data set in the folders that each format's tools expect."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Literal

import cv2
import yaml

from detaug.augment.sample import Image
from detaug.detection.data.checks.sources import stable_names
from detaug.detection.data.formats.writers import (
    Labelled,
    Writer,
    coco_writer,
    whole,
    write_voc,
    write_yolo,
)
from detaug.detection.data.index import Split
from detaug.detection.data.names import folded

Format = Literal["coco", "voc", "yolo"]

_LONGEST_STEM = 200  # bytes, which leaves a file system room for the ending
_JPEG_QUALITY = 95


@dataclass(frozen=True)
class DatasetFolder:
    root: Path
    format: Format
    classes: Sequence[str]
    category_ids: Sequence[int]
    _splits: list[str] = field(default_factory=list)
    _taken: set[str] = field(default_factory=set)

    def images(self, split: str) -> Path:
        places = {"coco": split, "voc": "JPEGImages", "yolo": f"images/{split}"}
        (folder := self.root / places[self.format]).mkdir(parents=True, exist_ok=True)
        return folder

    def stems(self, split: Split) -> Iterator[str]:
        """Each image's own name, with its folders joined in, and used by no other image here."""
        for name in stable_names(split):
            joined = "-".join("-".join(Path(name).with_suffix("").parts).splitlines()).strip(" .")
            stem = os.fsencode(joined)[-_LONGEST_STEM:].decode(errors="ignore")
            choices = chain([stem], (f"{stem}~{number}" for number in count(2)))
            stem = next(choice for choice in choices if folded(choice) not in self._taken)
            self._taken.add(folded(stem))
            yield stem

    @contextmanager
    def writer(self, split: str) -> Iterator[Writer]:
        self._splits.append(split)
        if self.format == "coco":
            categories = dict(zip(self.category_ids, self.classes, strict=True))
            with coco_writer(self.images(split) / "annotations.json", categories, {}) as write:
                yield write
        elif self.format == "voc":

            def listed(image: Labelled) -> None:
                write_voc(self.root / "Annotations", self.classes, image)
                names.write(f"{Path(image.name).stem}\n")

            (lists := self.root / "ImageSets" / "Main").mkdir(parents=True, exist_ok=True)
            with whole(lists / f"{split}.txt") as names:
                yield listed
        else:
            yield partial(write_yolo, self.root / "labels" / split)
            places = {name: f"images/{name}" for name in self._splits}
            described = places | {"names": dict(enumerate(self.classes))}
            text = yaml.safe_dump(described, sort_keys=False, allow_unicode=True)
            (self.root / "data.yaml").write_text(text, "utf-8")


def save_image(path: Path, image: Image) -> None:
    quality = [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY] * (path.suffix == ".jpg")
    _, encoded = cv2.imencode(path.suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR), quality)
    path.write_bytes(encoded.data)
