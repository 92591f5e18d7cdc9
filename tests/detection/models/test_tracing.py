"""What a GPU runs is one graph of fixed shapes, so it never waits for the host."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only

from detaug.detection.models import roi_align
from detaug.detection.models.proposals import Candidates, propose

QUICK = {"matching": "adaptive", "class_loss": "quality", "box_loss": "giou"}
SMALL = {"train_proposals": 200, "sampled_regions": 32, "hidden": 32}
every_detector = pytest.mark.parametrize(
    ("arch", "head"),
    [
        ("retinanet", {"convs": 1}),
        ("retinanet", QUICK | {"convs": 1}),
        ("faster_rcnn", SMALL),
        ("mask_rcnn", SMALL | {"convs": 1}),
        ("ssd", {}),
        ("yolo", {}),
    ],
)


def moved(batch, device):
    return tree_map_only(torch.Tensor, lambda values: values.to(device), batch)


@every_detector
def test_the_step_traces_as_one_graph_with_the_same_losses(
    small_detector, random_batch, arch, head
):
    _, detector = small_detector(arch, **{arch: head})
    graphs = []
    torch.compiler.reset()
    traced = torch.compile(
        detector, backend=lambda g, _: graphs.append(g) or g, fullgraph=True, dynamic=False
    )
    for counts in (4, 0), (1, 4):
        batch = random_batch(*counts, masks=detector.segments)
        assert_close(traced(batch), detector(batch), rtol=1e-4, atol=1e-5)
    assert len(graphs) == 1


@every_detector
def test_a_whole_step_needs_no_value_on_the_host(small_detector, random_batch, arch, head):
    # Meta tensors have no values, so this raises if any shape or branch needs one.
    _, detector = small_detector(arch, **{arch: head})
    losses = detector.to("meta")(moved(random_batch(4, 0, masks=detector.segments), "meta"))
    sum(losses.values()).backward()
    assert all(p.grad is not None for p in detector.parameters() if p.requires_grad)


@pytest.mark.gpu
@every_detector
def test_cuda_agrees_with_the_cpu_and_does_not_wait(small_detector, random_batch, arch, head):
    _, detector = small_detector(arch, **{arch: head})
    batch = random_batch(4, 0, masks=detector.segments)
    expected, batch = detector(batch), moved(batch, "cuda")
    detector.cuda()(batch)  # fills the anchor cache
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = detector(batch)
        sum(losses.values()).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    # Rounding may reorder proposals, and with them the regions that are sampled.
    tolerance = 0.2 if "rcnn" in arch else 0.02
    assert_close(losses, expected, check_device=False, rtol=tolerance, atol=1e-3)


def test_suppression_in_rounds_equals_nms_on_crowded_boxes():
    torch.manual_seed(0)
    corners = torch.rand(2, 3000, 2) * 40
    boxes = torch.cat([corners, corners + 25 + torch.rand(2, 3000, 2) * 10], 2)
    logits = torch.cat([torch.randn(2, n).sort(descending=True).values for n in (2000, 1000)], 1)
    candidates = Candidates(boxes, logits, [2000, 1000])
    regions, real = propose(candidates, 3000, exact=True)
    assert 100 < real.sum() < 3000
    assert_close(propose(candidates, 3000, exact=False), (regions, real))


def test_the_kernel_pools_as_the_table_does(monkeypatch):
    torch.manual_seed(0)
    features = [torch.randn(2, 3, 128 >> n, 160 >> n, requires_grad=True) for n in range(4)]
    corners = torch.rand(2, 40, 2) * 200
    boxes = torch.cat([corners, corners + 2 ** (10 * torch.rand(2, 40, 1))], 2)

    def pooled():
        values = roi_align.roi_align(features, 2, boxes)
        return values, torch.autograd.grad(values.square().sum(), features)

    by_table = pooled()
    monkeypatch.setattr(roi_align, "_by_table", roi_align._by_kernel)
    assert_close(pooled(), by_table, atol=1e-3, rtol=1e-3)
