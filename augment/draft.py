"""A sample being augmented: boxes move as each step is chosen, and pixels wait until the end."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from detaug.augment.errors import InputError
from detaug.augment.execute import execute
from detaug.augment.geometry import Affine, BoxRule, Size
from detaug.augment.instances import Instances
from detaug.augment.outlines import boxes_around, known, moved_inside, or_boxes, without
from detaug.augment.sample import MAX_SIDE, Image, Sample, size_of
from detaug.augment.scene import Scene
from detaug.augment.steps import Cover, Inside, PixelStep, Redraw, SetBoxes, Step, Warp
from detaug.augment.visibility import Visibility

_SLIVER_PX = 0.01  # thinner than this, a box is only the rounding error of one that left


class Choice(NamedTuple):
    """An operation whose turn came, with the values drawn for it."""

    op: str
    arguments: Mapping[str, Any]
    acted: bool  # False when it found nothing to do, as when no crop met the constraints


class Draft:
    def __init__(
        self, image: Image, scene: Scene, *, box_rule: BoxRule, nearest: bool, watch: bool
    ) -> None:
        self.scene = scene
        self.ids = np.arange(len(scene.boxes))  # each box's row in the input
        self.choices: list[Choice] = []
        self.steps: list[PixelStep] = []  # not yet executed
        self.visibility = Visibility(scene.boxes) if watch else None
        self._image, self._box_rule, self._nearest = image, box_rule, nearest
        self._box_count = len(scene.boxes)

    def add(
        self, op: str, arguments: Mapping[str, Any], steps: Step | Sequence[Step] | None
    ) -> None:
        """Take what an operation returned."""
        if not isinstance(steps, list | tuple):
            steps = [] if steps is None else [steps]  # type: ignore[list-item]
        self.choices.append(Choice(op, arguments, bool(steps)))
        for step in steps:
            if isinstance(step, PixelStep):
                self.steps.append(step)
                if self.visibility:
                    self.visibility.follow(step, op)
                if isinstance(step, Warp):
                    self._warp(step, op)
                elif isinstance(step, Inside) and self.scene.instances.outlines is not None:
                    self._inside(step, op)
            elif isinstance(step, Cover):
                self._cover(step, op)
            elif isinstance(step, SetBoxes):
                self._set(step, self.scene.size, op)
            elif isinstance(step, Instances):
                self._extend(step, op)
            elif isinstance(step, Redraw):
                self._image, boxes = step.function(self.render())
                self.steps = []
                given = self.scene.instances.outlines
                if given is not None and boxes.outlines is None and len(boxes.boxes):
                    raise InputError(
                        f"op {op!r} cannot carry outlines: its Redraw must return them, as "
                        "SetBoxes(..., outlines=)."
                    )
                self._set(boxes, size_of(self._image), op)
                if self.visibility:
                    self.visibility.place(self.ids, self.scene.boxes)
            else:
                raise InputError(
                    f"op {op!r} returned a {type(step).__name__}; return steps such as "
                    "Pixels(function) from detaug.augment.steps, or None."
                )

    def keep(self, rows: NDArray[Any], op: str) -> None:
        before, self.ids = self.ids, self.ids[rows]
        self.scene = Scene(self.scene.size, self.scene.instances[rows], *self.scene[2:])
        if self.visibility:
            gone = set(before.tolist()) - set(self.ids.tolist())
            self.visibility.dropped_by.update(dict.fromkeys(gone, op))

    def drop_thinner_than(self, side_px: float, op: str) -> None:
        boxes = self.scene.boxes
        sides = boxes[:, 2:] - boxes[:, :2]
        if len(sides) and np.minimum.reduce(sides, axis=None) < side_px:
            self.keep(sides.min(axis=1) >= side_px, op)

    def render(self) -> Image:
        return execute(self._image, self.steps, nearest=self._nearest)

    def finish(self) -> Sample:
        """Execute the steps. The result shares no memory with the input."""
        return Sample.of(self.render(), self.scene.instances.copy())

    def _warp(self, step: Warp, op: str) -> None:
        if max(step.size) > MAX_SIDE:
            raise InputError(f"op {op!r} made a {step.size} image; the limit is {MAX_SIDE:,} px.")
        instances, (a, b, _, c, d, _) = self.scene.instances, step.matrix
        if self.scene.mirror_labels and a * d < b * c:
            instances = instances.replace(labels=self.scene.mirrored(instances.labels))
        if len(self.ids):
            rule = step.box_rule or self._box_rule
            instances = instances.warped(step.matrix, rule)
            if step.clip_boxes:
                instances = instances.clipped(step.size).ruled(rule)
            elif instances.outlines is not None:
                instances = instances.replace(outlines=instances.clipped(step.size).outlines)
        self._place(instances, step.size, op)

    def _inside(self, step: Inside, op: str) -> None:
        (x0, y0, x1, y1), inner, instances = step.rect, step.step, self.scene.instances
        if isinstance(inner, Inside):
            left, top, right, bottom = inner.rect
            rect = x0 + left, y0 + top, min(x1, x0 + right), min(y1, y0 + bottom)
            self._inside(Inside(rect, inner.step), op)
        elif isinstance(inner, Warp) and instances.outlines is not None:
            outlines = moved_inside(instances.outlines, step.rect, inner.matrix)
            self._place(instances.replace(outlines=outlines), self.scene.size, op)

    def _cover(self, step: Cover, op: str) -> None:
        size, instances = self.scene[:2]
        before = or_boxes(instances.outlines, instances.boxes)
        left, rows = without(before, step.outline)
        if instances.outlines is not None:
            instances = instances.replace(outlines=np.where(known(instances.outlines), left, None))  # type: ignore[call-overload]
        if step.least_px is not None:
            rows, boxes = rows[~instances.ignored[rows]], instances.boxes.copy()
            least = np.minimum(step.least_px, shapely.area(before[rows]) / 2)
            boxes[rows] = boxes_around(left[rows]) * (shapely.area(left[rows]) > least)[:, None]
            instances = instances.replace(boxes=boxes)
        self._place(instances, size, op)

    def _set(self, step: SetBoxes, size: Size, op: str) -> None:
        if step.rows is not None:
            self.keep(step.rows, op)
        boxes = np.asarray(step.boxes, np.float32)
        if boxes.shape != self.scene.boxes.shape:
            raise InputError(
                f"op {op!r} returned boxes of shape {boxes.shape} for {len(self.ids)} rows."
            )
        labels = self.scene.labels if step.labels is None else step.labels
        outlines = self.scene.instances.outlines if step.outlines is None else step.outlines
        instances = self.scene.instances.replace(boxes=boxes, labels=labels, outlines=outlines)
        self._place(instances.clipped(size), size, op)

    def _extend(self, added: Instances, op: str) -> None:
        size, instances = self.scene[:2]
        self.ids = np.concatenate([self.ids, self._box_count + np.arange(len(added))])
        self._box_count += len(added)
        if self.visibility:
            self.visibility.add(added.boxes)
            self.visibility.follow(Warp(Affine(), size), op)
        instances = Instances.joined([instances, added]).clipped(size)
        self._place(instances.ruled(self._box_rule), size, op)

    def _place(self, instances: Instances, size: Size, op: str) -> None:
        self.scene = Scene(size, instances, *self.scene[2:])
        self.drop_thinner_than(_SLIVER_PX, op)
