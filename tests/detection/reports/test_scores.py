from dataclasses import replace
from pathlib import Path

import numpy as np

from detaug.detection.evaluation.scores import Scores
from detaug.detection.experiments.evaluate import Evaluation
from detaug.detection.reports.evaluation import evaluation_tables
from detaug.detection.reports.scores import score_tables
from tests.detection.evaluation.scenes import make_split

COCO = Scores("coco", 0.5, 0.7, {"cat": 0.5, "dog": None}, max_detections=150)


def test_rows_are_keyed_by_class_and_the_limit_is_printed():
    other = replace(COCO, per_class={"eel": 0.1, "cat": 0.25})
    per_class, figures = score_tables({"a": COCO, "b": other})
    assert per_class.rows == [
        ["cat", "50.0", "25.0"],
        ["dog", "n/a", "n/a"],
        ["eel", "n/a", "10.0"],
    ]
    assert "up to 150 detections" in figures.note


def names(table):
    return [name.removeprefix("AP of ") for name in table.header[1:]]


def test_protocols_never_share_a_table():
    tables = score_tables({"a": COCO, "b": replace(COCO, protocol="voc12"), "c": COCO})
    named = [(names(table), "COCO" in table.title, "VOC12" in table.title) for table in tables]
    assert named == 2 * [(["a", "c"], True, False)] + 2 * [(["b"], False, True)]


def test_scores_from_different_images_never_share_a_table():
    whole = make_split([[], []])
    splits = {"a": whole, "b": whole.subset(np.array([0])), "c": whole}
    tables = evaluation_tables([Evaluation(n, Path(), s, None, COCO) for n, s in splits.items()])
    assert [names(table) for table in tables] == 2 * [["a", "c"]] + 2 * [["b"]]
