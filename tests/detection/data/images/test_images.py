import time
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from detaug.augment.errors import InputError
from detaug.detection.data.images import decode as images
from detaug.detection.data.images.bands import Decoding
from detaug.detection.data.images.decode import find_images, image_size, probe, read_image
from tests.detection.data.builders import exif, picture, text

COLOURS = np.array([[[200, 30, 30], [30, 200, 30]], [[30, 30, 200], [220, 220, 40]]], np.uint8)
PIXELS = COLOURS.repeat(32, axis=0).repeat(48, axis=1)  # 96 wide, 64 high
GREY = PIXELS[..., 0]


def difference(one, other):
    assert (one.shape, one.dtype) == (other.shape, np.uint8)
    return np.abs(one.astype(int) - other).mean()


@pytest.mark.parametrize(
    ("mode", "format_"),
    [
        *[("RGB", format_) for format_ in ("JPEG", "PNG", "BMP", "TIFF", "WEBP")],
        *[("P", "PNG"), ("P", "GIF"), ("RGBA", "PNG"), ("CMYK", "JPEG"), ("CMYK", "TIFF")],
    ],
)
def test_colour_images_are_read_by_content(mode, format_, tmp_path):
    image = Image.fromarray(PIXELS)
    (image.quantize() if mode == "P" else image.convert(mode)).save(tmp_path / "a.jpg", format_)
    pixels = read_image(tmp_path / "a.jpg")
    assert difference(pixels, PIXELS) < 4
    assert pixels.flags.writeable and pixels.flags.c_contiguous


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
@pytest.mark.parametrize("colour", [False, True])
def test_grey_and_16_bit(suffix, scale, colour, tmp_path):
    path = tmp_path / f"a{suffix}"
    cv2.imwrite(str(path), (PIXELS[..., ::-1] if colour else GREY) * scale)
    assert (
        difference(
            read_image(path, None, Decoding(pixel_range=(0, 65535))),
            PIXELS if colour else np.dstack([GREY] * 3),
        )
        == 0
    )


def test_transparent_pixels_are_white(tmp_path):
    Image.fromarray(np.dstack([PIXELS, np.zeros_like(GREY)])).save(tmp_path / "a.png")
    assert (read_image(tmp_path / "a.png") == 255).all()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
def test_orientation_matches_pillow(orientation, suffix, tmp_path):
    path, reference = tmp_path / f"a{suffix}", tmp_path / "reference.png"
    for file in (path, reference):
        Image.fromarray(PIXELS).save(file, **exif(orientation))
    with Image.open(reference) as image:
        upright = ImageOps.exif_transpose(image)
    assert image_size(path) == probe(path).size == upright.size
    assert difference(read_image(path), np.asarray(upright)) < 4
    assert difference(read_image(path, 48), np.asarray(upright.reduce(2))) < 6


@pytest.mark.parametrize("block", [b"Exif\0\0garbage", exif(0)["exif"], exif(9)["exif"]])
def test_damaged_orientation_is_upright(block, tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg", exif=block)
    assert difference(read_image(tmp_path / "a.jpg"), PIXELS) < 4


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize(("side", "shape"), [(70, (47, 70)), (200, (134, 200)), (999, (401, 600))])
def test_shrinking_is_antialiased_and_never_enlarges(suffix, side, shape, tmp_path):
    stripes = np.tile(np.array([0, 255], np.uint8), (401, 300))
    Image.fromarray(stripes).save(tmp_path / f"a{suffix}")
    pixels = read_image(tmp_path / f"a{suffix}", side)
    assert pixels.shape == (*shape, 3)
    assert pixels.std() > 100 if side > 600 else pixels.std() < 45


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp"])
def test_slightly_truncated_is_read_and_half_a_file_is_not(suffix, tmp_path, capfd):
    path = tmp_path / f"a{suffix}"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (320, 64, 3), np.uint8)).save(path)
    whole, content = read_image(path), path.read_bytes()
    assert not probe(path).truncated
    path.write_bytes(content[: len(content) * 98 // 100])
    assert probe(path).truncated
    assert difference(read_image(path)[32:-32], whole[32:-32]) == 0
    path.write_bytes(content[: len(content) // 2])
    for read in (probe, read_image):
        with pytest.raises(InputError, match="cut short"):
            read(path)
    assert not capfd.readouterr().err


def test_what_is_no_image_is_named(tmp_path):
    causes = {
        text(tmp_path / "page.jpg", "<html>"): "not an image",
        text(tmp_path / "empty.jpg", ""): "not an image",
        tmp_path / "gone.jpg": "the image is missing",
        text(tmp_path / "cut.tif", "II*\0junk"): "the image cannot be read",
    }
    for path, cause in causes.items():
        with pytest.raises(InputError, match=f"{path.name}: {cause}"):
            read_image(path)


def test_too_many_pixels_is_refused_from_the_header(tmp_path):
    path = text(tmp_path / "a.pgm", f"P5 20000 {images.MAX_PIXELS // 20000 + 1} 255 ")
    with pytest.raises(InputError, match="limit of 250,000,000 pixels"):
        read_image(path)


def test_find_images(tmp_path):
    wanted = [picture(tmp_path / "a.JPG"), picture(tmp_path / "deep/b.png")]
    text(tmp_path / "._a.JPG", "")
    text(tmp_path / "notes/c.txt", "")
    assert find_images([tmp_path, wanted[0]]) == wanted
    with pytest.raises(InputError, match="no images"):
        find_images([tmp_path / "notes"])


def test_threads_decode_no_more_pixels_at_once_than_the_budget(tmp_path, monkeypatch):
    path, inside, most = picture(tmp_path / "a.png"), [], []
    decode = images._decode

    def watched(*given):
        inside.append(1)
        time.sleep(0.01)
        most.append(len(inside))
        inside.pop()
        return decode(*given)

    monkeypatch.setattr(images, "_decode", watched)
    monkeypatch.setattr(images, "PIXELS_AT_ONCE", 20_000)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(read_image, [path] * 16))
    assert max(most) == 2
