from dataclasses import replace

import numpy as np
import pytest

from detaug.detection.evaluation.jackknife import scores_left_out
from detaug.detection.evaluation.scoring import score
from tests.detection.evaluation.scenes import make_split, perfect, random_scene

GROUPS = np.arange(25) % 7


def scored_again(split, found, metric, **options):
    """Score each remainder from the beginning."""
    for group in range(GROUPS.max() + 1):
        kept = np.flatnonzero(group != GROUPS)
        own = found[np.isin(found.images, kept)]
        own = own.replace(images=np.searchsorted(kept, own.images))
        yield score(split.subset(kept), own, metric, **options)


@pytest.mark.parametrize("metric", ["voc07", "voc12"])
@pytest.mark.parametrize(("flag", "inclusive"), [("crowd", False), ("difficult", True)])
def test_every_figure_equals_scoring_the_remaining_images(metric, flag, inclusive):
    split, found = random_scene(0, flag)
    split = replace(split, inclusive=inclusive)
    left_out = scores_left_out(split, found, metric, GROUPS)
    again = list(scored_again(split, found, metric))
    assert left_out.pop("map")[""] == pytest.approx([scores.map for scores in again])
    for breakdown, figures in left_out.items():
        for key, values in figures.items():
            assert values == pytest.approx([getattr(scores, breakdown)[key] for scores in again])


def test_cocos_scores_move_as_pycocotools_says_even_among_overlapping_objects():
    split, found = random_scene(1, "crowd")
    ours = scores_left_out(split, found, "coco", GROUPS)["map"][""]
    theirs = np.array([scores.map for scores in scored_again(split, found, "coco", official=True)])
    assert ours.std() == pytest.approx(theirs.std(), rel=0.15)
    assert np.corrcoef(ours, theirs)[0, 1] > 0.95


def test_cocos_scores_equal_pycocotools_with_one_object_an_image():
    split, found = random_scene(2, "")
    firsts = split.offsets[:-1].clip(max=len(split.boxes) - 1)
    split = make_split([[(split.labels[row], split.boxes[row])] for row in firsts], split.classes)
    ours = scores_left_out(split, found, "coco", GROUPS)["map"][""]
    theirs = [scores.map for scores in scored_again(split, found, "coco", official=True)]
    assert ours == pytest.approx(theirs, abs=1e-3)


def test_a_class_in_one_group_has_no_score_without_it():
    split = make_split([[(0, (0, 0, 9, 9))], [(0, (0, 0, 9, 9)), (1, (20, 20, 40, 40))]])
    left_out = scores_left_out(split, perfect(split), "coco", np.arange(2))
    assert left_out["per_class"]["dog"] == pytest.approx([1, np.nan], nan_ok=True)
    assert left_out["map"][""] == pytest.approx([1, 1])
