"""Ultralytics' own loop as a trainer. The library is the user's installation, under the AGPL."""

import io
import json
import logging
import math
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image
from torch.utils._pytree import tree_leaves

from detaug.augment import policy_document
from detaug.augment.errors import InputError, existing
from detaug.augment.for_ultralytics import policy_trainer
from detaug.augment.policies import policy_essence
from detaug.detection.data.contents import content_hash
from detaug.detection.data.formats.folders import DatasetFolder, save_image
from detaug.detection.data.formats.writers import Labelled
from detaug.detection.data.index import Split
from detaug.detection.devices import choose_compute
from detaug.detection.evaluation.detections import Detections, in_image_order
from detaug.detection.evaluation.scoring import detection_limit
from detaug.detection.inference.passes import Reader
from detaug.detection.outputs import write
from detaug.detection.progress import progress_bar
from detaug.detection.trainers.interface import Cost, Job, trainer
from detaug.detection.trainers.timing import measured

NAME = "ultralytics"  # of the trainer, and of the preset that stands for its own augmentation
WEIGHTS, FACTS, SCRATCH = "ultralytics.pt", "ultralytics.json", ".detaug-ultralytics"
_MIN_SCORE = 0.001  # as in its own validation
_BATCH = 16


@trainer(NAME)
class Ultralytics:
    """The recipe gives the image size, batch and length. The rest is as Ultralytics ships it."""

    def __init__(self, model: str) -> None:
        if not find_spec("ultralytics"):
            raise InputError("--trainer ultralytics needs: pip install ultralytics-opencv-headless")
        if Path(model).suffix not in (".pt", ".yaml"):
            raise InputError(
                "name Ultralytics' model, as in --trainer ultralytics:yolo11n.pt, or "
                "ultralytics:yolo11n.yaml to start from random weights."
            )
        self.model = model

    def identity(self) -> str:
        with _library() as library:
            if not (file := Path(self.model)).is_file() and file.suffix == ".pt":
                file = Path(self._load(library).ckpt_path)  # which fetches a published one
            version = library.__version__
        return f"{version}, {content_hash(str(file)).hex()[:12] if file.is_file() else file.name}"

    def try_out(self, job: Job) -> Cost:
        if job.devices > 1 or job.config.start_from:
            raise InputError("--trainer ultralytics takes neither --devices nor --from.")
        if job.data.scale(job.config.data).window:
            raise InputError(
                "Ultralytics trains on whole images, and this recipe would cut windows from these. "
                "Set data.window=null, and data.image_size to the size that you deploy."
            )
        device, side = choose_compute(job.config.train.device).device, _side(job)
        with _library() as library:
            network = self._load(library).model.to(device).train().requires_grad_()
        pixels = torch.rand(job.config.train.batch_size, 3, side, side, device=device)

        def step() -> None:
            outputs = (x for x in tree_leaves(network(pixels)) if isinstance(x, torch.Tensor))
            total = torch.stack([output.mean() for output in outputs]).sum()
            total.backward()
            total.item()

        return Cost(*measured(step, network))

    def prepare(self, job: Job) -> None:
        job.data.samples(_side(job), training=True)
        job.data.validation_samples(job.config.data)

    def train(self, job: Job, folder: Path, start: Path | None) -> dict[str, Any]:
        config, scratch = job.config, folder.resolve() / SCRATCH
        if not (folder / FACTS).exists():
            weights, steps = self._fit(job, scratch, start)
            write(folder / WEIGHTS, weights.read_bytes(), "train")
            facts = {"format": 1, "steps": steps, "image_size": _side(job)}
            more = {"device": config.train.device, "max_detections": config.eval.max_detections}
            write(folder / FACTS, json.dumps(facts | more), "train")
        shutil.rmtree(scratch, ignore_errors=True)
        return {"steps": json.loads((folder / FACTS).read_bytes())["steps"]}

    def detect(self, folder: Path, split: Split, read: Reader) -> Detections:
        facts, parts = json.loads((folder / FACTS).read_bytes()), []
        limit = detection_limit(split, facts["max_detections"])
        options = {"imgsz": facts["image_size"], "conf": _MIN_SCORE, "max_det": limit}
        options |= {"device": choose_compute(facts["device"]).device, "verbose": False}
        with _library() as library:
            model = _keep_threads(library.YOLO(existing(folder / WEIGHTS, "the run's weights")))
            for batch in np.split(np.arange(len(split)), range(_BATCH, len(split), _BATCH)):
                images = [cv2.cvtColor(read(int(index)), cv2.COLOR_RGB2BGR) for index in batch]
                for index, result in zip(batch, model.predict(images, **options), strict=True):
                    own = result.boxes.cpu().numpy()
                    boxes = own.xyxyn * np.tile(split.sizes[index], 2).astype(float)
                    owners, labels = np.full(len(boxes), index), own.cls.astype(np.int64)
                    parts.append(Detections(owners, boxes, own.conf.astype(float), labels))
        return in_image_order(parts)

    def _load(self, library: Any) -> Any:
        try:
            model = library.YOLO(self.model)
        except Exception as error:  # it raises whatever its downloads and its unpickling do
            cause = str(error).strip().partition("\n")[0][:200]
            raise InputError(f"Ultralytics could not open {self.model!r}: {cause}") from error
        if model.task != "detect" or type(model).__name__ != "YOLO":
            raise InputError(f"{self.model!r} is not one of Ultralytics' YOLO detectors of boxes.")
        return model

    def _fit(self, job: Job, scratch: Path, start: Path | None) -> tuple[Path, int]:
        """Train for whole epochs, on from a stopped attempt. Returns the weights and the steps."""
        config, images, last = job.config, len(job.data.train), scratch / "run/weights/last.pt"
        per_epoch = math.ceil(images / config.train.batch_size)
        epochs = max(1, round(job.share * config.train.steps(images) / per_epoch))
        options = {"data": str(_as_yolo(job, scratch / "data")), "epochs": epochs}
        options |= {"imgsz": _side(job), "batch": config.train.batch_size, "seed": config.seed}
        options |= {"device": choose_compute(config.train.device).device}
        options |= {} if config.train.workers is None else {"workers": config.train.workers}
        options |= {"project": str(scratch), "name": "run", "exist_ok": True, "patience": 0}
        options |= {"val": False, "plots": False, "amp": config.train.precision != "fp32"}
        # Its last 10 epochs have no mosaic, which would be most of a short run.
        options["close_mosaic"] = min(10, math.ceil(epochs / 10))
        its_own = policy_essence(config.augment) == policy_essence(policy_document(NAME))
        with _library() as library, progress_bar("epoch", epochs) as advance:
            model = library.YOLO(start / WEIGHTS) if start else self._load(library)
            if last.exists() and (stopped := _resumable(library, last)):
                model, options = stopped, options | {"resume": True}
                advance(stopped.ckpt["epoch"] + 1)
            model.add_callback("on_train_epoch_end", lambda _: advance(1))
            kind = None if its_own else policy_trainer(config.augment, job.data.mirrored)
            _keep_threads(model).train(trainer=kind, **options)
        return last, epochs * per_epoch


