import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close
from torchvision.ops import box_iou

from detaug.detection.data.index import IGNORED
from detaug.detection.models.detectors.yolo import distribution_focal_loss
from detaug.detection.models.matching import match_aligned


def plainly_assigned(cells, predicted, scores, boxes, labels, count):
    """The paper's rule, one object at a time: each cell's object and target score."""
    overlaps, claims = box_iou(boxes, predicted).double(), {}
    aligned = scores.T[labels] * overlaps**6
    for row, (x0, y0, x1, y1) in enumerate(boxes.tolist()):
        inside = [n for n, (x, y, _) in enumerate(cells.tolist()) if x0 < x < x1 and y0 < y < y1]
        for cell in sorted(inside, key=lambda n: -aligned[row, n])[:count]:
            if cell not in claims or overlaps[row, cell] > overlaps[claims[cell], cell]:
                claims[cell] = row
    targets = {}
    for cell, row in claims.items():
        own = [n for n in claims if claims[n] == row]
        targets[cell] = aligned[row, cell] / aligned[row, own].max() * overlaps[row, own].max()
    return claims, targets


@pytest.mark.parametrize("objects", [3, 40])
def test_assignment_equals_a_plain_loop(small_detector, random_batch, objects):
    batch = random_batch(objects, 0)
    detector = small_detector("yolo")[1]
    cells, _ = detector.cells(detector.backbone(batch.images))
    reach = 4 + 30 * torch.rand(2, len(cells), 4)
    predicted = cells[:, :2].repeat(1, 2) + reach * torch.tensor([-1, -1, 1, 1])
    scores = torch.rand(2, len(cells), 3)
    matches, quality = match_aligned(cells, predicted, scores, batch, 5)
    claims, targets = plainly_assigned(
        cells, predicted[0], scores[0], batch.boxes[0], batch.labels[0], 5
    )
    rows = matches.positive[0].nonzero()[:, 0].tolist()
    assert {row: int(matches.objects[0, row]) for row in rows} == claims
    assert quality[0, rows].tolist() == pytest.approx([float(targets[n]) for n in rows], rel=1e-3)
    assert matches.negative[1].all() and not quality[~matches.positive].any()


def test_the_distribution_loss_is_two_weighted_cross_entropies():
    sides, distances = torch.randn(50, 16), 15 * torch.rand(50)
    low = distances.long()
    below, above = (cross_entropy(sides, bin_, reduction="none") for bin_ in (low, low + 1))
    expected = below * (low + 1 - distances) + above * (distances - low)
    assert_close(distribution_focal_loss(sides, distances), expected)


def test_an_object_between_cell_centres_is_learned(small_detector, random_batch):
    batch = random_batch(1)._replace(boxes=torch.tensor([[[22.0, 22, 25, 25]]]))
    assert small_detector("yolo")[1](batch)["box"] > 0


def test_an_ignored_region_teaches_nothing(small_detector, random_batch):
    whole = torch.tensor([[[-5000.0, -5000, 5000, 5000]]])
    batch = random_batch(1)._replace(boxes=whole, labels=torch.tensor([[IGNORED]]))
    assert sum(small_detector("yolo")[1](batch).values()) == 0


@pytest.mark.parametrize("neck", ["fpn", "pan", "nas_fpn"])
def test_it_learns_a_batch_by_heart(small_detector, random_batch, neck):
    settings = {"neck": neck, "neck_repeats": 1, "pyramid_norm": True, "extra_levels": False}
    _, detector = small_detector("yolo", channels=32, yolo={"convs": 1}, **settings)
    batch, optimizer = random_batch(2), torch.optim.Adam(detector.parameters(), 2e-3)
    for _ in range(100):
        optimizer.zero_grad()
        sum(detector(batch).values()).backward()
        optimizer.step()
    (found,) = detector.eval().detect(batch.images, torch.tensor([[160.0, 128]]), 0.3, 2)
    overlaps, rows = box_iou(batch.boxes[0], found.boxes).max(1)
    assert overlaps.min() > 0.8 and found.labels[rows].tolist() == batch.labels[0].tolist()
