import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detaug.augment.errors import InputError
from detaug.detection.evaluation.matching import match
from detaug.detection.evaluation.scoring import Scores, best_threshold, detection_limit, score
from detaug.detection.evaluation.voc import class_aps
from tests.detection.evaluation.scenes import make_detections, make_split, perfect, random_scene

A, B, FAR = (10, 10, 50, 50), (100, 100, 300, 300), (400, 400, 440, 440)
INSIDE_B = (120, 120, 160, 160)


@pytest.fixture(params=["coco", "official", "voc07", "voc12"])
def scorer(request):
    options = {"official": True} if request.param == "official" else {"metric": request.param}
    return lambda split, detections: score(split, detections, **options)


def plain_pycocotools(split, detections):
    """Score as pycocotools' own demo does, from the source's ids."""

    def row(image, label, box):
        left, top, right, bottom = box.tolist()
        return {
            "image_id": int(split.image_ids[image]),
            "category_id": split.category_ids[label],
            "bbox": [left, top, right - left, bottom - top],
        }

    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": image} for image in split.image_ids.tolist()],
        "categories": [{"id": category} for category in split.category_ids],
        "annotations": [
            row(image, split.labels[n], split.boxes[n])
            | {"id": n + 1, "area": split.objects.areas[n], "iscrowd": int(split.objects.crowd[n])}
            for n, image in enumerate(split.owners)
        ],
    }
    truth.createIndex()
    results = [
        row(image, detections.labels[n], detections.boxes[n]) | {"score": detections.scores[n]}
        for n, image in enumerate(detections.images)
    ]
    evaluator = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return evaluator.stats


def plain_voc(split, detections, label, eleven_points):
    """The development kit's procedure, one detection at a time."""

    def iou(a, b):
        shared = np.prod((np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0))
        return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)

    rows = np.flatnonzero(detections.labels == label)
    rows = sorted(
        rows, key=lambda n: (-detections.scores[n], split.image_ids[detections.images[n]])
    )
    taken, outcomes = set(), []
    for n in rows:
        objects = np.flatnonzero((split.owners == detections.images[n]) & (split.labels == label))
        overlaps = [iou(detections.boxes[n], split.boxes[m]) for m in objects]
        if max(overlaps, default=0) < 0.5:
            outcomes.append(False)
        elif not split.objects.difficult[best := objects[np.argmax(overlaps)]]:
            outcomes.append(best not in taken)
            taken.add(best)
    recall = np.cumsum(outcomes) / np.sum((split.labels == label) & ~split.objects.difficult)
    precision = np.cumsum(outcomes) / np.arange(1, len(outcomes) + 1)
    if eleven_points:
        return np.mean([precision[recall >= point / 10].max(initial=0) for point in range(11)])
    return sum(step * precision[n:].max() for n, step in enumerate(np.diff(recall, prepend=0)))


