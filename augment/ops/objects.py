"""Operations that add and remove whole objects."""

from typing import Annotated, Literal

import numpy as np
import shapely
from numpy.random import Generator
from numpy.typing import NDArray
from pydantic import Field

from detaug.augment.cuts import Cut, Patch, Shape, around
from detaug.augment.errors import InputError
from detaug.augment.geometry import Boxes, BoxRule, Rect, Size, areas, shared_areas, shift
from detaug.augment.instances import Instances
from detaug.augment.outlines import known, or_boxes, valid, within
from detaug.augment.parameters import Degrees, Fraction, Length, Range, Zoom
from detaug.augment.registry import occasional_zoom, op
from detaug.augment.sample import Sample
from detaug.augment.scene import Scene
from detaug.augment.steps import Cover, SetBoxes, Step

Count = Annotated[int, Field(ge=0, le=200)]

_PLACES_TRIED = 24
_ANYWHERE = (1.0, 1.0)
_MOSTLY = 0.7


@op(
    zoom=occasional_zoom,
    mixes=True,
    by_class=lambda given: given["rare_classes"],
)
def paste(
    scene: Scene,
    rng: Generator,
    count: Range[Count] = (1, 8),
    scale: Range[Zoom] = (0.7, 1.3),
    rare_classes: Fraction = 0.0,
    shape: Shape = "box",
    margin: Fraction = 0.08,
    flip: Fraction = 0.0,
    degrees: Range[Degrees] = (0, 0),
    box_rule: BoxRule = "corners",
    recolour: Fraction = 0.0,
    drift: tuple[Fraction, Fraction] = _ANYWHERE,
    max_cover: Fraction = 0.25,
    max_neighbour: Fraction = 0.4,
    neighbours: Literal["skip", "keep"] = "skip",
    empty_patches: Range[Count] = (0, 0),
    hide: Fraction = 0.0,
) -> list[Step]:
    """Cut up to `count` objects out of other images, and blend them into this one.

    Each is cut with a `margin`, a share of its sides, over which it fades out. `shape` cuts along
    the box, the ellipse inside it, the pixels whose colour differs from the cut's rim, or the
    object's outline if it has one. With chance `rare_classes`, the class is drawn evenly first.
    An object is scaled by `scale`,
    mirrored with chance `flip`, turned by `degrees`, and made up to `recolour` brighter or darker
    with a slight tint. It lands within `drift`, shares of the width and height, of where it was,
    and is left out if every place tried would cover more than `max_cover` of some box. A cut that
    holds more than `max_neighbour` of another object is skipped, or with `neighbours: keep`
    brings that object's box along. `empty_patches` pastes background too, so that a seam does not
    mark an object. `hide` is the chance that each of this image's own objects is covered with
    background and loses its box.
    """
    room = _Room(scene, max_cover)
    steps = _hidden(scene, rng, room, hide, margin) if hide else []
    empties, objects = (int(rng.integers(low, high + 1)) for low, high in (empty_patches, count))
    added: list[Instances] = []
    for number in range(empties + objects):
        if not (drawn := _draw_object(scene, rng, rare_classes)):
            continue
        other, row = drawn
        solid = tuple(other.boxes[row].tolist())
        rect = around(solid, margin, other.size)
        if not rect[2] or solid[2] <= solid[0] or solid[3] <= solid[1]:
            continue
        if number < empties:
            rows, cut = np.arange(0), _emptied(Cut(other.image, rect, solid, shape), other, rng)
        elif shape == "outline" and other.outlines is not None and other.outlines[row]:
            rows, cut = _outlined(other, np.array([row]), rect)
        else:
            rows = _held(other, row, rect, max_neighbour)
            cut = Cut(other.image, rect, solid, shape if len(rows) == 1 else "box")
            if (len(rows) > 1 and neighbours == "skip") or other.ignored[rows].any():
                continue
        if not cut:
            continue
        size, mirror, turn = rng.random(3).tolist()
        zoom = (scale[0] + size * (scale[1] - scale[0])) * max(scene.size) / max(other.size)
        patch = Patch(cut, zoom, mirror < flip, degrees[0] + turn * (degrees[1] - degrees[0]))
        was = [(cut.rect[axis] + cut.rect[axis + 2]) / (2 * other.size[axis]) for axis in (0, 1)]
        if not (corner := room.claim(_places(rng, patch.size, scene.size, was, drift))):
            continue
        steps.append(patch.at(*corner, _gains(rng, recolour) if recolour else None))
        if outlined := scene.instances.outlines is not None:
            steps.append(Cover(patch.covering(*corner)))
        if len(rows):
            held = _brought(scene, other.instances[rows], rect, mirror < flip)
            held = held.warped(patch.matrix.then(shift(*corner)), box_rule)
            room.add(held.boxes)
            if outlined:  # at once, since the next patch may cover it
                steps.append(held)
            else:
                added.append(held)
    return [*steps, Instances.joined(added)] if added else steps