def _resumable(library: Any, last: Path) -> Any:
    """None for a file that was cut short, or that has no epoch left to train."""
    try:
        model = library.YOLO(last)
        return model if 0 <= model.ckpt["epoch"] < model.ckpt["train_args"]["epochs"] - 1 else None
    except Exception:
        return None


def _as_yolo(job: Job, root: Path) -> Path:
    """Its data are our decoded training images, so it never meets a validation image."""
    split, samples = job.data.train, job.data.samples(_side(job), training=True)
    shutil.rmtree(root, ignore_errors=True)
    folder = DatasetFolder(root, "yolo", split.classes, split.category_ids)
    for name, indices in (("train", range(len(split))), ("val", split.owners[:1])):
        with folder.writer(name) as write_labels:
            for index in indices:
                sample = samples[index]
                save_image(folder.images(name) / f"{index}.png", sample.image)
                write_labels(
                    Labelled(f"{index}.png", sample.size, sample.instances.replace(outlines=None))
                )
    return root / "data.yaml"


def _side(job: Job) -> int:
    return max(64, math.ceil(job.config.data.image_size / 32) * 32)


def _keep_threads(model: Any) -> Any:
    """Ultralytics takes nearly all the cores when it starts, whatever else is running."""
    count = torch.get_num_threads()
    for event in ("on_train_start", "on_predict_start"):
        model.add_callback(event, lambda _: torch.set_num_threads(count))
    return model


@contextmanager
def _library() -> Iterator[Any]:
    """Ultralytics with its printing off, since stdout is for results."""
    os.environ.setdefault("YOLO_AUTOINSTALL", "false")
    os.environ.setdefault("YOLO_VERBOSE", "false")
    threads, opener = torch.get_num_threads(), Image.open
    with redirect_stdout(io.StringIO()):
        library = import_module("ultralytics")
        Image.open = opener  # its own tries to install a HEIF decoder for any damaged file
        logging.getLogger("ultralytics").setLevel(logging.CRITICAL)
        try:
            yield library
        finally:
            torch.set_num_threads(threads)
