"""What a GPU runs is one graph of fixed shapes, so it never waits for the host."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

QUICK = {"matching": "adaptive", "class_loss": "quality", "box_loss": "giou"}


def losses_of(detector):
    if hasattr(detector, "first_stage"):
        return lambda batch: detector.first_stage(batch)[2]
    return detector


@pytest.mark.parametrize(
    ("arch", "head"), [("retinanet", {}), ("retinanet", QUICK), ("faster_rcnn", {}), ("yolo", {})]
)
def test_the_step_traces_as_one_graph_of_fixed_shapes(small_detector, random_batch, arch, head):
    _, detector = small_detector(arch, retinanet=head | {"convs": 1})
    graphs = []

    def backend(graph, inputs):
        # Fake tensors have no values, so this raises if any shape or branch needs one.
        with FakeTensorMode(allow_non_fake_inputs=True) as mode:
            graph(*map(mode.from_tensor, inputs))
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    traced = torch.compile(losses_of(detector), backend=backend, fullgraph=True, dynamic=False)
    for batch in (random_batch(4, 0), random_batch(1, 4)):
        assert_close(traced(batch), losses_of(detector)(batch))
    assert len(graphs) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("arch", ["retinanet", "faster_rcnn", "yolo"])
def test_cuda_agrees_with_the_cpu_and_does_not_wait(small_detector, random_batch, arch):
    _, detector = small_detector(arch)
    batch = random_batch(4, 0)
    expected = losses_of(detector)(batch)
    batch = type(batch)(*(values.cuda() for values in batch))
    step = losses_of(detector.cuda())
    step(batch)  # fills the anchor cache
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = step(batch)
        sum(losses.values()).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_close(losses, expected, check_device=False, rtol=2e-2, atol=1e-3)
