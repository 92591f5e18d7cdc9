"""With the same weights, our detectors compute what torchvision's do."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torchvision.models.detection import faster_rcnn, retinanet
from torchvision.ops import MultiScaleRoIAlign

from benchmarks.peers import torchvision_twin
from detaug.detection.models import matching
from detaug.detection.models.anchors import lay_out
from detaug.detection.models.cpu import sparse
from detaug.detection.models.roi_align import roi_align

NAMES = {
    "classification": "class",
    "bbox_regression": "box",
    "loss_classifier": "class",
    "loss_box_reg": "box",
    "loss_mask": "mask",
    "loss_objectness": "proposal_class",
    "loss_rpn_box_reg": "proposal_box",
}
SMALL_HEAD = {"hidden": 32, "train_proposals": 300, "eval_proposals": 100, "sampled_regions": 64}


def as_lists(batch, first_label):
    images = list(batch.images.permute(0, 3, 1, 2) / 255)
    targets = [
        {"boxes": boxes[labels >= 0], "labels": labels[labels >= 0] + first_label}
        for boxes, labels in zip(batch.boxes, batch.labels, strict=True)
    ]
    for target, planes in zip(targets, () if batch.masks is None else batch.masks, strict=False):
        masks = np.unpackbits(planes.numpy(), axis=0, bitorder="little")
        target["masks"] = torch.from_numpy(masks[: len(target["labels"])])
    return images, targets


def with_masks(batch):
    """Random blocks of 4 px."""
    count, slots = batch.labels.shape
    blocks = torch.randint(256, (count, -(-slots // 8), 32, 40), dtype=torch.uint8)
    planes = blocks.repeat_interleave(4, 2).repeat_interleave(4, 3)
    return batch._replace(masks=planes, outlined=batch.labels >= 0)


@pytest.fixture
def first_come_sampling(monkeypatch):
    """Both sides sample the earliest candidates."""
    monkeypatch.setattr(torch, "randperm", lambda count, device: torch.arange(count))
    monkeypatch.setattr(
        matching, "_random_keys", lambda seeds, n: torch.arange(n, 0, -1).expand(len(seeds), n)
    )


@pytest.fixture(params=["sparse", "dense"])
def path(request, monkeypatch):
    """The CPU's path, and the fixed-shape one that a GPU takes."""
    if request.param == "dense":
        monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    else:
        monkeypatch.setattr(sparse, "_BREAK_EVEN", 2)


@pytest.mark.usefixtures("first_come_sampling", "path")
@pytest.mark.parametrize("counts", [(3, 0, 40), (0, 0)], ids=["objects", "empty"])
@pytest.mark.parametrize(
    ("arch", "settings"),
    [
        ("retinanet", {"frozen_stages": 1}),
        ("retinanet", {"retinanet": {"box_loss": "giou"}, "norm": "batch"}),
        ("faster_rcnn", {"faster_rcnn": SMALL_HEAD}),
        ("mask_rcnn", {"mask_rcnn": SMALL_HEAD}),
    ],
)
def test_losses_and_gradients_equal_torchvisions(
    small_detector, random_batch, arch, settings, counts
):
    architecture, ours = small_detector(arch, **settings)
    theirs, batch = torchvision_twin(ours, architecture, 160), random_batch(*counts)
    batch = with_masks(batch) if ours.segments else batch
    expected = theirs(*as_lists(batch, first_label=int(arch != "retinanet")))
    losses = ours(batch)
    assert_close(
        losses, {NAMES[name]: value for name, value in expected.items()}, atol=1e-5, rtol=1e-4
    )

    sum(losses.values()).backward()
    sum(expected.values()).backward()
    gradients = {name: p.grad for name, p in ours.named_parameters() if p.requires_grad}
    for name, parameter in theirs.named_parameters():
        if parameter.requires_grad:
            error = (gradients[name] - parameter.grad).norm()
            assert error <= 2e-2 * parameter.grad.norm() + 1e-7, name  # a ReLU may flip


@pytest.mark.usefixtures("path")
@pytest.mark.parametrize("arch", ["retinanet", "faster_rcnn", "mask_rcnn"])
@torch.no_grad()
def test_detections_equal_torchvisions(small_detector, random_batch, arch):
    architecture, ours = small_detector(arch, faster_rcnn=SMALL_HEAD, mask_rcnn=SMALL_HEAD)
    if arch == "retinanet":
        ours.class_convs[-1].weight.normal_(0, 0.1)
    theirs, batch = torchvision_twin(ours, architecture, 160).eval(), random_batch(0, 0)
    images = [image[:, :110] for image in as_lists(batch, 0)[0]]
    # torchvision pads with the mean colour, which uint8 holds only if the mean is whole.
    ours.backbone.mean.round_()
    theirs.transform.image_mean = (ours.backbone.mean / 255).tolist()
    batch.images[:, 110:] = ours.backbone.mean.byte()
    limit = 300 if arch == "retinanet" else 100
    found = ours.eval().detect(batch.images, torch.tensor([[160.0, 110]] * 2), 0.05, limit)
    theirs.transform.postprocess = lambda found, *_: found  # which would paste the masks
    for mine, expected in zip(found, theirs(images), strict=True):
        assert len(mine.scores) > 20
        assert_close(mine.scores, expected["scores"], atol=1e-5, rtol=1e-4)
        # Near-equal scores may swap places, so pair the rows by nearness.
        rows = [
            torch.cat([boxes, labels[:, None]], 1)
            for boxes, labels in [
                (mine.boxes, mine.labels + (arch != "retinanet")),
                (expected["boxes"], expected["labels"]),
            ]
        ]
        assert torch.cdist(*rows, p=1).amin(1).max() < 0.01
        if ours.segments:
            twins = torch.cdist(*rows, p=1).argmin(1)
            assert_close(mine.masks, expected["masks"][twins, 0], atol=1e-3, rtol=0)
            assert mine.masks.std() > 0.02


@pytest.mark.parametrize(
    ("arch", "generator"),
    [("retinanet", retinanet._default_anchorgen), ("faster_rcnn", faster_rcnn._default_anchorgen)],
)
def test_standard_anchors_are_torchvisions(small_detector, arch, generator):
    architecture, _ = small_detector(arch)
    expected = [(cell[:, 2:] - cell[:, :2]).tolist() for cell in generator().cell_anchors]
    assert [list(map(list, level)) for level in architecture.anchors] == expected


def test_anchors_stay_exact_over_bfloat16_features():
    features = [torch.zeros(1, 1, 100, 168, dtype=torch.bfloat16)]
    anchors = lay_out((((21.0, 21.0),),), torch.zeros(1, 800, 1344, 3), features)
    assert anchors.boxes[-1].tolist() == [1325.5, 781.5, 1346.5, 802.5]


def test_roi_align_equals_torchvisions_on_every_level_and_edge():
    torch.manual_seed(0)
    features = [torch.randn(2, 5, 512 // stride, 640 // stride) for stride in (4, 8, 16, 32)]
    corners = torch.rand(2, 200, 2) * torch.tensor([640, 512])
    far = torch.minimum(corners + 600 * torch.rand(2, 200, 1) ** 2, torch.tensor([640, 512]))
    boxes = torch.cat([corners, far], 2)
    boxes[0, :2] = torch.tensor([[0, 0, 640, 512], [639.9, 511.9, 640, 512]])
    pooler = MultiScaleRoIAlign(list("0123"), 7, 2)
    expected = pooler(dict(zip("0123", features, strict=True)), list(boxes), [(512, 640)] * 2)
    assert_close(roi_align(features, 2, boxes), expected.flatten(2).mT, atol=2e-4, rtol=0)
