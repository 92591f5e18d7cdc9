"""Augment each step's images and pack them, with their targets, for one copy to the device."""

import gc
import signal
import sys
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from detaug.augment import Pipeline, Sample
from detaug.augment.errors import InputError
from detaug.augment.outlines import to_patch
from detaug.detection.data.sampler import BatchSampler
from detaug.detection.data.samples import Samples, network_labels
from detaug.detection.data.windows import Windows

PADDING = -2  # the label of an unused row
# A forked worker needs no imports, which take seconds.
_START_METHOD = "fork" if sys.platform == "linux" else "spawn"


class Batch(NamedTuple):
    images: Tensor  # (B, H, W, 3) uint8, RGB
    boxes: Tensor  # (B, G, 4) float32, xyxy pixel edges; G is at least 1
    labels: Tensor  # (B, G) int64: a class from 0, IGNORED or PADDING
    seeds: Tensor  # (B,) int64 under 2^31: each image's own randomness
    # For a detector that segments. Object g is bit g % 8 of plane g // 8.
    masks: Tensor | None = None  # (B, planes, H, W) uint8
    outlined: Tensor | None = None  # (B, G) bool: the objects that have a mask


class Packed(NamedTuple):
    """A batch in one buffer: seeds, labels, boxes, pixels, then any masks."""

    buffer: Tensor
    images: int
    slots: int
    height: int
    width: int
    planes: int = 0

    def unpack(self, device: torch.device) -> Batch:
        buffer = self.buffer
        if device.type == "cuda":
            # On its own stream, the copy overlaps the previous step's computation.
            compute, copy = torch.cuda.current_stream(device), _copy_stream(device)
            with torch.cuda.stream(copy):
                buffer = buffer.to(device, non_blocking=True)
            compute.wait_stream(copy)
            buffer.record_stream(compute)
        seeds, labels, boxes, images, masks, outlined = buffer.split(_section_bytes(*self[1:]))
        batch = Batch(
            images.view(self.images, self.height, self.width, 3),
            boxes.view(torch.float32).view(self.images, self.slots, 4),
            labels.view(torch.int64).view(self.images, self.slots),
            seeds.view(torch.int64),
        )
        if not self.planes:
            return batch
        return batch._replace(
            masks=masks.view(self.images, self.planes, self.height, self.width),
            outlined=outlined.view(torch.bool).view(self.images, self.slots),
        )


def pack(
    samples: Sequence[Sample], seeds: Sequence[int], few_shapes: bool = False, masks: bool = False
) -> Packed:
    """With `few_shapes`, the targets are padded to 32, 128, 512... rows."""
    slots = max(1, *(len(sample.labels) for sample in samples))
    if few_shapes:
        slots = next(32 * 4**power for power in range(16) if 32 * 4**power >= slots)
    shape = (len(samples), slots, *samples[0].size[::-1], masks * -(-slots // 8))
    packed = Packed(torch.empty(sum(_section_bytes(*shape)), dtype=torch.uint8), *shape)
    views = (view.numpy() for view in packed.unpack(torch.device("cpu")) if view is not None)
    images, boxes, labels, own_seeds, *for_masks = views
    boxes[:], labels[:], own_seeds[:] = 0, PADDING, seeds
    for row, sample in enumerate(samples):
        images[row] = sample.image
        boxes[row, : len(sample.labels)] = sample.boxes
        labels[row, : len(sample.labels)] = network_labels(sample)
        if for_masks:
            _draw_masks(sample, *(view[row] for view in for_masks))
    return packed


def _draw_masks(sample: Sample, planes: NDArray[np.uint8], outlined: NDArray[np.bool_]) -> None:
    planes[:], outlined[:] = 0, False
    for row, outline in enumerate(() if sample.outlines is None else sample.outlines):
        if outline is not None and not sample.ignored[row]:
            place, mask = to_patch(outline, sample.size)
            planes[row // 8][place] |= mask.view(np.uint8) << row % 8
            outlined[row] = True


def _section_bytes(count: int, slots: int, height: int, width: int, planes: int) -> list[int]:
    each = 8, 8 * slots, 16 * slots, 3 * height * width, planes * height * width
    return [count * size for size in (*each, slots * bool(planes))]


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@dataclass(frozen=True)
class BatchLoader(Dataset[list[Packed] | str]):
    """One rank's micro-batches for every step. Nothing here has state, so any worker can serve."""

    samples: Samples | Windows
    pipeline: Pipeline
    sampler: BatchSampler
    total: int
    share: slice  # this rank's images in each batch
    micro_batch_size: int | None = None
    few_shapes: bool = False
    masks: bool = False

    def __getitem__(self, step: int) -> list[Packed] | str:
        try:
            return self._load(step)
        except InputError as error:
            return str(error)  # raised in a worker, it would come back wrapped in a traceback

    def _load(self, step: int) -> list[Packed]:
        draw = self.sampler[step]
        samples, seeds = [], []
        for image, repeat in zip(draw.images[self.share], draw.repeats[self.share], strict=True):
            rng = np.random.default_rng([self.sampler.seed, draw.epoch, image, repeat, 1])
            seeds.append(int(rng.integers(2**31)))
            samples.append(
                self.pipeline.run(
                    self.samples.cut(image, rng, draw.canvas),
                    rng,
                    canvas=draw.canvas,
                    others=self.samples.draw,
                    progress=step / self.total,
                )
            )
        size = self.micro_batch_size or len(samples)
        return [
            pack(samples[at : at + size], seeds[at : at + size], self.few_shapes, self.masks)
            for at in range(0, len(samples), size)
        ]

    def batches(
        self, first: int, workers: int, device: torch.device
    ) -> Generator[list[Batch], None, None]:
        """Yield the steps from `first` on. One set of workers serves all epochs."""
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=range(first, self.total),
            num_workers=workers,
            multiprocessing_context=_START_METHOD if workers else None,
            pin_memory=device.type == "cuda",
            worker_init_fn=_start_worker,
            generator=torch.Generator(),  # or starting the loader would draw from the global one
        )
        for parts in loader:
            if isinstance(parts, str):
                raise InputError(parts)
            yield [part.unpack(device) for part in parts]


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)
    gc.freeze()  # or each collection would copy the pages of every object inherited by fork
    for number in signal.SIGINT, signal.SIGTERM:  # the trainer saves first, then stops its workers
        signal.signal(number, signal.SIG_IGN)
