"""Give vision transformers the channels-first maps, one for each stride, that a detector reads."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

PLAIN_STRIDES = [4, 8, 16, 32]


class ChannelsFirst(nn.Module):
    """For Swin and the others whose maps are (B, H, W, C)."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> list[Tensor]:
        return [level.permute(0, 3, 1, 2) for level in self.network(pixels)]


class PlainTransformer(nn.Module):
    """A ViT has one resolution, so the other strides are resampled from it, as in ViTDet.

    The fine maps come from earlier blocks, which gives `model.frozen_stages` its meaning: 1
    freezes a quarter of the blocks, 2 a half, and 3 all.
    """

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network
        self.patch: int = self.network.patch_embed.patch_size[0]
        depth = len(self.network.blocks)
        self.taps = [max(0, depth // 4 - 1), max(0, depth // 2 - 1), depth - 1]

    def forward(self, pixels: Tensor) -> list[Tensor]:
        if self.patch != 16:  # so that a patch stands for 16 of the detector's pixels
            size = [side // 16 * self.patch for side in pixels.shape[2:]]
            pixels = functional.interpolate(pixels, size, mode="bilinear")
        blocks = sorted(set(self.taps))
        maps = self.network.forward_intermediates(
            pixels, blocks, norm=True, intermediates_only=True
        )
        early, middle, last = (maps[blocks.index(tap)] for tap in self.taps)
        return [
            functional.interpolate(early, scale_factor=4.0, mode="bilinear"),
            functional.interpolate(middle, scale_factor=2.0, mode="bilinear"),
            last,
            functional.max_pool2d(last, 2),
        ]
