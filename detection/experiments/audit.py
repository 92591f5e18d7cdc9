"""Count what an augmentation does to a data set's boxes, and which operation does it."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detaug.augment import Pipeline
from detaug.augment.draft import Draft
from detaug.augment.policies import all_steps
from detaug.augment.registry import find_op
from detaug.augment.visibility import Visibility
from detaug.detection.data.checks.verify import fitted_decoding, prepared
from detaug.detection.data.dataset import Dataset
from detaug.detection.data.index import Split
from detaug.detection.data.samples import Samples
from detaug.detection.data.scale import Scale
from detaug.detection.data.splits import default_train, evaluation_split
from detaug.detection.data.windows import Windows, decoded_sides, training_canvases, training_source
from detaug.detection.progress import progress_bar

FATES = ("dropped", "cut", "hidden")
SIZES = ("small", "medium", "large")
NOTICEABLE = 0.25  # the share of a box that must go for it to count as cut or hidden
GONE = 0.8  # past this share, what is left of an object teaches nothing

_SIZE_LIMITS = (32**2, 96**2)  # COCO's, by area in the image file
_WIPED_OUT = 2 / 3  # an ordinary random crop loses about half of small objects
_RARELY = 0.25
_ENOUGH = 20  # fewer cases than this support no warning


@dataclass
class BoxCounts:
    """Box draws of one class and size, and for each fate a count by the operation responsible."""

    boxes: int = 0
    added: int = 0  # by pasting or mixing; counted by class, not by size
    blame: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def share(self, fate: str) -> float:
        return self.blame[fate].total() / max(1, self.boxes)

    def culprits(self, *fates: str) -> list[str]:
        """The operation most to blame, then any other that caused a quarter of the cases."""
        counts = sum((self.blame[fate] for fate in fates), Counter[str]())
        ranked = enumerate(counts.most_common())
        return [op for rank, (op, cases) in ranked if not rank or 4 * cases >= counts.total()]


@dataclass
class Audit:
    classes: tuple[str, ...]
    images: int
    draws: int
    # By label and size; None stands for all of them.
    tallies: defaultdict[tuple[int | None, int | None], BoxCounts]
    crops_wanted: float = 0
    crops_made: int = 0

    def rows(self) -> Iterator[tuple[str | None, str | None, BoxCounts]]:
        for label in (*range(len(self.classes)), None):
            for size in (*range(len(SIZES)), None):
                if tally := self.tallies.get((label, size)):
                    name = None if label is None else self.classes[label]
                    yield name, None if size is None else SIZES[size], tally

    def warnings(self) -> list[str]:
        found = [
            f"{tally.share('gone'):.0%} of {name!r} boxes are dropped or almost wholly lost, "
            f"mostly to {tally.culprits('gone')[0]}. Weaken that step or lower its probability."
            for name, size, tally in self.rows()
            if name is not None and size is None
            if tally.boxes >= _ENOUGH and tally.share("gone") >= _WIPED_OUT
        ]
        if self.crops_wanted >= _ENOUGH and self.crops_made < _RARELY * self.crops_wanted:
            found.append(
                f"random_crop_image fires in only {self.crops_made / self.crops_wanted:.0%} of its "
                "turns. Lower min_object_covered, or widen the area and aspect ranges."
            )
        return found

    def to_json(self) -> dict[str, Any]:
        rows = [
            {"class": name, "size": size, "boxes": tally.boxes, "added": tally.added}
            | {fate: tally.share(fate) for fate in FATES}
            | {"by": {fate: dict(tally.blame[fate].most_common()) for fate in FATES}}
            for name, size, tally in self.rows()
        ]
        return {"images": self.images, "draws": self.draws, "rows": rows}


def training_images(dataset: Dataset, name: str | None) -> Split:
    """The named split, else the training split with nothing held out, else the only one."""
    if name:
        return evaluation_split(dataset, name)
    return default_train(dataset) if len(dataset.splits) > 1 else evaluation_split(dataset)


def as_trained_on(dataset: Dataset, split: Split, count: int, seed: int) -> Split:
    """Up to `count` of the images, with the boxes and the pixels that training would give them."""
    drawn = np.random.default_rng(seed).permutation(len(split))[:count]
    split = prepared(dataset, split.subset(np.sort(drawn)), skip=True)
    return replace(split, decoding=fitted_decoding(split, dataset.probes)[0])


class TrainingView:
    """A split as training shows it under one pipeline: decoded, cut and on its canvases."""

    def __init__(
        self,
        split: Split,
        pipeline: Pipeline,
        scale: Scale,
        square: bool = False,
        kind: type[Samples] = Samples,
    ) -> None:
        self.pipeline = pipeline
        self.samples = kind(split, decoded_sides(split.sizes, scale, pipeline.max_zoom))
        self._source = training_source(self.samples, scale, square)
        self._canvases = training_canvases(split.sizes, scale, square)

    def draw(
        self, image: int, seed: list[int], watch: bool = False
    ) -> tuple[Draft, NDArray[np.intp], NDArray[np.bool_]]:
        """One augmentation, the image's rows that it started from, and which were ignored."""
        rng, (width, height) = np.random.default_rng(seed), self._canvases[image].tolist()
        if isinstance(self._source, Windows):
            sample, rows = self._source.cut_with_rows(image, rng)
        else:
            rows = np.arange(len((sample := self.samples[image]).labels))
        draft = self.pipeline.choose(
            sample, rng, canvas=(width, height), others=self._source.draw, watch=watch
        )
        return draft, rows, sample.ignored


