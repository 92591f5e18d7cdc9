import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

from detaug.detection.data.index import IGNORED
from detaug.detection.models.anchors import lay_out
from detaug.detection.models.build import resolve
from detaug.detection.models.matching import Assignment, match_adaptively, match_by_iou, sample
from detaug.detection.settings import ModelSettings

SHAPES = tuple(((3.1 * s, 4.3 * s), (5.2 * s, 3.7 * s)) for s in (8, 16, 32))


def anchors_for(batch):
    features = [torch.zeros(1, 1, 128 // stride, 160 // stride) for stride in (8, 16, 32)]
    return lay_out(SHAPES, batch.images, features)


def plain_atss(anchors, boxes):
    """The published rule, one object at a time; -1 is background."""
    overlaps = box_iou(boxes, anchors.boxes)
    centres = (anchors.boxes[:, :2] + anchors.boxes[:, 2:]) / 2
    claims = torch.zeros_like(overlaps)
    for row, box in enumerate(boxes):
        near = []
        for level in torch.arange(len(centres)).split(anchors.counts):
            distance = (centres[level] - (box[:2] + box[2:]) / 2).norm(dim=1)
            near += level[distance.argsort()[: 9 * anchors.per_cell]].tolist()
        values = overlaps[row, near]
        for anchor, value in zip(near, values, strict=True):
            inside = (centres[anchor] > box[:2]).all() and (centres[anchor] < box[2:]).all()
            if (inside and value >= values.mean() + values.std()) or value == values.max():
                claims[row, anchor] = value
    return torch.where(claims.amax(0) > 0, claims.argmax(0), -1)


def test_adaptive_matching_equals_the_plain_rule(random_batch):
    batch = random_batch(40, 2)
    anchors = anchors_for(batch)
    matches = match_adaptively(anchors, batch)
    for image, count in enumerate((40, 2)):
        objects = torch.where(matches.positive[image], matches.objects[image], -1)
        assert objects.equal(plain_atss(anchors, batch.boxes[image, :count]))
    assert matches.negative.equal(~matches.positive)


@pytest.mark.parametrize(
    "match",
    [match_adaptively, lambda a, batch: match_by_iou(a.boxes, batch, 0.5, 0.4, rescue=True)],
)
def test_an_ignored_region_is_neither_object_nor_background(random_batch, match):
    batch = random_batch(1)
    batch.boxes[0, 0], batch.labels[0, 0] = torch.tensor([0, 0, 80, 128]), IGNORED
    anchors = anchors_for(batch)
    matches = match(anchors, batch)
    x0, y0, x1, y1 = anchors.boxes.T
    within = (x0 >= 0) & (y0 >= 0) & (x1 <= 80) & (y1 <= 128)
    assert within.any()
    assert not matches.positive.any()
    assert not matches.negative[0, within].any()
    assert matches.negative[0, x0 >= 80].all()


def test_sampling_is_uniform_within_its_quotas():
    kinds = (torch.arange(100) // 20).expand(3000, 100)  # 20 positive, 20 ignored, 60 negative
    rows, drawn = sample(Assignment(kinds, kinds == 0, kinds > 1), torch.arange(3000), 20, 5)
    assert (drawn.positive.sum(1) == 5).all()
    assert (drawn.negative.sum(1) == 15).all()
    rates = rows.flatten().bincount(minlength=100) / 3000
    assert (rates - 0.25 * (kinds[0] != 1)).abs().max() < 0.035


def test_kmeans_finds_planted_shapes_on_their_own_level():
    planted = np.array([[12, 60], [30, 30], [64, 16]])
    objects = np.repeat(planted, 50, 0) * np.random.default_rng(0).uniform(0.95, 1.05, (150, 2))
    shapes = resolve(ModelSettings(anchors="kmeans", extra_levels=False), objects).anchors
    np.testing.assert_allclose(shapes[0], planted, rtol=0.02)
    assert [round((w * h) ** 0.5) for w, h in shapes[2]] == [128] * 3  # no objects: the usual size
