"""Large images, with a detector that finds every white patch that it can see."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from detaug.detection.data.scale import Scale
from detaug.detection.inference.tiles import Grid
from tests.detection.blobs import Blobs, blob_predictor, with_white

# Trained on 192 px files at half their size, with about six objects of 8 px in each.
LEARNED = Scale(96, usual_px=192, largest_px=192, object_px=8, large_px=12, objects=6)


class Unsure(Blobs):
    """Like a real network, it misses what is far smaller than it has learned."""

    def detect(self, *given):
        found = super().detect(*given)
        large = [(own.boxes[:, 2:] - own.boxes[:, :2]).amax(1) >= 4 for own in found]
        return [own._make(c[rows] for c in own) for own, rows in zip(found, large, strict=True)]


def predictor(**changes):
    return replace(
        blob_predictor(Unsure(lambda white: white.new_tensor(0.9))), **{"scale": LEARNED} | changes
    )


def scattered(size, seed):
    rng = np.random.default_rng(seed)
    corners = np.mgrid[: size[0] - 40 : 40, : size[1] - 40 : 40].reshape(2, -1).T
    corners = corners + 2 * rng.integers(0, 6, corners.shape)
    return np.hstack([corners, corners + 2 * rng.integers(6, 12, corners.shape)])


def listed(boxes):
    return sorted(map(tuple, np.rint(boxes).astype(int).tolist()))


@pytest.mark.parametrize("size", [(1200, 800), (2000, 150), (302, 1900)])
def test_every_object_is_found_once_and_whole(size):
    boxes, own = scattered(size, 0), predictor()
    assert listed(own(with_white(size, *boxes)).boxes) == listed(boxes)
    assert own.passes.tiled["tiles"] > 8
    assert len(predictor(tile="off")(with_white(size, *boxes)).boxes) == 0


@pytest.mark.parametrize("box", [(100, 100, 400, 130), (150, 120, 330, 310), (0, 0, 600, 400)])
def test_the_pieces_of_an_object_larger_than_a_tile_are_joined(box):
    wide = replace(predictor(), scale=Scale(600, 96, large_px=12))
    assert listed(wide(with_white((1200, 800), box)).boxes) == [box]


def test_a_large_photo_of_a_large_object_is_found_whole_with_no_tile():
    own = predictor(scale=replace(LEARNED, object_px=40, large_px=80, objects=1))
    found = own(with_white((3840, 2880), (800, 400, 2800, 2400)))
    assert (listed(found.boxes), own.passes.tiled) == ([(800, 400, 2800, 2400)], {})


def test_parts_of_a_large_object_do_not_replace_it():
    """Close up, the squares of a chessboard pass for objects."""
    own = predictor(scale=replace(LEARNED, object_px=40, large_px=80, objects=1))
    corners = np.mgrid[100:300:24, 80:280:24].reshape(2, -1).T
    image = with_white((480, 384), *np.hstack([corners, corners + 22]))
    assert len(own(image).boxes) == 1 and not +own.passes.tiled
    assert len(replace(own, tile=192)(image).boxes) >= len(corners)


def test_a_large_object_among_small_ones_is_found_whole_too():
    boxes = [(200, 200, 800, 700), *scattered((160, 900), 1)]
    found = predictor(scale=replace(LEARNED, objects=20))(with_white((1920, 960), *boxes))
    assert listed(found.boxes) == listed(boxes)


def test_the_largest_objects_shrunk_to_the_usual_size_do_not_hide_the_rest():
    boxes = [(800, 400, 960, 560), (1400, 600, 1560, 760), *scattered((160, 900), 1)]
    varied = predictor(scale=replace(LEARNED, large_px=90, objects=2))
    assert listed(varied(with_white((1920, 960), *boxes)).boxes) == listed(boxes)


def test_an_old_checkpoint_is_tiled_only_on_request():
    boxes = scattered((960, 480), 2)
    image = with_white((960, 480), *boxes)
    assert len(predictor(scale=None)(image).boxes) == 0
    assert listed(predictor(scale=None, tile=192)(image).boxes) == listed(boxes)
    assert listed(predictor(scale=None).at_size(480)(image).boxes) == listed(boxes)


def test_tiles_cover_the_image_and_overlap_enough():
    for size in np.random.default_rng(0).integers(1, 3000, (50, 2)):
        grid, covered = Grid.over(size, 320, 60, 96), np.zeros(size[::-1], bool)
        for x0, y0, x1, y1 in grid.rects:
            covered[y0 : y1 - 60 * (y1 < size[1]), x0 : x1 - 60 * (x1 < size[0])] = True
        assert covered.all() and (grid.rects[:, 2:] - grid.rects[:, :2]).max() <= 320


@pytest.mark.parametrize("mode", ["RGB", "L", "P", "RGBA"])
def test_a_pil_image_is_read_as_its_file_is(tmp_path, mode):
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(with_white((96, 64), (8, 8, 40, 24))).convert(mode).save(
        path := tmp_path / "a.png", exif=exif
    )
    (found,) = blob_predictor().predict(Image.open(path))
    assert listed(found.boxes) == listed(blob_predictor()(path).boxes) == [(40, 8, 56, 40)]
