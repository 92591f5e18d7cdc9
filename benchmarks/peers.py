"""torchvision's own detectors, built to equal ours: the peer in benchmarks and parity tests."""

import copy

import timm
import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.ops import FrozenBatchNorm2d, MultiScaleRoIAlign

from detaug.detection.models.interface import Detector
from detaug.detection.settings import ModelSettings

IN_TORCHVISION = ("retinanet", "faster_rcnn", "mask_rcnn")


class Features(nn.Module):
    """A plain timm body, with ordinary frozen BatchNorm layers, under torchvision's FPN."""

    def __init__(self, ours: Detector, architecture: ModelSettings) -> None:
        super().__init__()
        self.body = timm.create_model(architecture.backbone, features_only=True)
        for name, module in ours.backbone.body.named_modules():
            if isinstance(module, FrozenBatchNorm2d):
                self.body.set_submodule(name, FrozenWithActivation(self.body.get_submodule(name)))
        self.fpn = copy.deepcopy(ours.backbone.fpn)
        self.used, self.out_channels = ours.backbone.used, architecture.channels

    def forward(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        outputs = self.body(images)
        return self.fpn({str(level): outputs[index] for level, index in enumerate(self.used)})


class FrozenWithActivation(FrozenBatchNorm2d):
    def __init__(self, norm: nn.BatchNorm2d) -> None:
        super().__init__(norm.num_features, norm.eps)
        self.act = getattr(norm, "act", nn.Identity())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.act(super().forward(x))


class GivenAnchors(AnchorGenerator):
    """torchvision's layout, for shapes that are not a product of sizes and ratios."""

    def __init__(self, shapes) -> None:
        super().__init__(((1,) * len(shapes[0]),) * len(shapes), ((1.0,),) * len(shapes))
        self.cell_anchors = [torch.cat([-torch.tensor(s), torch.tensor(s)], 1) / 2 for s in shapes]


def torchvision_twin(
    ours: Detector, architecture: ModelSettings, image_size: int, **options
) -> nn.Module:
    """The same network, weights and frozen layers, with torchvision's batch handling and losses.

    It takes a list of float images in 0..1. The R-CNNs' labels start at 1.
    """
    backbone = Features(ours, architecture)
    anchors = GivenAnchors(architecture.anchors)
    options = {
        "min_size": image_size,
        "max_size": image_size,
        "image_mean": (ours.backbone.mean / 255).tolist(),
        "image_std": (ours.backbone.std / 255).tolist(),
        **options,
    }
    if architecture.arch == "retinanet":
        twin = detection.RetinaNet(backbone, ours.classes, anchor_generator=anchors, **options)
        for name, branch in ours.head.items():
            getattr(twin.head, name).conv = copy.deepcopy(branch["conv"])
        twin.head.regression_head._loss_type = architecture.retinanet.box_loss
    else:
        settings, width = architecture.own, architecture.channels
        levels = [str(level) for level in range(len(backbone.used))]
        if ours.segments:
            options |= {
                "mask_roi_pool": MultiScaleRoIAlign(levels, 14, 2),
                "mask_head": MaskRCNNHeads(width, [width] * settings.convs, 1),
                "mask_predictor": MaskRCNNPredictor(width, width, ours.classes + 1),
            }
        twin = (detection.MaskRCNN if ours.segments else detection.FasterRCNN)(
            backbone,
            rpn_anchor_generator=anchors,
            rpn_pre_nms_top_n_train=settings.train_proposals,
            rpn_post_nms_top_n_train=settings.train_proposals,
            rpn_pre_nms_top_n_test=settings.eval_proposals,
            rpn_post_nms_top_n_test=settings.eval_proposals,
            rpn_batch_size_per_image=settings.sampled_anchors,
            box_roi_pool=MultiScaleRoIAlign(levels, 7, 2),
            box_head=TwoMLPHead(architecture.channels * 49, settings.hidden),
            box_predictor=FastRCNNPredictor(settings.hidden, ours.classes + 1),
            box_batch_size_per_image=settings.sampled_regions,
            **options,
        )
    weights = ours.state_dict()
    twin.load_state_dict({name: weights[name] for name in twin.state_dict()})
    trained = {name for name, parameter in ours.named_parameters() if parameter.requires_grad}
    for name, parameter in twin.named_parameters():
        parameter.requires_grad_(name in trained)
    return twin.to(memory_format=torch.contiguous_format)
