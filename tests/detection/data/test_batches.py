import re
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from detaug.augment import Sample, load
from detaug.detection.data.index import IGNORED
from detaug.detection.data.load import read_dataset
from detaug.detection.data.loader import PADDING, BatchLoader, pack
from detaug.detection.data.sampler import BatchSampler, canvas_for
from detaug.detection.data.samples import Samples, network_labels

CPU = torch.device("cpu")
STATUS = Path("/proc/self/status")


@pytest.fixture
def split(shapes):
    return read_dataset(shapes).split("train")


def steps_over(split, total=6, kind=BatchLoader):
    order = BatchSampler(canvas_for(split.sizes, 64), 4, seed=3)
    return kind(Samples(split, 80), load("v0", size=64), order, total, slice(None))


def test_an_epoch_shows_every_image_on_a_canvas_of_its_own_shape():
    sizes = np.array([(640, 480), (480, 640)] * 15)
    order = BatchSampler(canvas_for(sizes, 256), 4, seed=0)
    epochs = [[order[8 * epoch + step] for step in range(8)] for epoch in (0, 1)]
    for draws in epochs:
        seen = Counter(
            (i, r) for draw in draws for i, r in zip(draw.images, draw.repeats, strict=True)
        )
        assert {image for image, repeat in seen if repeat == 0} == set(range(30))
        assert len(seen) == 32
        assert sum(draw.canvas in ((256, 192), (192, 256)) for draw in draws) >= 7
    assert [d.images.tolist() for d in epochs[0]] != [d.images.tolist() for d in epochs[1]]


def test_samples_are_scaled_with_their_images_and_mark_ignored_objects(split):
    image = int(np.argmax(np.diff(split.offsets)))
    rows = split.rows(image)
    positions = np.arange(len(split.labels))
    split = split.with_columns(ignored=np.isin(positions, [rows.start, rows.start + 1]))
    for cache_mb in (0, 10):
        sample = Samples(split, 48, cache_mb)[image]
        assert max(sample.image.shape) == 48
        np.testing.assert_allclose(sample.boxes, split.boxes[rows] / 2, atol=0.5)
        assert network_labels(sample).tolist() == [IGNORED, IGNORED, *split.labels[rows][2:]]


@pytest.mark.parametrize(("few_shapes", "slots"), [(False, 2), (True, 32)])
def test_packing_keeps_everything(few_shapes, slots):
    pixels = np.random.default_rng(0).integers(256, size=(2, 5, 7, 3), dtype=np.uint8)
    boxes = np.array([[0.5, 1, 2, 3], [1, 2, 6, 4.25]], np.float32)
    samples = [
        Sample(pixels[0], boxes, np.array([4, 0])),
        Sample(pixels[1], boxes[:0], np.empty(0, int)),
    ]
    batch = pack(samples, [7, 9], few_shapes).unpack(CPU)
    assert (batch.images.numpy() == pixels).all()
    assert (batch.boxes[0, :2].numpy() == boxes).all()
    assert batch.labels.tolist() == [[4, 0] + [PADDING] * (slots - 2), [PADDING] * slots]
    assert batch.seeds.tolist() == [7, 9]


def test_any_worker_count_and_any_start_give_the_same_batches(split):
    steps = steps_over(split)
    alone = list(steps.batches(0, 0, CPU))
    torch.testing.assert_close(list(steps.batches(2, 2, CPU)), alone[2:], rtol=0, atol=0)
    assert len({seed for (batch,) in alone for seed in batch.seeds.tolist()}) == 24


class Reporting(BatchLoader):
    """Sends the worker's memory and thread count along, in place of two seeds."""

    def __getitem__(self, step):
        parts = super().__getitem__(step)
        heap_kb = int(re.search(r"RssAnon:\s*(\d+)", STATUS.read_text())[1])
        parts[0].unpack(CPU).seeds[:2] = torch.tensor([heap_kb, cv2.getNumThreads()])
        return parts


@pytest.mark.skipif(not STATUS.exists(), reason="needs Linux")
def test_a_worker_uses_one_thread_and_its_memory_stays_flat(split):
    large = split.subset(np.arange(400) % len(split))
    reports = [
        parts[0].seeds[:2].tolist()
        for parts in steps_over(large, 500, Reporting).batches(0, 1, CPU)
    ]
    after_first_epoch, after_fifth = reports[100][0], reports[-1][0]
    assert after_fifth - after_first_epoch < 4000
    assert {threads for _, threads in reports} == {1}
