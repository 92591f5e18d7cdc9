from types import SimpleNamespace

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close
from torchvision.models.detection import _utils as reference
from torchvision.models.detection.ssd import SSD
from torchvision.ops import box_iou

from detaug.detection.data.index import IGNORED
from detaug.detection.data.loader import Batch
from detaug.detection.models.anchors import lay_out

THEIRS = SimpleNamespace(
    box_coder=reference.BoxCoder((10.0, 10.0, 5.0, 5.0)),
    neg_to_pos_ratio=3,
    score_thresh=0.45,
    topk_candidates=10**6,
    nms_thresh=0.5,
    detections_per_img=40,
)


def raw_outputs(detector, images):
    features = detector.features(images)
    return *detector.outputs(features), lay_out(detector.shapes, images, features).boxes


def test_losses_and_gradients_equal_torchvisions_for_each_image(small_detector, random_batch):
    _, detector = small_detector("ssd")
    batch = random_batch(3, 1, 40)
    logits, deltas, anchors = raw_outputs(detector, batch.images)
    matcher = reference.Matcher(0.5, 0.5, allow_low_quality_matches=True)
    expected = {"class": 0, "box": 0}
    for image, real in enumerate(batch.labels >= 0):
        target = {"boxes": batch.boxes[image, real], "labels": batch.labels[image, real] + 1}
        outputs = {"cls_logits": logits[image, None], "bbox_regression": deltas[image, None]}
        matched = matcher(box_iou(target["boxes"], anchors))
        theirs = SSD.compute_loss(THEIRS, [target], outputs, [anchors], [matched])
        expected["class"] += theirs["classification"] / 3
        expected["box"] += theirs["bbox_regression"] / 3
    losses = detector(batch)
    assert_close(losses, expected)
    weights = [weight for weight in detector.parameters() if weight.requires_grad]
    gradients = (torch.autograd.grad(sum(side.values()), weights) for side in (losses, expected))
    assert_close(*gradients, atol=1e-4, rtol=1e-3)


@torch.no_grad()
def test_detections_equal_torchvisions(small_detector, random_batch):
    detector, images = small_detector("ssd")[1].eval(), random_batch(0, 0).images
    logits, deltas, anchors = raw_outputs(detector, images)
    outputs = {"cls_logits": logits, "bbox_regression": deltas}
    expected = SSD.postprocess_detections(THEIRS, outputs, [anchors] * 2, [(128, 160), (100, 150)])
    found = detector.detect(images, torch.tensor([[160.0, 128], [150, 100]]), 0.45, 40)
    for ours, theirs in zip(found, expected, strict=True):
        assert len(ours.scores) > 10
        assert_close(ours._replace(labels=ours.labels + 1)._asdict(), theirs, atol=1e-3, rtol=1e-5)


def test_an_image_without_objects_teaches_its_hardest_background(small_detector, random_batch):
    _, detector = small_detector("ssd")
    batch = random_batch(0)
    background = raw_outputs(detector, batch.images)[0].softmax(2)[0, :, 0]
    losses = detector(batch)
    assert_close(losses["class"], -background.topk(3, largest=False).values.log().sum())
    assert losses["box"] == 0


def test_an_ignored_region_is_not_mined(small_detector, random_batch):
    _, detector = small_detector("ssd")
    everything = torch.tensor([[[-999.0, -999, 999, 999]]])
    batch = random_batch(0)._replace(boxes=everything, labels=torch.tensor([[IGNORED]]))
    assert detector(batch)["class"] == 0


@pytest.mark.parametrize(("height", "width"), [(64, 64), (64, 352), (224, 96)])
def test_losses_are_fp32_on_any_canvas(small_detector, random_batch, height, width):
    _, detector = small_detector("ssd")
    images = torch.randint(256, (2, height, width, 3), dtype=torch.uint8)
    with torch.autocast("cpu", torch.bfloat16):
        losses = detector(random_batch(2, 0)._replace(images=images))
    assert all(loss.dtype == torch.float32 and 0 < loss < 100 for loss in losses.values())


def test_the_loss_reads_no_values_on_the_host(small_detector, random_batch, monkeypatch):
    _, detector = small_detector("ssd")
    batch = random_batch(4, 0)
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)  # the path that a GPU takes
    # Fake tensors have no values, so this raises if any shape or branch needs one.
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        losses = detector(Batch(*map(mode.from_tensor, batch[:4])))
    assert [loss.shape for loss in losses.values()] == [(), ()]
