"""Training speed from JPEG files, beside torchvision's own detector with the same network.

"stock" is fp32 in shuffled batches. "tuned" has our precision and our batches of like shapes,
channels last and a fused optimiser. The peer of `quick` is Ultralytics' YOLO11n, in the same two
ways, and fed by our loader. Nobody caches images, and nothing is downloaded.
"""

import argparse
import itertools
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader
from torchvision.io import decode_image
from torchvision.ops import box_convert

from benchmarks.peers import IN_TORCHVISION, torchvision_twin
from detaug.augment.outlines import to_masks
from detaug.detection.config import Config, load_config
from detaug.detection.data.index import Split
from detaug.detection.data.synthetic import make_shapes
from detaug.detection.data.training_data import TrainingData
from detaug.detection.devices import Compute, choose_compute
from detaug.detection.reports.tables import ReportTable
from detaug.detection.training.ranks import Ranks
from detaug.detection.training.run import batch_loader, worker_count
from detaug.detection.training.starting import open_data, starting_model
from detaug.detection.training.state import TrainState

GPU = torch.cuda.is_available()
STANDARD = [
    f"model.backbone={'resnet50' if GPU else 'resnet18'}",
    f"data.image_size={640 if GPU else 320}",
    f"train.batch_size={16 if GPU else 4}",
    "train.micro_batch_size=null",
    "model.frozen_stages=1",
]
# Named, because random weights would otherwise unfreeze them.
QUICK_STAGES = f"model.frozen_stages={load_config('quick').model.frozen_stages}"
CASES = {
    "retinanet": ("voc-faster-rcnn", [*STANDARD, "model.arch=retinanet"]),
    "faster_rcnn": ("voc-faster-rcnn", STANDARD),
    "mask_rcnn": ("voc-faster-rcnn", [*STANDARD, "model.arch=mask_rcnn"]),
    "ssd": ("voc-faster-rcnn", [*STANDARD, "model.arch=ssd"]),
    "yolo": ("voc-faster-rcnn", [*STANDARD, "model.arch=yolo"]),
    "quick": ("quick", [QUICK_STAGES]),
    "quick_masks": ("quick", [QUICK_STAGES, "model.arch=mask_rcnn"]),
}
USUAL_CASES = ["retinanet", "faster_rcnn", "quick"]
COMMON = [
    "model.pretrained=false",
    "model.norm=frozen",
    "data.cache_mb=0",
    "train.max_steps=5000",
    "train.lr=1e-4",
    "augment=baseline",
]


class Photos(torch.utils.data.Dataset):
    """What a torchvision user writes: decode and flip. The model does the resizing."""

    def __init__(self, split: Split, first_label: int) -> None:
        self.split, self.first_label = split, first_label

    def __getitem__(self, index: int):
        image, rows = decode_image(str(self.split.path(index)), "RGB"), self.split.rows(index)
        boxes = torch.tensor(self.split.boxes[rows], dtype=torch.float32)
        labels = torch.tensor(self.split.labels[rows]).long() + self.first_label
        target = {"boxes": boxes, "labels": labels}
        if self.split.outlines is not None:
            masks = to_masks(self.split.outlines[rows], self.split.sizes[index].tolist())
            target["masks"] = torch.from_numpy(masks).byte()
        if torch.rand(()) < 0.5:
            image, boxes[:, [0, 2]] = image.flip(2), image.shape[2] - boxes[:, [2, 0]]
            target |= {key: target[key].flip(2) for key in target.keys() & {"masks"}}
        return image, target


def detaug_steps(config: Config, data: TrainingData, compute: Compute) -> Iterator[float]:
    """Yield, after each step, the seconds that it waited for its data."""
    steps = batch_loader(config, data, compute, Ranks())
    learner = TrainState(starting_model(config, data)[1], config, steps.total, compute, Ranks())
    asked = time.perf_counter()
    for parts in steps.batches(0, worker_count(config, compute, Ranks()), compute.device):
        waited = time.perf_counter() - asked
        learner.learn(parts)
        yield waited
        asked = time.perf_counter()


