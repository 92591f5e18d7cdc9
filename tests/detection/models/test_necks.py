from collections import OrderedDict

import pytest
import torch
from torch import nn
from torch.nn.functional import interpolate, max_pool2d
from torch.testing import assert_close

from detaug.augment.errors import InputError
from detaug.detection.models.necks import NasFpn

# The published cell: level, whether it uses global pooling, and its inputs by position.
PUBLISHED = [(4, 1, 1, 3), (4, 0, 1, 5), (3, 0, 0, 6), (4, 0, 6, 7), (5, 1, 7, 8)]
PUBLISHED += [(7, 1, 6, 9), (6, 1, 9, 10)]


@pytest.mark.parametrize("neck", ["pan", "nas_fpn"])
@pytest.mark.parametrize(
    ("arch", "extra_levels"), [("retinanet", True), ("retinanet", False), ("faster_rcnn", True)]
)
def test_a_neck_gives_an_fpns_levels_and_every_weight_learns(
    small_detector, random_batch, neck, arch, extra_levels
):
    settings = {"extra_levels": extra_levels, "faster_rcnn": {"hidden": 8, "sampled_regions": 8}}
    usual, ours = (small_detector(arch, neck=name, **settings)[1] for name in ("fpn", neck))
    batch = random_batch(3)
    shapes = [[level.shape for level in own.backbone(batch.images)] for own in (usual, ours)]
    assert shapes[0] == shapes[1]
    sum(ours(batch).values()).backward()
    assert all(weight.grad is not None for weight in ours.backbone.fpn.parameters())


@pytest.mark.parametrize(("neck", "rises"), [("fpn", False), ("pan", True)])
def test_only_pan_carries_fine_detail_upwards(small_detector, neck, rises):
    pyramid = small_detector("retinanet", neck=neck, extra_levels=False)[1].backbone
    maps = [torch.randn(1, c, 8 >> n, 8 >> n) for n, c in enumerate(pyramid.channels)]
    coarsest = [
        pyramid.fpn(OrderedDict(zip("abc", [finest, *maps[1:]], strict=True)))["c"]
        for finest in (maps[0], maps[0] + 1)
    ]
    assert torch.equal(*coarsest) != rises


@torch.no_grad()
def test_nas_fpn_is_wired_as_published():
    neck = NasFpn([4, 4, 4], 4, nn.Identity, 7, 1)
    maps = OrderedDict((str(n), torch.randn(2, 4, 32 >> n, 32 >> n)) for n in range(3))
    nodes = [conv(x) for conv, x in zip(neck.lateral, maps.values(), strict=True)]
    nodes += [max_pool2d(nodes[2], 2), max_pool2d(nodes[2], 4)]
    read = set()
    for (level, pooling, *inputs), conv in zip(PUBLISHED, neck.cells[0].values(), strict=True):
        side, read = 32 >> level - 3, read | set(inputs)
        coarse, fine = (
            max_pool2d(x, x.shape[2] // side) if x.shape[2] > side else interpolate(x, side)
            for x in sorted((nodes[n] for n in inputs), key=lambda x: x.shape[2])
        )
        merged = coarse + fine * (max_pool2d(coarse, side).sigmoid() if pooling else 1)
        unread = [x for n, x in enumerate(nodes) if n not in read and x.shape[2] == side]
        nodes.append(conv((merged + sum(unread)).relu()))
    assert_close(list(neck(maps).values()), sorted(nodes[-5:], key=lambda x: -x.shape[2]))


@pytest.mark.parametrize(("arch", "said"), [("ssd", "no neck"), ("retinanet", "needs level 3")])
def test_a_neck_that_cannot_be_built_is_refused(small_detector, arch, said):
    with pytest.raises(InputError, match=said):
        small_detector(arch, neck="nas_fpn", first_level=4)
