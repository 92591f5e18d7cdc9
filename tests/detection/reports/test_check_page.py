import base64
import io
import re
import shutil

import numpy as np
from PIL import Image

from tests.detection.data.builders import CAT, coco, picture


def pictures(html):
    found = re.findall(r'src="data:image/jpeg;base64,([^"]*)', html)
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(one))), float) for one in found]


def test_the_page_shows_each_finding_and_a_leak_side_by_side(detaug, tmp_path):
    data, odd = tmp_path / "zoo", ("<script>", (60, 10, 300, 40))
    for name in "abc":
        picture(data / "train" / f"{name}.jpg")
    coco(
        data / "train/a.json", {"a.jpg": [CAT], "b.jpg": [odd], "c.jpg": []}, {"cat": 1, odd[0]: 2}
    )
    coco(data / "val/a.json", {"z.jpg": [CAT]}, {"cat": 1})
    shutil.copy(data / "train/a.jpg", data / "val/z.jpg")
    assert detaug("check", data, "--out", tmp_path / "page.html").code == 0
    page = (tmp_path / "page.html").read_text()
    assert "What is in zoo?" in page and "<script>" not in page and str(tmp_path) not in page
    parts = dict(re.findall(r"(?s)<h3>warning: ([\w-]+)(.*?)<details", page))
    assert np.array_equal(*pictures(parts["leak"])) and "train/a.jpg" in parts["leak"]
    (outside,) = pictures(parts["box-outside"])
    assert outside[15:35, 55].mean(0) @ (1, -1, 0) > 50  # the red mark around it
    assert page.count("image/svg") == 2 and len(pictures(page.partition("Sample images")[2])) == 4


def test_data_that_cannot_be_used_still_gets_its_page(detaug, tmp_path):
    coco(tmp_path / "data/a.json", {"gone.jpg": [CAT]})
    assert detaug("check", tmp_path / "data", "--out", tmp_path / "out").code == 2
    assert "no-images" in (tmp_path / "out/report.html").read_text()