@pytest.mark.parametrize("official", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_coco_figures_equal_plain_pycocotools(seed, official):
    scene = random_scene(seed, "crowd")
    figures = list(score(*scene, official=official).coco.values())
    assert figures == pytest.approx(plain_pycocotools(*scene), abs=1e-9)
    assert 0.02 < figures[0] < 0.9


@pytest.mark.parametrize("limit", [1, 2, 300])
def test_both_coco_evaluators_agree_on_difficult_objects_at_any_limit(limit):
    scene = random_scene(0, "difficult")
    fast, official = (score(*scene, "coco", limit, flag) for flag in (False, True))
    assert fast.coco == pytest.approx(official.coco, abs=1e-9)
    assert fast.per_class == pytest.approx(official.per_class, abs=1e-9)
    assert fast.map > 0
    assert fast.max_detections == limit


@pytest.mark.parametrize("metric", ["voc07", "voc12"])
@pytest.mark.parametrize("seed", range(3))
def test_voc_equals_the_development_kits_procedure(seed, metric):
    scene = random_scene(seed, "difficult")
    expected = [plain_voc(*scene, label, metric == "voc07") for label in range(3)]
    scores = score(*scene, metric)
    assert list(scores.per_class.values()) == pytest.approx(expected)
    assert scores.map == scores.map50 == pytest.approx(np.mean(expected))


def test_voc_reproduces_padillas_worked_example(real_data):
    def read(folder):
        for file in sorted((real_data / "eval_voc" / "padilla" / folder).glob("*.txt")):
            yield [
                list(map(float, line.split()[1:])) for line in file.read_text().strip().splitlines()
            ]

    def edges(left, top, width, height):  # the example counts both end pixels
        return left, top, left + width + 1, top + height + 1

    split = make_split([[(0, edges(*row)) for row in image] for image in read("groundtruths")])
    rows = [
        (n, 0, edges(*row[1:]), row[0])
        for n, image in enumerate(read("detections"))
        for row in image
    ]
    matches = match(split, make_detections(rows))
    assert class_aps(matches, "voc12", 0.3)[0] == pytest.approx(0.245687, abs=1e-6)
    assert class_aps(matches, "voc07", 0.3)[0] == pytest.approx(0.268398, abs=1e-6)


def test_the_two_voc_protocols_differ_and_are_named():
    scene = make_split([[(0, A), (0, B)]]), make_detections([(0, 0, A, 0.9)])
    by_points, by_area = score(*scene, "voc07"), score(*scene, "voc12")
    assert (by_points.protocol, by_points.map) == ("voc07", pytest.approx(6 / 11))
    assert (by_area.protocol, by_area.map) == ("voc12", 0.5)


@pytest.mark.parametrize("ids", [[0, 1], [5, 5], [2**40, 3], ["b.jpg", "a.jpg"]])
def test_ground_truth_as_detections_scores_one_whatever_the_ids(scorer, ids):
    split = make_split([[(0, A), (1, B)], [(0, B)]], image_ids=ids, category_ids=(0, 90))
    assert scorer(split, perfect(split)).map == pytest.approx(1)


def test_a_class_without_objects_keeps_its_row_and_stays_out_of_the_mean(scorer):
    split = make_split([[(0, A), (2, B), (1, FAR, "difficult")]], ("cat", "dog", "eel"))
    scores = scorer(split, make_detections([(0, 2, B, 0.5), (0, 1, A, 0.9)]))
    assert scores.per_class == {"cat": 0, "dog": None, "eel": pytest.approx(1)}
    assert scores.map == pytest.approx(0.5)


def test_no_detections_score_zero(scorer):
    assert scorer(make_split([[(0, A)], []]), make_detections([])).map == 0


def test_detections_that_are_not_numbers_are_left_out(scorer):
    rows = [(0, 0, (np.nan, 0, 9, 9), 0.9), (0, 0, FAR, np.nan), (0, 0, A, 0.5)]
    assert scorer(make_split([[(0, A)]]), make_detections(rows)).map == pytest.approx(1)


def test_a_detection_in_an_image_without_objects_is_a_false_alarm(scorer):
    detections = make_detections([(1, 0, A, 0.9), (0, 0, A, 0.5)])
    assert scorer(make_split([[(0, A)], []]), detections).map == pytest.approx(0.5)


@pytest.mark.parametrize("objects", [[], [(0, A, "crowd"), (0, B, "difficult")]])
def test_a_split_with_nothing_to_find_is_refused(scorer, objects):
    with pytest.raises(InputError, match="'val' has no objects"):
        scorer(make_split([objects]), make_detections([(0, 0, A, 0.5)]))


@pytest.mark.parametrize(
    ("flag", "extra", "expected"),
    [
        ("difficult", [], 1),
        ("difficult", [(0, 0, B, 0.9)], 1),
        ("difficult", [(0, 0, INSIDE_B, 0.9)], 0.5),  # it is one object, not a region
        ("crowd", [], 1),
        ("crowd", [(0, 0, INSIDE_B, 0.9), (0, 0, INSIDE_B, 0.8)], 1),
        ("crowd", [(0, 0, FAR, 0.9)], 0.5),
    ],
)
def test_ignored_objects_are_neither_misses_nor_false_alarms(scorer, flag, extra, expected):
    split = make_split([[(0, B, flag), (0, A)]])
    assert scorer(split, make_detections([(0, 0, A, 0.5), *extra])).map == pytest.approx(expected)


def test_a_crowd_excuses_only_its_own_class_and_hides_no_object(scorer):
    split = make_split([[(0, B, "crowd"), (0, INSIDE_B), (1, A)]])
    rows = [(0, 0, INSIDE_B, 0.9), (0, 1, INSIDE_B, 0.9), (0, 1, A, 0.5)]
    assert scorer(split, make_detections(rows)).per_class == pytest.approx({"cat": 1, "dog": 0.5})


def test_the_limit_rises_to_fit_the_most_crowded_image():
    split = make_split([[(0, (4 * n, 0, 4 * n + 3, 3)) for n in range(150)], [(0, A)]])
    assert detection_limit(split.subset(np.array([1]))) == 100
    scores = score(split, perfect(split))
    assert (scores.max_detections, scores.map) == (150, pytest.approx(1))
    assert score(split, perfect(split), max_detections=100).map < 0.7


def test_ap_by_size_and_by_iou(scorer):
    split = make_split([[(0, (0, 0, 20, 20)), (0, B)]])
    scores = scorer(split, make_detections([(0, 0, (100, 100, 300, 244), 0.9)]))  # IoU 0.72
    assert (scores.by_size["small"], scores.by_size["medium"]) == (0, None)
    assert scores.by_size["large"] == pytest.approx(0.5 if scores.protocol == "coco" else 1)
    assert scores.by_iou["0.70"] == scores.map50 == scores.per_class50["cat"] > 0
    assert scores.by_iou["0.75"] == 0


def test_scores_survive_json(scorer):
    split = make_split([[(0, A)]])
    scores = scorer(split, perfect(split))
    text = json.dumps(scores.to_json() | {"history": []}, allow_nan=False)
    assert Scores.from_json(json.loads(text)) == scores


def test_best_threshold_beats_every_other():
    split, detections = random_scene(1, "difficult")
    matches = match(split, detections)
    hits, false_alarms = matches.judge()

    def f1(threshold):
        kept = matches.detections.scores >= threshold
        recall = hits[kept].sum() / (~split.ignored).sum()
        precision = hits[kept].sum() / (hits | false_alarms)[kept].sum()
        return 2 * precision * recall / (precision + recall)

    assert best_threshold(split, detections) == max(set(detections.scores), key=f1)


def test_best_threshold_stops_before_the_false_alarms():
    rows = [(0, 0, A, 0.9), (0, 0, B, 0.4), (0, 0, FAR, 0.3), (0, 0, A, 0.2)]
    assert best_threshold(make_split([[(0, A), (0, B)]]), make_detections(rows)) == 0.4
