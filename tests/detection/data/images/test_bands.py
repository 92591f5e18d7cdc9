"""Deep and multi-band files are read as the same pictures in 8 bits."""

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from detaug.augment.errors import InputError
from detaug.detection.data.images.bands import Decoding, common_range, extent
from detaug.detection.data.images.decode import probe, read_image
from detaug.detection.data.training_data import TrainingData
from detaug.detection.settings import DataSettings
from tests.detection.data.builders import labelled, scene

PICTURE = scene(0)
PICTURE[:4, :4], PICTURE[-4:, :4] = 0, 255
NEAR_INFRARED = scene(1)[..., 0]
DEPTHS = {
    "12-bit": lambda pixels: (pixels * (4095 / 255)).round().astype(np.uint16),
    "thermal": lambda pixels: pixels.astype(np.uint16) + 7400,
    "signed": lambda pixels: pixels.astype(np.int16) * 8 - 1024,
    "32-bit": lambda pixels: pixels.astype(np.int32) * 1000 + 70_000,
    "float": lambda pixels: pixels.astype(np.float32) / 255,
    "kelvin": lambda pixels: 280 + pixels / 10,
}


def read(path, **choices):
    header = probe(path, Decoding(**choices))
    pixel_range = header.extent and common_range([header.extent])
    return read_image(path, None, Decoding(pixel_range=pixel_range, **choices)).astype(int)


@pytest.mark.parametrize("deepen", DEPTHS.values(), ids=DEPTHS)
@pytest.mark.parametrize("options", [{}, {"compression": "lzw", "tile": (32, 32)}])
def test_a_deep_tiff_is_the_same_picture(tmp_path, deepen, options):
    tifffile.imwrite(tmp_path / "a.tif", deepen(PICTURE), photometric="rgb", **options)
    tifffile.imwrite(tmp_path / "grey.tif", deepen(PICTURE[..., 0]), **options)
    assert np.array_equal(read(tmp_path / "a.tif"), PICTURE)
    assert np.array_equal(read(tmp_path / "grey.tif"), PICTURE[..., [0, 0, 0]])


@pytest.mark.parametrize("suffix", [".png", ".pnm"])
@pytest.mark.parametrize("channels", [[0], [0, 1, 2]])
def test_the_low_bits_of_other_formats_are_kept(tmp_path, suffix, channels):
    cv2.imwrite(str(tmp_path / f"a{suffix}"), DEPTHS["thermal"](PICTURE[..., channels[::-1]]))
    assert np.array_equal(
        read(tmp_path / f"a{suffix}"), PICTURE[..., channels * (3 // len(channels))]
    )


@pytest.mark.parametrize("spoil", [-9999, np.nan, np.inf, 0])
def test_no_data_and_dead_pixels_do_not_flatten_the_rest(spoil):
    values = 7400 + PICTURE[..., :1].astype(np.float32)
    values[:, 100:], values[50, 50], values[60, 60] = spoil, 65535, 12
    assert extent(values) == pytest.approx((7400, 7655), abs=1)


def test_one_odd_image_does_not_set_the_range():
    assert common_range([(7400, 7600)] * 40 + [(7400, 60_000), (0, 0)]) == (7400, 7600)


@pytest.mark.parametrize("layout", ["alpha", "png", "extra", "planes", "pages"])
def test_a_fourth_band_is_never_composited_and_can_be_chosen(tmp_path, layout):
    bands, path = np.dstack([PICTURE, NEAR_INFRARED]), tmp_path / "a.tif"
    if layout in ("alpha", "png"):
        Image.fromarray(bands).save(path, "PNG" if layout == "png" else "TIFF")
    elif layout == "pages":
        first, *others = (Image.fromarray(bands[..., band]) for band in range(4))
        first.save(path, save_all=True, append_images=others)
    else:
        stored = bands if layout == "extra" else np.moveaxis(bands, 2, 0)
        config = "contig" if layout == "extra" else "separate"
        tifffile.imwrite(path, stored, photometric="minisblack", planarconfig=config)
    assert probe(path).bands == 4
    assert np.array_equal(read(path), PICTURE)
    assert np.array_equal(read(path, bands=(4, 1, 2)), bands[..., [3, 0, 1]])
    with pytest.raises(InputError, match="names band 5, and it has 4"):
        read(path, bands=(5,))


def test_true_transparency_in_a_tiff_is_white(tmp_path):
    alpha = np.full_like(NEAR_INFRARED, 255)
    alpha[:, 100:] = 0
    Image.fromarray(np.dstack([PICTURE, alpha])).save(tmp_path / "a.tif")
    assert np.array_equal(read(tmp_path / "a.tif"), np.where(alpha[..., None], PICTURE, 255))
    assert probe(tmp_path / "a.tif").bands == 3


def test_a_deep_tiff_is_turned_upright_and_white_may_be_zero(tmp_path):
    deep = DEPTHS["thermal"](PICTURE[..., 0])
    tifffile.imwrite(
        tmp_path / "a.tif", deep, photometric="miniswhite", extratags=[(274, "H", 1, 6)]
    )
    assert np.array_equal(read(tmp_path / "a.tif")[..., 0], 255 - np.rot90(PICTURE[..., 0], -1))


def test_the_range_comes_from_the_training_images_alone(tmp_path):
    for name, offset in {"train/a": 0, "train/b": 50, "val/c": 100}.items():
        grey = scene(offset)[..., 0] // 2
        grey[:4, :4], grey[-4:, :4] = 0, 150
        labelled(tmp_path / f"{name}.png", grey.astype(np.uint16) + 7400 + offset)
    data = TrainingData.open(DataSettings(path=tmp_path))
    assert data.train.decoding.pixel_range == data.val.decoding.pixel_range == (7400, 7600)
    assert data.val.image(0)[0, 0].tolist() == [128] * 3
    chosen = TrainingData.open(DataSettings(path=tmp_path, pixel_range=(7500, 8000)))
    assert chosen.val.image(0)[0, 0].tolist() == [0] * 3
