"""Take images through a detector at the scale that it learned: whole, or in tiles."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from detaug.augment.errors import InputError
from detaug.augment.steps import MEAN_COLOUR
from detaug.detection.data.checks.findings import counted
from detaug.detection.data.sampler import canvas_for, fitted, same_canvas
from detaug.detection.data.scale import Scale
from detaug.detection.devices import Compute, explaining_memory, untuned_kernels
from detaug.detection.evaluation.detections import Detections, in_image_order
from detaug.detection.inference.first_look import SURE, FirstLook
from detaug.detection.inference.tiles import Grid
from detaug.detection.models.interface import Detector

log = logging.getLogger(__name__)

Reader = Callable[[int], NDArray[np.uint8]]  # an image by position, at any scale
Tile = Literal["auto", "off"] | int

MAX_TILES = 20_000  # in one image
_LARGEST_PASS_PX = 1024  # for a network that runs at any size


@dataclass(frozen=True)
class Passes:
    model: Detector
    compute: Compute
    scale: Scale
    batch_size: int
    tile: Tile = "auto"  # a number is a tile's side in the file's pixels
    tiled: Counter[str] = field(default_factory=Counter)  # the `images` so far, and their `tiles`

    def detail(self, sizes: NDArray[np.int32]) -> NDArray[np.int64]:
        """The most that each image's long side may be needed at."""
        if isinstance(self.tile, int):
            files, side = np.max(sizes, axis=-1), self.scale.input_px
            return np.asarray(np.rint(files * side / self.tile).clip(side), np.int64)
        return (self.scale.closer_sides if self.tile == "auto" else self.scale.long_sides)(sizes)

    def run(
        self,
        read: Reader,
        sizes: NDArray[np.int32],
        min_score: float,
        limit: int,
        advance: Callable[[int], None] | None = None,
        share: slice = slice(None),
    ) -> Detections:
        """Detect in the images whose original (n, 2) `sizes` are given, or a `share` of them."""
        usual, closer = self.scale.long_sides(sizes), self.detail(sizes)
        plain = (usual == closer) & ((usual <= self.largest_pass) | (self.tile == "off"))
        rows, ask = np.flatnonzero(plain), (min_score, limit)
        found = self._whole(
            lambda n: read(int(rows[n])), sizes[rows], usual[rows], *ask, advance, share
        )
        parts = [found.replace(images=rows[found.images]).outlined()]
        for index in np.flatnonzero(~plain)[share].tolist():
            found = self._large(read(index), sizes[index], usual[index], closer[index], *ask)
            parts.append(found.replace(images=np.full(len(found), index)).outlined())
            if advance:
                advance(1)
        return in_image_order(parts)

    def say_what_was_tiled(self) -> None:
        if images := self.tiled["images"]:
            why = "" if isinstance(self.tile, int) else ", to keep objects at the size learned"
            log.info(
                f"Ran {counted(images, 'large image')} as {self.tiled['tiles']:,} overlapping "
                f"tiles{why}. --tile and --size change that."
            )

    @property
    def largest_pass(self) -> int:
        """A network's norms take in its whole input, so that is no larger than a usual image."""
        own = self.scale.input_px
        fixed = isinstance(self.tile, int) or not self.model.takes_any_size
        return own if fixed else max(own, min(self.scale.long_side, _LARGEST_PASS_PX))

    def _large(
        self,
        image: NDArray[np.uint8],
        size: NDArray[np.int32],
        usual: int,
        closer: int,
        min_score: float,
        limit: int,
    ) -> Detections:
        """A larger file may show larger objects or more of them. What is found tells which."""
        if usual == closer:
            return self._at(image, size, usual, min_score, limit)
        floor, forced, before = min(min_score, SURE), isinstance(self.tile, int), self.tiled.copy()
        usual = self.scale.input_px if forced else usual
        first = self._at(image, size, usual, floor, limit)
        look = FirstLook(first, self.scale, usual / size.max(), closer / size.max())
        if forced or not look.is_enough():
            found = self._at(image, size, closer, floor, limit, look)
            if forced or not look.explains(found):
                return found[found.scores > min_score]
            self.tiled.subtract(self.tiled - before)
        return first[first.scores > min_score]

    def _at(
        self,
        image: NDArray[np.uint8],
        size: NDArray[np.int32],
        long_side: int,
        min_score: float,
        limit: int,
        look: FirstLook | None = None,
    ) -> Detections:
        """Detect at one scale, in as many tiles as that takes."""
        most = self.largest_pass
        shape, overlap = (
            fitted(size, long_side),
            int(np.clip(self.scale.large_px or most / 5, 16, most / 4)),
        )
        grid, whole = (
            Grid.over(shape, most, overlap, self.scale.input_px),
            look.large(overlap) if look else None,
        )
        if len(grid.rects) > MAX_TILES:
            raise InputError(
                f"a {size[0]} x {size[1]} image would take {len(grid.rects):,} tiles, past the "
                f"limit of {MAX_TILES:,}. Raise --tile, or lower --size."
            )
        if len(grid.rects) > 1:
            self.tiled.update(images=1, tiles=len(grid.rects))
        image = letterbox(image, shape, shape) if image.shape[1] > shape[0] else image
        zoom = np.tile(np.divide(image.shape[1::-1], shape), 2)  # 1, unless tiles are enlarged

        def tile(number: int) -> NDArray[np.uint8]:
            x0, y0, x1, y1 = np.rint(grid.rects[number] * zoom).astype(int).tolist()
            return image[y0 : max(y1, y0 + 1), x0 : max(x1, x0 + 1)]

        sides = (grid.rects[:, 2:] - grid.rects[:, :2]).astype(np.int32)
        # A tile that holds several usual images may hold their objects too.
        crowd = max(100, 4 * self.scale.objects) * max(1, sides[0].prod() / self.scale.long_side**2)
        each = limit if len(sides) == 1 else min(limit, round(crowd))
        found = self._whole(tile, sides, sides.max(1).astype(np.int64), min_score, each)
        back = np.tile(size / shape, 2)
        whole = whole and whole.replace(boxes=whole.boxes / back)
        found = grid.merged(found, whole, self.model.nms_iou)[:limit]
        return found.replace(boxes=np.minimum(found.boxes * back, np.tile(size, 2)))

    @torch.no_grad()
    def _whole(
        self,
        read: Reader,
        sizes: NDArray[np.int32],
        long_sides: NDArray[np.int64],
        min_score: float,
        limit: int,
        advance: Callable[[int], None] | None = None,
        share: slice = slice(None),
    ) -> Detections:
        if not len(sizes):
            return in_image_order([])
        shapes, canvases = (f(sizes, long_sides[:, None]) for f in (fitted, canvas_for))
        # A batch has about the pixels of one at the training size.
        larger = (long_sides.max() / self.scale.input_px) ** 2
        batches = list(same_canvas(canvases, max(1, round(self.batch_size / max(1, larger)))))[
            share
        ]
        parts = []

        def prepare(index: int) -> NDArray[np.uint8]:
            return letterbox(read(index), shapes[index], canvases[index])

        with ThreadPoolExecutor() as pool, explaining_memory("Lower eval.batch_size."):
            # pairwise looks one batch ahead, which is decoded while this one runs.
            loading = (pool.map(prepare, batch) for batch in [*batches, np.empty(0, np.int64)])
            for batch, (images, _) in zip(batches, pairwise(loading), strict=True):
                found = self._batch(list(images), shapes[batch], min_score, limit)
                owners = batch[found.images]
                original = np.tile(sizes[owners], 2)
                boxes = np.minimum(found.boxes * (original / np.tile(shapes[owners], 2)), original)
                real = (boxes[:, 2:] - boxes[:, :2]).min(1) > 0  # not wholly in the padding
                parts.append(replace(found, images=owners, boxes=boxes)[real])
                if advance:
                    advance(len(batch))
        return in_image_order(parts)

    def _batch(
        self,
        images: Sequence[NDArray[np.uint8]],
        shapes: NDArray[np.int64],
        min_score: float,
        limit: int,
    ) -> Detections:
        pixels = torch.from_numpy(np.stack(images)).to(self.compute.device)
        content = torch.from_numpy(shapes).float().to(self.compute.device)
        with self.compute.autocast(), untuned_kernels():
            found = self.model.detect(pixels, content, min_score, limit)
        owners = np.repeat(np.arange(len(found)), [len(image.scores) for image in found])
        columns = (torch.cat(column).cpu() for column in zip(*found, strict=True))
        return Detections(
            owners, *((c.float() if c.is_floating_point() else c).numpy() for c in columns)
        )


def letterbox(
    image: NDArray[np.uint8], shape: NDArray[np.int64], canvas: NDArray[np.int64]
) -> NDArray[np.uint8]:
    """Scale to the width and height `shape`, and pad the bottom and right up to `canvas`."""
    method = cv2.INTER_AREA if image.shape[1] > shape[0] else cv2.INTER_LINEAR
    resized = cv2.resize(image, shape.tolist(), interpolation=method)
    right, bottom = (canvas - shape).tolist()
    padded = cv2.copyMakeBorder(
        resized, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=MEAN_COLOUR
    )
    return np.asarray(padded, np.uint8)