def audit(
    pipeline: Pipeline,
    split: Split,
    scale: Scale,
    draws: int = 2000,
    seed: int = 0,
    *,
    square: bool = False,
) -> Audit:
    """Make `draws` draws, spread evenly over the images, or over a random subset of many."""
    families = {find_op(step["op"]).family for step in all_steps(pipeline.document)}
    # Only a plug-in can move boxes by what it sees, so the others need no image decoded.
    kind = Samples if "plugin" in families else _Blanks
    view = TrainingView(split.as_needed_by(pipeline.document), pipeline, scale, square, kind)
    order = np.random.default_rng(seed).permutation(len(split))
    result = Audit(split.classes, min(draws, len(split)), draws, defaultdict(BoxCounts))
    sizes = np.searchsorted(_SIZE_LIMITS, split.objects.areas, side="right")
    with progress_bar("Auditing", draws) as advance:
        for number, image in enumerate(np.resize(order, draws).tolist()):
            draft, shown, ignored = view.draw(image, [seed, number], watch=True)
            rows, counted = split.rows(image).start + shown, np.flatnonzero(~ignored).tolist()
            labels, buckets = split.labels[rows].tolist(), sizes[rows].tolist()
            assert draft.visibility
            if any(choice.op == "rare_classes" and choice.acted for choice in draft.choices):
                counted = []  # another image took this one's turn, which harms no box
            added = (draft.ids >= len(labels)) & ~draft.scene.instances.ignored
            for label in draft.scene.labels[added].tolist():
                for key in product((label, None), [None]):
                    result.tallies[key].added += 1
            for box in counted:
                fates = list(_fates(draft.visibility, box))
                for key in product((labels[box], None), (buckets[box], None)):
                    result.tallies[key].boxes += 1
                    for fate, op in fates:
                        result.tallies[key].blame[fate][op] += 1
            for choice in draft.choices:
                if choice.op == "random_crop_image":
                    result.crops_wanted += 1 - choice.arguments["random_coef"]
                    result.crops_made += choice.acted
            advance(1)
    return result


def _fates(visibility: Visibility, box: int) -> Iterator[tuple[str, str]]:
    """What became of a box, each with the operation that did most of it."""
    losses = sorted(visibility.losses.get(box, ()), key=lambda loss: -loss.share)
    if op := visibility.dropped_by.get(box):
        op = losses[0].op if op == "min_visible" else op
        yield from (("dropped", op), ("gone", op))
        return
    for fate in "cut", "hidden":
        own = [loss for loss in losses if loss.kind == fate]
        if math.fsum(loss.share for loss in own) >= NOTICEABLE:
            yield fate, own[0].op
    if math.fsum(loss.share for loss in losses) >= GONE:
        yield "gone", losses[0].op


class _Blanks(Samples):
    """Images of the right size that take no memory."""

    def image(self, index: int) -> NDArray[np.uint8]:
        width, height = self.size(index)
        return np.broadcast_to(np.uint8(128), (height, width, 3))
