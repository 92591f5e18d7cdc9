import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import yaml
from PIL import Image

from detaug.detection.drawing import draw_boxes, label_colour

SMALL, LARGE = "<b>점</b>", "sheet"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Ten 200 x 200 images, each with a small object at the left edge and a large one."""
    folder = tmp_path_factory.mktemp("preview")
    images, annotations = [], []
    for number in range(10):
        Image.new("RGB", (200, 200), (255, 25 * number, 255)).save(folder / f"{number}.png")
        images.append({"id": number, "file_name": f"{number}.png", "width": 200, "height": 200})
        for category, box in (1, [0, 90, 20, 20]), (2, [20, 40, 160, 120]):
            ids = {"id": len(annotations), "image_id": number, "category_id": category}
            annotations.append(ids | {"bbox": box})
    categories = [{"id": 1, "name": SMALL}, {"id": 2, "name": LARGE}]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "annotations.json").write_text(json.dumps(document))
    return folder


@pytest.fixture
def preview(detaug, data, tmp_path):
    def run(*arguments, step=None, out="page.html", **settings):
        policy = {"steps": [step] if step else [], "flip": 0, "scale": 1} | settings
        (tmp_path / "policy.yaml").write_text(yaml.safe_dump(policy))
        common = ["--augment", tmp_path / "policy.yaml", "--out", tmp_path / out, "--size", 64]
        return detaug("preview", "--data", data, "--audit-draws", 200, *common, *arguments)

    return run


def audited(result):
    report = json.loads(result.out)
    return {(row["class"], row["size"]): row for row in report["audit"]["rows"]}, report["warnings"]


def test_the_audit_gives_shares_by_class_and_size_and_blames_the_op(preview):
    shift = {"op": "translate_x", "distance_px": 256, "probability": 0.5}  # 80 of 200 px
    rows, warnings = audited(preview("--json", step=shift))
    small, large = rows[SMALL, "small"], rows[LARGE, "large"]
    assert small["dropped"] == large["cut"] == pytest.approx(0.5, abs=0.1)
    assert (small["cut"], large["dropped"], rows[None, None]["hidden"]) == (0, 0, 0)
    assert list(small["by"]["dropped"]) == ["translate_x"] and rows[None, None]["boxes"] == 400
    assert not warnings


@pytest.mark.parametrize(("min_visible", "fate"), [(0, "hidden"), (0.5, "dropped")])
def test_a_patch_that_wipes_out_a_class_is_warned_of(preview, min_visible, fate):
    step = {"op": "cutout_in_boxes", "half_side_px": 80, "divisor": 1}
    rows, (warning,) = audited(preview("--json", step=step, min_visible=min_visible))
    assert rows[SMALL, None]["by"][fate] == {"cutout_in_boxes": 200}
    assert SMALL in warning and "cutout_in_boxes" in warning


def test_the_audit_counts_pasted_boxes_and_what_they_hide(preview):
    step = {"op": "paste", "count": 1, "scale": 0.75, "max_cover": 1, "max_neighbour": 1}
    rows, _ = audited(preview("--json", step=step))
    assert rows[None, None]["added"] == 200
    assert rows[SMALL, None]["added"] == pytest.approx(100, abs=25)
    assert list(rows[LARGE, None]["by"]["hidden"]) == ["paste"]
    assert "Added" in preview(step=step).out and "Added" not in preview().out


def test_an_image_that_gives_way_to_a_rare_class_has_lost_no_box(preview):
    rows, warnings = audited(preview("--json", step={"op": "rare_classes", "probability": 0.8}))
    assert rows[None, None]["dropped"] == 0 and not warnings
    assert rows[None, None]["boxes"] + rows[None, None]["added"] == 400


def test_a_crop_that_rarely_fires_is_warned_of(preview):
    crop = {"op": "random_crop_image"}
    assert "fires in only" in preview(step=crop | {"min_area": 0.001, "max_area": 0.005}).err
    assert "fires in only" not in preview(step=crop | {"random_coef": 0.85}).err


def test_the_page_is_self_contained_and_names_stay_text(preview, tmp_path):
    result = preview("--rows", 2, "--draws", 3, step={"op": "rotate", "degrees": 12})
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert page.count("<img") == page.count('<img src="data:image/jpeg') == 2 * 4
    assert "rotate 12°" in page and "&lt;b&gt;점" in page and "<b>" not in page
    assert SMALL in result.out


def test_a_sweep_gives_each_value_a_column(preview, tmp_path):
    preview("--rows", 1, "--sweep", "brightness.factor=0,0.5,1", out="sweep.png")
    picture = np.array(Image.open(tmp_path / "sweep.png"))
    assert picture.shape[1] == 4 * 70 + 6
    assert picture[6 + 60, 6 + 32 :: 70, 0].tolist() == [255, 0, 127, 255]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--sweep", "rotate.degree=1,2"], "Did you mean 'degrees'"),
        (["--sweep", "rotate"], "as in rotate.degrees=0,15,30"),
        (["--out", "preview.pdf"], ".html or a .png"),
        (["--split", "absent"], "no split named"),
    ],
)
def test_a_mistake_is_named(preview, arguments, message):
    result = preview(*arguments)
    assert result.code == 2 and message in result.err


def test_an_image_of_the_data_set_is_never_replaced(preview, data):
    before = [path.read_bytes() for path in sorted(data.glob("*.png"))]
    assert {preview(out=data / f"{number}.png").code for number in range(10)} == {2}
    assert [path.read_bytes() for path in sorted(data.glob("*.png"))] == before


def test_preview_imports_no_torch(data, tmp_path):
    code = (
        "import sys; from detaug.cli.main import app; app(standalone_mode=False);"
        "sys.exit('torch' in sys.modules)"
    )
    options = ["--data", data, "--augment", "mosaic", "--out", tmp_path / "mosaic.png"]
    subprocess.run(
        [sys.executable, "-c", code, "preview", *options, "--audit-draws=9"],
        check=True,
        timeout=120,
    )
    assert (tmp_path / "mosaic.png").exists()


def test_boxes_are_drawn_on_a_copy_in_their_labels_colour():
    image = np.zeros((100, 100, 3), np.uint8)
    drawn = draw_boxes(image, [[10, 30, 60, 80], [70, 70, 70, 70]], ["a", "é\n점"], [1, -1], [1, 0])
    assert tuple(drawn[79, 10]) == tuple(drawn[50, 59]) == label_colour(1) != label_colour(0)
    assert not image.any() and not drawn[50, 30].any()


def test_boxes_follow_images_that_were_resized_after_labelling(detaug, shapes, tmp_path):
    resized = shutil.copytree(shapes, tmp_path / "resized")
    for path in resized.rglob("*.jpg"):
        Image.open(path).resize((24, 24)).save(path)
    result = detaug("preview", "--data", resized, "--out", tmp_path / "p.png", "--json")
    assert {row["size"] for row in json.loads(result.out)["audit"]["rows"]} == {"small", None}


def test_windows_are_shown_and_audited(detaug, shapes, tmp_path):
    def boxes(*words):
        given = "--data", shapes, "--augment", "none", "--audit-draws", 120, "--json"
        result = detaug("preview", *given, *words, "--out", tmp_path / "page.html")
        return json.loads(result.out)["audit"]["rows"][-1]["boxes"], result.err

    whole, _ = boxes()
    cut, said = boxes("data.window=64", "data.window_scale=1.5")
    assert "64 px windows" in said and 0.8 * 120 <= cut < 0.7 * whole
