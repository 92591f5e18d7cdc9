"""Time `predict` and `eval` beside torchvision: `python -m benchmarks.prediction CHECKPOINT`.

Both sides start from the files of the checkpoint's validation split, with the same network,
weights, image scale and batch size. Importing torch and building the network are left out.
"""

import argparse
import io
import json
import tempfile
import time
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.transforms.functional import pil_to_tensor, to_pil_image
from torchvision.utils import draw_bounding_boxes

from benchmarks.peers import IN_TORCHVISION, torchvision_twin
from detaug.detection.data.index import Split
from detaug.detection.evaluation.matching import xywh
from detaug.detection.evaluation.scoring import score
from detaug.detection.inference.checkpoints import Checkpoint
from detaug.detection.inference.folder import list_images, predict_into
from detaug.detection.inference.predictor import Predictor
from detaug.detection.reports.tables import ReportTable


class Peer:
    """What a torchvision user would write."""

    def __init__(self, checkpoint: Checkpoint, device: torch.device) -> None:
        self.checkpoint, self.device = checkpoint, device
        size = checkpoint.config.data.image_size
        self.model = torchvision_twin(checkpoint.detector(), checkpoint.architecture, size)
        self.model.eval().to(device)
        self.first_label = int(checkpoint.architecture.arch != "retinanet")

    @torch.no_grad()
    def detect(self, paths: list[Path]):
        step = self.checkpoint.config.eval.batch_size
        for start in range(0, len(paths), step):
            images = [pil_to_tensor(Image.open(p).convert("RGB")) for p in paths[start:][:step]]
            outputs = self.model([image.to(self.device) / 255 for image in images])
            for image, output in zip(images, outputs, strict=True):
                boxes, scores, labels = (output[key].cpu() for key in ("boxes", "scores", "labels"))
                yield image, boxes, scores, labels - self.first_label

    def predict(self, paths: list[Path], draw: bool, out: Path) -> str:
        results = []
        for number, (image, *found) in enumerate(self.detect(paths)):
            boxes, scores, labels = (v[found[1] >= self.checkpoint.threshold] for v in found)
            results += as_results(number, boxes, scores, labels)
            if draw:
                names = [self.checkpoint.classes[label] for label in labels]
                image = draw_bounding_boxes(image, boxes, names) if names else image
                to_pil_image(image).save(out / f"{number}.jpg", quality=90)
        (out / "detections.json").write_text(json.dumps(results))
        return f"{len(results)} boxes"

    def evaluate(self, paths: list[Path], annotations: Path) -> str:
        results = []
        for number, (_, *found) in enumerate(self.detect(paths)):
            results += as_results(number, *found)
        with redirect_stdout(io.StringIO()):
            truth = COCO(annotations)
            evaluator = COCOeval(truth, truth.loadRes(results), "bbox")
            evaluator.evaluate()
            evaluator.accumulate()
            evaluator.summarize()
        return f"mAP {100 * evaluator.stats[0]:.1f}"


def as_results(image: int, boxes, scores, labels) -> list[dict]:
    rows = zip(xywh(boxes.numpy()).tolist(), scores.tolist(), labels.tolist(), strict=True)
    return [{"image_id": image, "bbox": b, "score": s, "category_id": c} for b, s, c in rows]


def write_coco(split: Split, path: Path) -> Path:
    columns = (
        split.owners,
        split.labels,
        xywh(split.boxes),
        split.objects.areas,
        split.ignored.astype(int),
    )
    keys = "image_id", "category_id", "bbox", "area", "iscrowd"
    rows = zip(*(column.tolist() for column in columns), strict=True)
    document = {
        "info": {},
        "images": [{"id": n, "file_name": name} for n, name in enumerate(split.paths.tolist())],
        "categories": [{"id": label, "name": name} for label, name in enumerate(split.classes)],
        "annotations": [dict(zip(keys, row, strict=True), id=n) for n, row in enumerate(rows, 1)],
    }
    for image, (width, height) in zip(document["images"], split.sizes.tolist(), strict=True):
        image |= {"width": width, "height": height}
    path.write_text(json.dumps(document))
    return path


def our_predict(predictor: Predictor, paths: list[Path], draw: bool, out: Path) -> str:
    tally = predict_into(out, predictor, *list_images(paths), draw=draw)
    return f"{tally.per_class.total()} boxes"


def our_eval(predictor: Predictor, annotations: Path, images: Path) -> str:
    split = predictor.validation_split(annotations, images)
    return f"mAP {100 * score(split, predictor.detect(split)).map:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--data", type=Path, help="default: the checkpoint's")
    parser.add_argument("--images", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    predictor = Predictor.load(options.checkpoint)
    if predictor.config.model.arch not in IN_TORCHVISION:
        parser.error(f"train the checkpoint with model.arch set to one of {IN_TORCHVISION}.")
    peer = Peer(Checkpoint.load(options.checkpoint), predictor.compute.device)
    split = predictor.validation_split(options.data)
    split = split.subset(np.arange(min(len(split), options.images)))
    paths = [split.path(image) for image in range(len(split))]
    folder, rows = list_images(paths)[0], []
    with tempfile.TemporaryDirectory() as scratch:
        annotations = write_coco(split, Path(scratch) / "annotations.json")
        jobs = {
            name: [
                partial(run, paths, draw) for run in (peer.predict, partial(our_predict, predictor))
            ]
            for name, draw in (("predict --no-draw", False), ("predict", True))
        }
        jobs["eval"] = [
            lambda _: peer.evaluate(paths, annotations),
            lambda _: our_eval(predictor, annotations, folder),
        ]
        for run in jobs["predict --no-draw"]:  # each shape's kernels are chosen on first use
            run(Path(tempfile.mkdtemp(dir=scratch)))
        for name, sides in jobs.items():
            seconds, results = np.empty((options.rounds, 2)), ["", ""]
            for round_, side in np.ndindex(seconds.shape):
                out, start = Path(tempfile.mkdtemp(dir=scratch)), clock()
                results[side] = sides[side](out)
                seconds[round_, side] = clock() - start
            ratios = seconds[:, 0] / seconds[:, 1]
            rates = [f"{rate:.1f}" for rate in len(paths) / np.median(seconds, axis=0)]
            spread = f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})"
            rows.append([name, *results, *rates, spread])
    model, compute = peer.checkpoint.architecture, predictor.compute
    title = (
        f"{model.arch}, {model.backbone}, {predictor.config.data.image_size} px, {len(paths)} "
        f"images of about {np.median(split.sizes.prod(1)) / 1e6:.2f} megapixels, "
        f"{compute.device.type} {compute.precision}"
    )
    header = ["job", "torchvision", "detaug", "torchvision images/s", "detaug images/s"]
    print(ReportTable(title, [*header, "times as fast"], rows, text_columns=3).markdown())


if __name__ == "__main__":
    main()