def torchvision_steps(
    config: Config, data: TrainingData, compute: Compute, tuned: bool
) -> Iterator[float]:
    architecture, ours = starting_model(config, data)
    model = torchvision_twin(ours, architecture, config.data.image_size).to(compute.device)
    steps, size = batch_loader(config, data, compute, Ranks()), config.train.batch_size
    rng = np.random.default_rng(0)
    batches = [rng.choice(len(data.train), size).tolist() for _ in range(steps.total)]
    if tuned:
        model = model.to(memory_format=torch.channels_last)
        batches = [steps.sampler[step].images.tolist() for step in range(steps.total)]
    else:
        compute = Compute(compute.device, "fp32")
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if config.train.optimizer == "sgd":
        optimizer = torch.optim.SGD(trained, 1e-5, momentum=0.9, weight_decay=1e-4, fused=tuned)
    else:
        optimizer = torch.optim.AdamW(trained, 1e-5, fused=tuned)
    scaler = torch.amp.GradScaler(enabled=compute.precision == "fp16")
    loader = DataLoader(
        Photos(data.train, first_label=int(architecture.arch != "retinanet")),
        batch_sampler=batches,
        collate_fn=list,
        num_workers=worker_count(config, compute, Ranks()),
        pin_memory=GPU,
    )
    for batch in loader:
        move = partial(torch.Tensor.to, device=compute.device, non_blocking=True)
        targets = [{key: move(values) for key, values in own.items()} for _, own in batch]
        with compute.autocast():
            loss = sum(model([move(image) / 255 for image, _ in batch], targets).values())
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        yield 0.0


def yolo11n_steps(
    config: Config, data: TrainingData, compute: Compute, tuned: bool
) -> Iterator[float]:
    from ultralytics.cfg import get_cfg
    from ultralytics.nn.tasks import DetectionModel

    model = DetectionModel("yolo11n.yaml", nc=len(data.train.classes), verbose=False)
    layout = torch.channels_last if tuned else torch.contiguous_format
    model.to(compute.device, memory_format=layout).train().args = get_cfg()
    compute = compute if tuned else Compute(compute.device, "fp32")
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=tuned)
    steps = batch_loader(config, data, compute, Ranks())
    for [batch] in steps.batches(0, worker_count(config, compute, Ranks()), compute.device):
        pixels = (batch.images.permute(0, 3, 1, 2) / 255).contiguous(memory_format=layout)
        real, sides = batch.labels >= 0, batch.boxes.new_tensor(pixels.shape[:1:-1] * 2)
        targets = {"batch_idx": real.nonzero()[:, 0].float(), "cls": batch.labels[real, None]}
        targets["bboxes"] = box_convert(batch.boxes[real], "xyxy", "cxcywh") / sides
        with compute.autocast():
            loss = model({"img": pixels} | targets)[0].sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield 0.0


def timed(steps: Iterator[float], count: int) -> tuple[float, float]:
    """Seconds for `count` steps, and how many of them went on waiting for data."""
    start = time.perf_counter()
    waited = sum(itertools.islice(steps, count))
    if GPU:
        torch.cuda.synchronize()
    return time.perf_counter() - start, waited


def measure(case: str, folder: Path, rounds: int, overrides: list[str]) -> list[str]:
    recipe, settings = CASES[case]
    config = load_config(recipe, [*settings, *COMMON, f"data.path={folder}", *overrides])
    data, compute = open_data(config), choose_compute()
    peer = yolo11n_steps if case == "quick" else torchvision_steps
    contenders = [detaug_steps(config, data, compute)]
    if case == "quick" or config.model.arch in IN_TORCHVISION:
        contenders += [peer(config, data, compute, tuned) for tuned in (False, True)]
    # On a GPU, a round must outlast what the workers load ahead while the others run.
    count = (120 if GPU else 8) if recipe == "quick" else (60 if GPU else 1)
    for steps in contenders:
        timed(steps, min(count, 12))
    times = np.array([[timed(s, count) for s in contenders] for _ in range(rounds)])
    seconds = times[..., 0]
    speeds = [f"{count * config.train.batch_size / mean:.1f}" for mean in seconds.mean(0)]
    ratios = (seconds[:, 1:] / seconds[:, :1]).T
    spreads = [f"{np.median(r):.2f} ({r.min():.2f} to {r.max():.2f})" for r in ratios]
    blanks = [""] * (6 - 2 * len(contenders))
    print(case, *speeds, file=sys.stderr)
    return [case, *speeds, *spreads, *blanks, f"{times[:, 0, 1].sum() / seconds[:, 0].sum():.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--data", type=Path, help="a data set; by default, generated JPEG files")
    parser.add_argument("--case", choices=CASES, action="append")
    parser.add_argument("--rounds", type=int, default=3 if GPU else 5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.data or make_shapes(Path(scratch), train=128, val=4, size=640)
        rows = [
            measure(c, folder, options.rounds, options.overrides)
            for c in options.case or USUAL_CASES
        ]
    where = torch.cuda.get_device_name() if GPU else f"{torch.get_num_threads()} CPU threads"
    header = ["network", "detaug", "stock", "tuned", "times stock", "times tuned", "data wait"]
    print(
        ReportTable(
            f"Images a second: {where}, {choose_compute().precision}", header, rows
        ).markdown()
    )


if __name__ == "__main__":
    main()
