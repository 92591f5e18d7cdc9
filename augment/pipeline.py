"""A policy followed by flip, scale jitter and padding: the object that a training loop calls."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from detaug.augment.choose import chooser, max_zoom, policy_step
from detaug.augment.draft import Draft
from detaug.augment.errors import InputError
from detaug.augment.geometry import Size, mirrored, placed, scaling
from detaug.augment.plugins import LoadedPlugins
from detaug.augment.policies import (
    BASELINE_SCALE,
    Document,
    all_steps,
    policy_document,
)
from detaug.augment.pool import Pool
from detaug.augment.registry import find_op
from detaug.augment.resample import halve
from detaug.augment.sample import MAX_SIDE, Image, Integers, Masks, Sample, checked_sample
from detaug.augment.scene import Others, Scene
from detaug.augment.steps import MEAN_COLOUR, Warp

Seed = int | Sequence[int] | Generator | None
LabelPairs = tuple[tuple[int, int], ...]


def load(
    policy: str | Path | Mapping[str, Any],
    size: int | None = None,
    *,
    mirror_labels: Iterable[tuple[int, int]] = (),
) -> "Pipeline":
    """Build the pipeline for a preset's name, a YAML file or a policy document.

    With `size`, the policy is followed by a flip, scale jitter and padding to `size` x `size`.
    Each pair of `mirror_labels`, such as a left and a right turn, swaps under any flip.
    """
    if size is not None and not (isinstance(size, Integral) and 1 <= size <= MAX_SIDE):
        raise InputError(f"size is {size!r}; pass the long side, from 1 to {MAX_SIDE:,} pixels.")
    return Pipeline(policy_document(policy), size, tuple((a, b) for a, b in mirror_labels))


class Pipeline:
    """Holds no random state, so one object serves any number of workers. Get one from `load`."""

    def __init__(
        self, document: Document, size: int | None, mirror_labels: LabelPairs = ()
    ) -> None:
        self.document = document
        self.name: str = document["name"]
        self.size, self.mirror_labels = size, mirror_labels
        policy = policy_step(document)
        self._policy = chooser(policy)
        self._absolute: bool = document["pixels"] == "absolute"
        late = BASELINE_SCALE[1] if document["off_for_last"] else 0.0
        zoom = math.inf if self._absolute else max_zoom(policy) * document["scale"][1]
        #: An upper estimate of how much larger than "long side = size" an image may be shown.
        self.max_zoom: float = max(zoom, late)
        #: The operations that draw other samples, and whether each draws them by class.
        self.mixing: dict[str, bool] = {}
        for step in all_steps(document):
            if step["probability"] and (op := find_op(step["op"])).mixes:
                by_class = bool(op.by_class and op.by_class(step))
                self.mixing[op.name] = by_class or self.mixing.get(op.name, False)

    def __repr__(self) -> str:
        return f"Pipeline({self.name!r}, size={self.size})"

    def __reduce__(self) -> tuple[Callable[..., "Pipeline"], tuple[Any, ...]]:
        return _restore, (LoadedPlugins(), self.document, self.size, self.mirror_labels)

    def __call__(
        self,
        image: Image,
        boxes: ArrayLike,
        labels: ArrayLike,
        seed: Seed = None,
        *,
        masks: Masks | None = None,
        others: Others | None = None,
        progress: float = 0.0,
    ) -> Sample:
        """Augment an RGB uint8 (H, W, 3) image with xyxy pixel boxes (N, 4) and labels (N,).

        One seed gives one result; pass `(seed, epoch, index)` from a data set. `others` draws
        another sample to mix with or paste from, and `progress` is the fraction of training done.
        `masks` has, for each box, (H, W) pixels, a list of polygons, or None.
        """
        sample, rng = checked_sample(image, boxes, labels, masks=masks), np.random.default_rng(seed)
        return self.run(sample, rng, others=others and _checking(others), progress=progress)

    def tracked(
        self,
        image: Image,
        boxes: ArrayLike,
        labels: ArrayLike,
        seed: Seed = None,
        *,
        masks: Masks | None = None,
        others: Others | None = None,
        progress: float = 0.0,
    ) -> tuple[Sample, Integers]:
        """A call that also gives each box's row in `boxes`, or -1 if it is another sample's.

        Regions that are to be ignored are left out.
        """
        sample, rng = checked_sample(image, boxes, labels, masks=masks), np.random.default_rng(seed)
        draft = self.choose(sample, rng, others=others and _checking(others), progress=progress)
        draft.keep(~draft.scene.instances.ignored, "ignored")
        return draft.finish(), np.where(draft.ids < len(sample.labels), draft.ids, -1)

    def require_others(self, others: Others | None) -> None:
        """Refuse a source of other samples that this policy could not work with."""
        for op, by_class in self.mixing.items():
            if others is None or (by_class and not isinstance(others, Pool)):
                raise InputError(
                    f"the policy {self.name!r} has {op}, which needs other samples: pass "
                    "others=Pool(read, labels), or wrap your data set in AugmentedDataset."
                )

    def run(
        self,
        sample: Sample,
        rng: Generator,
        *,
        canvas: Size | None = None,
        others: Others | None = None,
        progress: float = 0.0,
    ) -> Sample:
        """Augment a sample known to be valid, onto a `canvas` of (width, height) if given."""
        return self.choose(sample, rng, canvas=canvas, others=others, progress=progress).finish()

    def choose(
        self,
        sample: Sample,
        rng: Generator,
        *,
        canvas: Size | None = None,
        others: Others | None = None,
        progress: float = 0.0,
        watch: bool = False,
    ) -> Draft:
        """Make the draws of `run` but leave the pixels; `watch` records what each box loses."""
        settings = self.document
        sample = self._reduced(sample)
        draft = Draft(
            sample.image,
            Scene(sample.size, sample.instances, self._absolute, others, self.mirror_labels),
            box_rule=settings["box_rule"],
            nearest=settings["interpolation"] == "nearest",
            watch=watch or settings["min_visible"] > 0,
        )
        on = not settings["off_for_last"] or progress < 1 - settings["off_for_last"]
        if on:
            self._policy(draft, rng)
        if self.size:
            scale = settings["scale"] if on else BASELINE_SCALE
            self._frame(draft, rng, self.size, canvas or (self.size, self.size), scale)
        if draft.visibility and settings["min_visible"]:
            draft.keep(draft.visibility.shares[draft.ids] >= settings["min_visible"], "min_visible")
        return draft

    def _reduced(self, sample: Sample) -> Sample:
        """Halve an image while it has twice the detail that the output could ever show."""
        while self.size and max(sample.size) >= 2 * self.size * self.max_zoom:
            if min(sample.size) < 2:
                break
            sample = Sample.of(halve(sample.image), sample.instances.warped(scaling(0.5, 0.5)))
        return sample

    def _frame(
        self, draft: Draft, rng: Generator, size: int, canvas: Size, scale: Sequence[float]
    ) -> None:
        """Flip, resize, crop the overflow and pad, as one warp."""
        chance, jitter, left, top = rng.random(4).tolist()
        width, height = draft.scene.size
        jitter = scale[0] + jitter * (scale[1] - scale[0])
        zoom = max(1, round(jitter * size)) / max(width, height)
        matrix = placed((width, height), zoom, canvas, left, top)
        flip = chance < self.document["flip"]
        warp = Warp(mirrored((width, height)).then(matrix) if flip else matrix, canvas, MEAN_COLOUR)
        draft.add("resize", {"scale": jitter, "flip": flip}, warp)
        draft.drop_thinner_than(self.document["min_side_px"], "min_side_px")


def _checking(others: Others) -> Others:
    """The same source, with each of a caller's samples checked as it is drawn."""

    def checked(other: Sample) -> Sample:
        return checked_sample(other.image, other.boxes, other.labels, other.ignored, other.outlines)

    if not isinstance(others, Pool):
        return lambda rng: checked(others(rng))
    pool, read = copy.copy(others), others.read
    pool.read = lambda index: checked(read(index))
    return pool


def _restore(_: LoadedPlugins, *arguments: Any) -> Pipeline:
    return Pipeline(*arguments)
