import math

import numpy as np
import pytest

from detaug.augment import Pool, load, policy_document
from detaug.augment.sample import Sample
from detaug.augment.search_space import STRENGTHS, TABLE, VARIANTS, policy_at, switches

IMAGE = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
SAMPLE = Sample(IMAGE, np.array([[10, 8, 40, 30]], np.float32), np.array([0]))
OTHER = Sample(IMAGE[::-1].copy(), SAMPLE.boxes / 3, SAMPLE.labels, masks=[[[3, 3, 13, 3, 8, 10]]])
OTHERS = Pool(lambda _: OTHER, [OTHER.labels])


def outputs(point, progress=0.0):
    pipeline = load(policy_at(point), size=64)
    return [
        pipeline.run(SAMPLE, np.random.default_rng(seed), others=OTHERS, progress=progress)
        for seed in range(12)
    ]


def same(ours, theirs):
    return all(
        np.array_equal(a.image, b.image) and np.array_equal(a.boxes, b.boxes)
        for a, b in zip(ours, theirs, strict=True)
    )


def test_the_table_is_the_papers_space():
    assert math.prod(map(len, TABLE.values())) == (22 * 6 * 6) ** 10


def test_the_table_can_express_v0():
    published = policy_document("v0")["sub_policies"]
    point = {
        f"{row}.{place}.{kind}": step[kind]
        for row, steps in enumerate(published, 1)
        for place, step in enumerate(steps, 1)
        for kind in ("op", "probability", "magnitude")
    }
    assert all(point[name] in choices for name, choices in TABLE.items())
    assert policy_at(point)["sub_policies"] == published


def test_every_op_in_the_table_runs_at_both_ends_of_its_range():
    for op in TABLE["1.1.op"]:
        for magnitude in (0, 10):
            choice = {"op": op, "probability": 1.0, "magnitude": magnitude}
            point = {name: choice[name.rpartition(".")[2]] for name in TABLE}
            assert outputs(point)[0].image.shape == (64, 64, 3)


def test_no_decision_is_baseline():
    assert policy_at({}, "baseline") == policy_document("baseline") | {"description": ""}


@pytest.mark.parametrize("name", [name for name in switches() if ":" not in name])
def test_each_switch_changes_what_the_network_sees(name):
    others = {"rotate": True} if name in ("ellipse_boxes", "off_late") else {}
    others |= {VARIANTS[name][0]: True} if name in VARIANTS else {}
    assert not same(outputs(others | {name: True}, 0.95), outputs(others, 0.95))


def test_strength_scales_chances_and_the_zoom_but_not_flips():
    point = {"crop": True, "vertical_flip": True, "scale": True}
    weak, _, strong = (policy_at(point | {"strength": strength}) for strength in STRENGTHS)
    assert [step["probability"] for step in weak["steps"]] == [0.2, 0.5]
    assert [step["probability"] for step in strong["steps"]] == [0.6, 0.5]
    assert strong["scale"][0] < weak["scale"][0] < 0.8


def test_everything_at_once_is_a_valid_policy():
    assert outputs(dict.fromkeys(switches(), True) | {"strength": max(STRENGTHS)})
