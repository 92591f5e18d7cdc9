"""Anchor shapes, standard or fitted to the data, and their layout over feature maps."""

import warnings
from abc import abstractmethod
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from detaug.augment.errors import InputError
from detaug.detection.models.interface import Detector
from detaug.detection.models.levels import tracing
from detaug.detection.settings import AnchorShapes, ModelSettings

_RATIOS = (0.5, 1.0, 2.0)  # height over width


class Anchors(NamedTuple):
    boxes: Tensor  # (N, 4) float32, ordered by level, row, column, shape
    counts: tuple[int, ...]  # anchors in each level
    per_cell: int


class AnchorDetector(Detector):
    """A detector with anchors on the levels of a feature pyramid."""

    usual_levels: ClassVar[tuple[int, int]] = (3, 7)
    recordable = True
    takes_any_size = True

    @staticmethod
    @abstractmethod
    def standard_anchors(level: int) -> tuple[tuple[float, float], ...]:
        """The widths and heights of one level's anchors."""

    @classmethod
    def fit(cls, settings: ModelSettings, objects: NDArray[np.float64]) -> ModelSettings:
        first, last = cls.usual_levels
        levels = range(settings.first_level or first, 1 + (last if settings.extra_levels else 5))
        shapes = settings.anchors
        if shapes == "kmeans":
            shapes = _fitted(objects, levels, settings.anchors_per_level)
        elif shapes == "standard":
            shapes = tuple(map(cls.standard_anchors, levels))
        elif len(shapes) != len(levels) or len(set(map(len, shapes))) != 1 or not shapes[0]:
            raise InputError(f"model.anchors needs {len(levels)} lists of one length.")
        return settings.model_copy(update={"anchors": shapes, "first_level": levels[0]})

    def __init__(self, settings: ModelSettings, classes: int) -> None:
        super().__init__()
        assert not isinstance(settings.anchors, str), "fit the settings first"
        self.settings, self.shapes, self.classes = settings.own, settings.anchors, classes


def three_ratios(sides: Sequence[int]) -> tuple[tuple[float, float], ...]:
    # Whole half-sides, as torchvision's trained weights expect.
    return tuple(
        (2.0 * round(side / ratio**0.5 / 2), 2.0 * round(side * ratio**0.5 / 2))
        for ratio in _RATIOS
        for side in sides
    )


def _fitted(objects: NDArray[np.float64], levels: range, count: int) -> AnchorShapes:
    """Give each object to the level whose stride suits it, then run k-means on log sizes."""
    from scipy.cluster.vq import kmeans2

    sizes = np.log2(objects.clip(min=2))
    homes = np.rint(sizes.mean(1) - 2).clip(levels[0], levels[-1])
    spread = np.linspace(-1, 1, count + 2)[1:-1]
    fitted = []
    for level in levels:
        centres = level + 2 + np.stack([spread, -spread], 1)
        if len(own := sizes[homes == level]) >= count:
            by_aspect = np.array_split(own[np.argsort(own[:, 0] - own[:, 1])], count)
            with warnings.catch_warnings(action="ignore"):  # an empty cluster keeps its start
                centres, _ = kmeans2(own, np.stack([part.mean(0) for part in by_aspect]), 30)
        fitted.append(tuple((round(2**w, 1), round(2**h, 1)) for w, h in centres.tolist()))
    return tuple(fitted)


def lay_out(shapes: AnchorShapes, images: Tensor, features: Sequence[Tensor]) -> Anchors:
    """Centre each level's shapes on every cell of its feature map."""
    grids = tuple((level.shape[2], level.shape[3]) for level in features)
    may_be_recorded = images.is_cuda and torch.is_grad_enabled()
    build = _build if tracing() else _kept if may_be_recorded else _cached
    return build(shapes, (images.shape[1], images.shape[2]), grids, images.device)


def _build(
    shapes: AnchorShapes,
    image: tuple[int, int],
    grids: tuple[tuple[int, int], ...],
    device: torch.device,
) -> Anchors:
    levels = []
    for level, (rows, columns) in zip(shapes, grids, strict=True):
        corners = [(-w / 2, -h / 2, w / 2, h / 2) for w, h in level]
        ys = torch.arange(rows, device=device) * (image[0] // rows)
        xs = torch.arange(columns, device=device) * (image[1] // columns)
        y, x = torch.meshgrid(ys, xs, indexing="ij")
        centres = torch.stack([x, y, x, y], -1).reshape(-1, 1, 4)
        levels.append((centres + torch.tensor(corners, device=device)).reshape(-1, 4))
    return Anchors(torch.cat(levels), tuple(level.shape[0] for level in levels), len(shapes[0]))


_cached = lru_cache(maxsize=128)(_build)
_kept = cache(_build)  # a CUDA graph goes on reading them
