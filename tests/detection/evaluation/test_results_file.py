import json

import numpy as np
import pytest

from detaug.augment.errors import InputError
from detaug.detection.evaluation.results_file import read_results, results_json
from tests.detection.evaluation.scenes import make_detections, make_split

ROW = {"image_id": 42, "category_id": 13, "bbox": [10, 20, 30.5, 40], "score": 0.5}


def read(tmp_path, content, image_ids=(7, 42)):
    path = tmp_path / "results.json"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return read_results(path, make_split([[], []], image_ids=image_ids, category_ids=(11, 13)))


@pytest.mark.parametrize(
    "content",
    [
        [ROW],
        {"images": [], "annotations": [ROW | {"id": 0, "area": 3}]},
        b"\xef\xbb\xbf" + json.dumps([ROW], indent=1).replace("\n", "\r\n").encode(),
        [
            {
                "image_id": "42",
                "category_id": "13",
                "bbox": ["10", "20", "30.5", "40"],
                "score": "0.5",
            }
        ],
        [ROW | {"image_id": 42.0, "category_id": 13.0}],
    ],
)
@pytest.mark.parametrize("image_ids", [(7, 42), ("000007", "000042"), ("042", "42")])
def test_results_are_read_as_people_save_them(tmp_path, content, image_ids):
    found = read(tmp_path, content, image_ids)
    assert (found.images.tolist(), found.labels.tolist()) == ([1], [1])
    assert (found.boxes.tolist(), found.scores.tolist()) == ([[10, 20, 40.5, 60]], [0.5])


def test_extra_classes_are_left_out_but_shifted_ids_are_refused(tmp_path):
    box, path = (10, 20, 40.5, 60), tmp_path / "results.json"
    split = make_split([[(0, box)], [(1, box)]], category_ids=(1, 2))

    def write(*pairs):
        path.write_text(json.dumps([ROW | {"image_id": i, "category_id": c} for i, c in pairs]))
        return path

    assert read_results(write((0, 1), (1, 2), (1, 3)), split).labels.tolist() == [0, 1]
    with pytest.raises(InputError, match="category_id 3 is not in"):
        read_results(write((0, 2), (1, 3)), split)


def test_an_empty_list_is_no_detections(tmp_path):
    assert read(tmp_path, []).boxes.shape == (0, 4)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([ROW | {"image_id": 9}], "image_id 9 is not in split 'val', whose ids begin 7, 42"),
        ([ROW | {"category_id": 1}], "category_id 1 is not in split 'val', whose ids begin 11, 13"),
        ([ROW, ROW | {"bbox": [1, 2, 3]}], r"length 4.*\[1\].bbox"),
        ([ROW | {"bbox": [9, 9, -3, 4]}], ">= 0"),
        ([ROW | {"bbox": [0.1, 0.2, 0.5, 0.5]}], "fractions"),
        ([ROW, ROW | {"score": "nan"}], r"\[1\]` is not a number"),
        ([{"image_id": 42, "category_id": 13, "bbox": [1, 2, 3, 4]}], "missing .*`score`"),
        ({"map": 0.3}, "A results file is a list"),
        (b"", "not valid JSON"),
        (b'[{"extra": ' + b"[" * 100_000, "not valid JSON"),
    ],
    ids=range(10),
)
def test_bad_results_are_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize("image_ids", [(7, 2**40), ("a", "é")])
def test_written_results_use_the_sources_ids(image_ids):
    split = make_split([[], []], image_ids=image_ids, category_ids=(11, 13))
    found = make_detections([(1, 1, (10, 20, 40.5, 60), 0.5), (0, 0, (0, 0, 9, 9), np.nan)])
    assert json.loads(results_json(split, found)) == [ROW | {"image_id": image_ids[1]}]
