import json

import numpy as np
import pytest

from detaug.augment import load, preset_names
from detaug.augment.outlines import or_boxes
from detaug.detection import Predictor, read_dataset
from detaug.detection.data import index
from detaug.detection.data.samples import Samples
from detaug.detection.data.scale import Scale
from detaug.detection.data.windows import Windows
from detaug.detection.settings import DataSettings
from detaug.detection.training.state import TrainState
from tests.detection.blobs import with_white
from tests.detection.data import builders


def field(root, sizes, side):
    """Images with a lattice of white squares; `side` gives theirs for an image's width."""
    images = []
    for number, size in enumerate(sizes):
        step, own = size[0] // 5, side(size[0])
        corners = np.mgrid[3 + number : size[0] - own : step, 7 : size[1] - own : step]
        boxes = [(x, y, x + own, y + own) for x, y in corners.reshape(2, -1).T.tolist()]
        pixels = np.maximum(builders.scene(number, size) // 3, with_white(size, *boxes))
        shares = [(0, *np.divide(box, size * 2)) for box in boxes]
        images.append(builders.labelled(root / f"{'abcdefgh'[number]}.png", pixels, shares))
    return builders.only(read_dataset(root))


def scale_of(split, **settings):
    return Scale.of(split, DataSettings(**{"image_size": 128, "window": "auto"} | settings))


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return field(tmp_path_factory.mktemp("small"), [(1024, 768)] * 6, lambda _: 64)


def test_the_scale_suits_the_objects(small, tmp_path):
    assert (scale_of(small).long_side, scale_of(small).window) == (512, 128)
    assert scale_of(small).object_px == pytest.approx(32)
    assert scale_of(small, window=None).long_side == 128
    assert scale_of(small, window=96, image_size=640).long_side == 640
    assert scale_of(small, window_scale=1).long_side == 1024
    assert scale_of(small, image_size=512).window is None
    mixed = [(400, 400), (800, 800), (1600, 1600)]
    aerial = scale_of(field(tmp_path / "aerial", mixed, lambda _: 32))
    photos = scale_of(field(tmp_path / "photos", mixed, lambda width: width // 25))
    assert aerial.long_sides(mixed).tolist() == [400, 800, 1600]
    assert photos.long_sides(mixed).tolist() == [800] * 3


def test_a_rare_class_of_large_objects_keeps_whole_images(small):
    first = np.arange(len(small.boxes)) == 0
    boxes = np.where(first[:, None], (0.0, 0, 1000, 760), small.boxes)
    assert scale_of(small.with_columns(boxes=boxes)).window
    assert not scale_of(small.with_columns(boxes=boxes, labels=first.astype(np.int32))).window


def test_a_window_teaches_nothing_wrong(small):
    windows, rng = Windows(Samples(small, 512, 100), scale_of(small)), np.random.default_rng(0)
    cuts = [windows(rng) for _ in range(200)] + [windows.by_class(rng)[0] for _ in range(20)]
    for sample in cuts:
        assert sample.size == (128, 96)
        boxed = np.zeros((96, 128), bool)
        for box, ignored in zip(sample.boxes, sample.ignored, strict=True):
            x0, y0, x1, y1 = *np.floor(box[:2]).astype(int), *np.ceil(box[2:]).astype(int)
            boxed[y0:y1, x0:x1] = True
            assert sample.image[(y0 + y1) // 2, (x0 + x1) // 2].min() > 120 or ignored
            assert ignored == ((box[2:] - box[:2]).prod() < 32 * 32 / 2 - 1e-3)
        assert boxed[sample.image.min(2) > 200].all()
    assert any(sample.ignored.any() for sample in cuts)
    assert np.mean([(~sample.ignored).any() for sample in cuts]) > 0.8


def test_drawing_by_class_gives_that_object_whole(small):
    windows, rng = Windows(Samples(small, 512, 100), scale_of(small)), np.random.default_rng(0)
    for sample, row in (windows.by_class(rng) for _ in range(50)):
        assert sample.boxes[row, 2:] - sample.boxes[row, :2] == pytest.approx([32, 32], abs=1)


@pytest.mark.parametrize("preset", preset_names())
def test_every_preset_works_on_windows(small, preset):
    small = small.with_columns(outlines=or_boxes(None, small.boxes))
    windows, rng = Windows(Samples(small, 512, 100), scale_of(small)), np.random.default_rng(0)
    results = [load(preset, 128).run(windows(rng), rng, others=windows) for _ in range(8)]
    sides = np.concatenate([r.boxes[:, 2:] - r.boxes[:, :2] for r in results])
    assert 14 < np.median(sides) < 60


def test_images_too_large_for_memory_are_decoded_once(small, monkeypatch):
    read, reads = index.read_image, []
    monkeypatch.setattr(index, "read_image", lambda *given: reads.append(1) or read(*given))
    spilled = Samples(small, 512, cache_mb=0, spill=True)
    for _ in range(3):
        assert all(spilled.image(n).shape == (384, 512, 3) for n in range(6))
    assert len(reads) == 6 and np.array_equal(spilled.image(4), Samples(small, 512).image(4))


def test_training_cuts_windows_and_the_checkpoint_keeps_their_scale(
    detaug, tiny, small, tmp_path, monkeypatch
):
    learn, shapes = TrainState.learn, set()
    monkeypatch.setattr(
        TrainState, "learn", lambda s, parts: shapes.add(parts[0].images.shape) or learn(s, parts)
    )
    words = *tiny, f"data.path={small.path(0).parent}", "data.image_size=128", "data.window=auto"
    words += ("data.group=none",)
    result = detaug("train", "demo", *words, "--out", tmp_path, "--json")
    assert "128 px windows of the images at 512 px" in result.err and shapes == {(4, 96, 128, 3)}
    assert Predictor.load(tmp_path).scale.long_side == 512
    (scored,) = json.loads(detaug("eval", tmp_path, "--json").out)["results"]
    assert scored["map"] == json.loads(result.out)["map"]
    changed = detaug("train", "demo", *words, "data.window=null", "--out", tmp_path, "--resume")
    assert "data.window was '128 px from 512'" in changed.err


def test_auto_with_large_objects_is_the_run_without_windows(detaug, tiny, tmp_path):
    words = "--vary", "data.window=null,auto", "data.image_size=128", "--out", tmp_path
    assert "would train the same runs" in detaug("compare", "demo", *tiny, *words).err