@op(zoom=occasional_zoom, mixes=True, outlines=True)
def copy_paste(
    scene: Scene,
    rng: Generator,
    scale: Range[Zoom] = (0.8, 1.2),
    flip: Fraction = 0.5,
    least_side_px: Length = 17,
) -> list[Step]:
    """Paste some of another image's objects along their outlines, in their own arrangement.

    That image is scaled by `scale` and mirrored with chance `flip`, and any number of its objects
    is equally likely. One that lies mostly inside them comes too. What they cover leaves the
    outlines and boxes beneath. A covered object is dropped if under half of it is left, and no
    more than a square of `least_side_px`.
    """
    other = scene.other(rng, "copy_paste")
    if other.outlines is None:
        raise InputError("copy_paste needs outlines: give the other samples masks, or use paste.")
    size, mirror, *places = rng.random(6).tolist()
    zoom = (scale[0] + size * (scale[1] - scale[0])) * max(scene.size) / max(other.size)
    width, height = (min(int(a / zoom), b) for a, b in zip(scene.size, other.size, strict=True))
    x, y = int(places[0] * (other.size[0] - width)), int(places[1] * (other.size[1] - height))
    rect = x, y, x + width, y + height
    rows = rng.permutation(np.flatnonzero(known(other.outlines) & ~other.ignored))
    if not (width and height and len(rows)):
        return []
    rows, cut = _outlined(other, rows[: rng.integers(1, len(rows) + 1)], rect)
    if not cut:
        return []
    patch = Patch(cut, zoom, mirror < flip)
    left, top = (int(places[2 + n] * (scene.size[n] - patch.size[n])) for n in (0, 1))
    held = _brought(scene, other.instances[rows], rect, mirror < flip)
    return [
        patch.at(left, top),
        Cover(patch.covering(left, top), scene.pixels(least_side_px) ** 2),
        held.warped(patch.matrix.then(shift(left, top)), "outline"),
    ]


def _outlined(
    sample: Sample, rows: NDArray[np.intp], rect: Rect
) -> tuple[NDArray[np.intp], Cut | None]:
    """The cut along some objects' outlines, and the rows of all that it mostly holds."""
    shapes = valid(within(or_boxes(sample.outlines, sample.boxes), rect))
    outline = shapely.union_all(shapes[rows])
    held = shapely.area(shapely.intersection(shapes, outline)) > _MOSTLY * shapely.area(shapes)
    cut = Cut(sample.image, rect, rect, "outline", outline) if held.any() else None
    return np.flatnonzero(held), cut


def _brought(scene: Scene, held: Instances, rect: Rect, mirror: bool) -> Instances:
    """Objects as the cut in `rect` shows them."""
    return held.replace(
        boxes=np.minimum(np.maximum(held.boxes, rect[:2] * 2), rect[2:] * 2).astype(np.float32),
        labels=scene.mirrored(held.labels) if mirror else held.labels,
        outlines=None if held.outlines is None else within(held.outlines, rect),
    )


