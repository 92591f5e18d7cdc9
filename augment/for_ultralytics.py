"""Train an Ultralytics detector with a policy in place of its own augmentation."""

from collections.abc import Iterable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from detaug.augment.errors import InputError
from detaug.augment.for_datasets import AugmentedDataset, Item
from detaug.augment.pipeline import load
from detaug.augment.policies import needs_outlines, policy_document
from detaug.augment.sample import Sample


def policy_trainer(
    policy: str | Path | Mapping[str, Any], mirror_labels: Iterable[tuple[int, int]] = ()
) -> type:
    """The class to pass as `YOLO(...).train(trainer=...)`."""
    document, pairs = policy_document(policy), tuple(mirror_labels)
    if needs_outlines(document):
        raise InputError(f"{document['name']!r} needs outlines, but Ultralytics gets only boxes.")
    base: Any = import_module("ultralytics.models.yolo.detect").DetectionTrainer

    class PolicyTrainer(base):  # type: ignore[misc]
        def __init__(self, *given: Any, **named: Any) -> None:
            super().__init__(*given, **named)
            if self.args.task != "detect":
                raise InputError(f"a policy moves boxes, so it cannot train for {self.args.task}.")
            self.add_callback("on_train_epoch_start", _tell_the_epoch)

        def build_dataset(self, img_path: str, mode: str = "train", batch: Any = None) -> Any:
            theirs = super().build_dataset(img_path, mode, batch)
            if mode != "train":
                return theirs
            pipeline = load(document, self.args.imgsz, mirror_labels=pairs)
            return _Images(theirs, pipeline, self.args.epochs, self.args.seed)

    return PolicyTrainer


def _tell_the_epoch(trainer: Any) -> None:
    if isinstance(images := trainer.train_loader.dataset, _Images):
        images.set_epoch(trainer.epoch)


class _Images(AugmentedDataset):
    """Reads through their data set, and gives the items that their batches are made of."""

    rect = False

    def __init__(self, theirs: Any, pipeline: Any, epochs: int, seed: int) -> None:
        self.theirs, self.labels, self.collate_fn = theirs, theirs.labels, theirs.collate_fn
        classes = [own["cls"].ravel().astype(int) for own in theirs.labels]
        steps: Any = {"read": self._read, "finish": _as_item, "labels": classes}
        super().__init__(range(len(theirs)), pipeline, epochs=epochs, seed=seed, **steps)

    def __getitem__(self, index: int) -> Any:
        return super().__getitem__(index) | {"im_file": self.labels[index]["im_file"]}

    def _read(self, index: int) -> Item:
        image, own = self.theirs.load_image(index)[0], self.labels[index]
        centres, sides = np.split(own["bboxes"] * np.tile(image.shape[1::-1], 2), 2, axis=1)
        boxes = np.hstack([centres - sides / 2, centres + sides / 2])
        return cv2.cvtColor(image, cv2.COLOR_BGR2RGB), boxes, own["cls"].ravel().astype(int)


def _as_item(sample: Sample) -> dict[str, Any]:
    lows, highs = np.split(sample.boxes / np.tile(sample.size, 2), 2, axis=1)
    arrays = {
        "img": np.ascontiguousarray(sample.image.transpose(2, 0, 1)),
        "cls": sample.labels[:, None].astype(np.float32),
        "bboxes": np.hstack([(lows + highs) / 2, highs - lows]).astype(np.float32),
        "batch_idx": np.zeros(len(lows), np.float32),
    }
    tensor = import_module("torch").from_numpy  # their trainer has loaded it
    return {key: tensor(array) for key, array in arrays.items()}