class _Room:
    """The objects of an image, and how many more pixels of each may be covered."""

    def __init__(self, scene: Scene, max_cover: float) -> None:
        self._max_cover = max_cover
        self._boxes = scene.boxes
        self._spare = np.where(scene.instances.ignored, np.inf, max_cover * areas(scene.boxes))

    def claim(self, rects: Boxes, removing: int | None = None) -> tuple[int, int] | None:
        """Take the first rectangle that covers no object too much, and return its corner."""
        covered = shared_areas(rects, self._boxes)
        if removing is not None:
            covered[:, removing] = 0
        fits = (covered <= self._spare).all(axis=1)
        if not fits.any():
            return None
        first = fits.argmax()
        self._spare = self._spare - covered[first]
        if removing is not None:
            self._spare[removing] = np.inf
        return int(rects[first, 0]), int(rects[first, 1])

    def add(self, boxes: Boxes) -> None:
        self._boxes = np.concatenate([self._boxes, boxes])
        self._spare = np.concatenate([self._spare, self._max_cover * areas(boxes)])


def _draw_object(scene: Scene, rng: Generator, by_class: float) -> tuple[Sample, int] | None:
    if by_class and rng.random() < by_class:
        return scene.other_by_class(rng, "paste's rare_classes")
    other = scene.other(rng, "paste")
    rows = (~other.ignored).nonzero()[0]
    return (other, int(rows[int(rng.random() * len(rows))])) if len(rows) else None


def _held(sample: Sample, row: int, rect: Rect, max_neighbour: float) -> NDArray[np.intp]:
    """The rows of an object, of neighbours that its cut shows, and of ignored regions in it."""
    inside = shared_areas(np.array([rect], np.float32), sample.boxes)[0]
    held = inside > max_neighbour * areas(sample.boxes) * ~sample.ignored
    held[row] = True
    rows: NDArray[np.intp] = held.nonzero()[0]
    return rows


def _emptied(cut: Cut, source: Sample, rng: Generator) -> Cut | None:
    """The same cut, moved to a part of its image where there is no box."""
    x0, y0, x1, y1 = cut.rect
    rects = _places(rng, (x1 - x0, y1 - y0), source.size, (0.5, 0.5), _ANYWHERE)
    free = rects[~shared_areas(rects, source.boxes).any(axis=1)]
    return cut.moved(int(free[0, 0]), int(free[0, 1])) if len(free) else None


def _hidden(scene: Scene, rng: Generator, room: _Room, chance: float, margin: float) -> list[Step]:
    steps: list[Step] = []
    kept = np.ones(len(scene.boxes), bool)
    for row in np.flatnonzero((rng.random(len(kept)) < chance) & ~scene.instances.ignored):
        solid, other = tuple(scene.boxes[row].tolist()), scene.other(rng, "paste")
        rect = around(solid, margin, scene.size)
        cut = _emptied(Cut(other.image, rect, solid), other, rng) if rect[2] else None
        if cut and (corner := room.claim(np.array([rect], np.float32), removing=int(row))):
            steps.append((patch := Patch(cut, 1)).at(*corner))
            steps += [] if scene.instances.outlines is None else [Cover(patch.covering(*corner))]
            kept[row] = False
    return [*steps, SetBoxes(scene.boxes[kept], np.flatnonzero(kept))] if steps else []


def _places(
    rng: Generator,
    size: Size,
    within: Size,
    centre: list[float] | tuple[float, float],
    drift: tuple[float, float],
) -> Boxes:
    """Rectangles of `size` in an image, centred within `drift` of `centre`; both are shares."""
    lows, spans = [], []
    for length, whole, middle, reach in zip(size, within, centre, drift, strict=True):
        if length > whole:
            return np.empty((0, 4), np.float32)
        low, high = (
            min(max(round((middle + way) * whole - length / 2), 0), whole - length)
            for way in (-reach, reach)
        )
        lows.append(low)
        spans.append(high - low + 1)
    (x, y), (width, height) = lows, size
    corners = np.floor(rng.random((_PLACES_TRIED, 2)) * spans)
    rects = np.concatenate([corners, corners], axis=1, dtype=np.float32)
    rects += np.array((x, y, x + width, y + height), np.float32)
    return rects


def _gains(rng: Generator, recolour: float) -> NDArray[np.float64]:
    light, *tint = rng.uniform(-recolour, recolour, 4).tolist()
    gains: NDArray[np.float64] = (1 + light) * (1 + np.array(tint) / 4)
    return gains
