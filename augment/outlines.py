"""Objects' outlines as polygons. They move as points, and become pixels only at the end."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import cv2
import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray
from pycocotools import mask as coco_masks

from detaug.augment.geometry import Affine, Points, Rect, Size, overlap, shift

Outline = Any  # a Shapely polygon or multipolygon in pixel edges; None if the object has none
Outlines = NDArray[np.object_]
Mask = NDArray[np.bool_]
Rle = dict[str, Any]  # COCO's run-length encoding

NOTHING = shapely.Polygon()
_AREAS = (shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON)


def column(outlines: Iterable[Outline]) -> Outlines:
    return np.fromiter(outlines, object)


def known(outlines: Outlines) -> NDArray[np.bool_]:
    return np.asarray(shapely.is_geometry(outlines))


def from_polygons(polygons: Iterable[ArrayLike]) -> Outline:
    """The parts of one object, each a list of points, flat or in pairs. They may overlap."""
    parts = [np.asarray(polygon, np.float64).reshape(-1, 2) for polygon in polygons]
    if not all(np.isfinite(part).all() for part in parts):
        raise ValueError("a polygon has a point that is not a number")
    rings = [shapely.polygons(part) for part in parts if len(part) > 2]
    return shapely.multipolygons(rings) if rings else None


def from_mask(mask: NDArray[Any], left: int = 0, top: int = 0) -> Outline:
    """Trace the edges of a mask's pixels, so that drawing the result gives the same mask."""
    pixels = np.ascontiguousarray(mask != 0).view(np.uint8)
    if not pixels.any():
        return NOTHING
    x, y, width, height = cv2.boundingRect(pixels)
    # Contours run through pixel centres. At twice the size, each rounds to the edge beside it.
    doubled = pixels[y : y + height, x : x + width].repeat(2, 0).repeat(2, 1)
    contours, tree = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    owners = np.where(tree[0, :, 3] < 0, np.arange(len(contours)), tree[0, :, 3])
    order = np.lexsort((tree[0, :, 3] >= 0, owners))  # each shell, and then its holes
    points = (np.concatenate([contours[n][:, 0] for n in order]) + 1) // 2 + (left + x, top + y)
    ring_of = np.repeat(np.arange(len(order)), [len(contours[n]) for n in order])
    rings = shapely.linearrings(points, indices=ring_of)
    parts = np.unique(owners[order], return_inverse=True)[1]
    return shapely.multipolygons(shapely.polygons(rings, indices=parts))


def polygons_of(outline: Outline) -> list[Points]:
    """Each part as one list of points, which reaches any holes along a line and back."""
    polygons = []
    for part in shapely.get_parts(outline):
        if rings := [shapely.get_coordinates(ring) for ring in shapely.get_rings(part)]:
            polygons.append(as_one(rings))
    return polygons


def as_one(rings: Sequence[Points]) -> Points:
    """Join rings by lines of no width. A point that two of them enclose is outside."""
    first, *others = (
        ring if (ring[0] == ring[-1]).all() else np.vstack([ring, ring[:1]]) for ring in rings
    )
    return np.vstack([first, *(piece for ring in others for piece in (ring, first[:1]))])[:-1]


def to_rle(outline: Outline, size: Size) -> Rle:
    """The pixels that COCO's own tools give to the outline."""
    parts = [part.ravel().tolist() for part in polygons_of(outline) if len(part) > 2]
    rle: Rle = coco_masks.merge(coco_masks.frPyObjects(parts or [[0] * 6], size[1], size[0]))
    return rle


def from_rle(rle: Rle) -> Mask:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of NumPy 2
        return np.asarray(coco_masks.decode(rle), bool)


def to_patch(outline: Outline, size: Size) -> tuple[tuple[slice, slice], Mask]:
    """The rows and columns of a `size` image that hold the outline, and its mask there."""
    x0, y0, x1, y1 = np.nan_to_num(shapely.bounds(outline)).tolist()
    x0, y0, x1, y1 = overlap((int(x0), int(y0), int(x1) + 1, int(y1) + 1), (0, 0, *size))
    if not x1:
        return np.s_[:0, :0], np.zeros((0, 0), bool)
    rle = to_rle(moved(outline, shift(-x0, -y0)), (x1 - x0, y1 - y0))
    return np.s_[y0:y1, x0:x1], from_rle(rle)


def to_masks(outlines: Iterable[Outline], size: Size) -> Mask:
    """(N, H, W). An object without an outline has no pixel."""
    patches = [to_patch(outline, size) for outline in outlines]
    masks = np.zeros((len(patches), size[1], size[0]), bool)
    for mask, (place, patch) in zip(masks, patches, strict=True):
        mask[place] = patch
    return masks


def moved(outlines: Any, matrix: Affine) -> Any:
    """One outline or a column of them."""
    return shapely.transform(outlines, matrix.move)


def scaled(outlines: Outlines, factors: NDArray[Any]) -> Outlines:
    """Scale each outline by its own row of the (N, 2) `factors`."""
    points, rows = shapely.get_coordinates(outlines, return_index=True)
    return np.asarray(shapely.set_coordinates(outlines.copy(), points * factors[rows]))


def valid(outlines: Outlines) -> Outlines:
    """Plain areas, which can be cut: people draw polygons that cross themselves."""
    outlines = outlines.copy()
    broken = known(outlines) & ~shapely.is_valid(outlines)
    outlines[broken] = shapely.make_valid(
        outlines[broken], method="structure", keep_collapsed=False
    )
    mixed = known(outlines) & ~np.isin(shapely.get_type_id(outlines), _AREAS)
    outlines[mixed] = shapely.buffer(outlines[mixed], 0)  # which drops lines and points
    return outlines


def within(outlines: Outlines, rect: Rect) -> Outlines:
    bounds = shapely.bounds(outlines)
    if (rows := ((bounds[:, :2] < rect[:2]) | (bounds[:, 2:] > rect[2:])).any(1)).any():
        outlines = outlines.copy()
        outlines[rows] = valid(shapely.intersection(valid(outlines[rows]), shapely.box(*rect)))
    return outlines


def without(outlines: Outlines, cover: Outline) -> tuple[Outlines, NDArray[np.intp]]:
    """What a cover leaves of each outline, and the rows that it touched."""
    bounds, reach, left = shapely.bounds(outlines), shapely.bounds(cover), outlines.copy()
    rows = np.flatnonzero(((bounds[:, :2] < reach[2:]) & (bounds[:, 2:] > reach[:2])).all(1))
    near = valid(outlines[rows])
    rest = valid(shapely.difference(near, valid(column([cover]))))
    touched = shapely.area(rest) < shapely.area(near) - 1e-6
    left[rows[touched]] = rest[touched]
    return left, rows[touched]


def moved_inside(outlines: Outlines, rect: Rect, matrix: Affine) -> Outlines:
    """Warp what lies in a rectangle as an image of its own, and leave the rest."""
    left, rows = without(outlines, shapely.box(*rect))
    matrix = shift(-rect[0], -rect[1]).then(matrix).then(shift(*rect[:2]))
    inside = within(moved(within(outlines[rows], rect), matrix), rect)
    left[rows] = valid(shapely.union(left[rows], valid(inside)))
    return left


def or_boxes(outlines: Outlines | None, boxes: NDArray[Any]) -> Outlines:
    """Each object's outline, or else its box."""
    rectangles = np.asarray(shapely.box(*boxes.T))
    return rectangles if outlines is None else np.where(known(outlines), outlines, rectangles)


def boxes_around(outlines: Outlines) -> NDArray[np.float32]:
    """All zeros for an outline with nothing left."""
    return np.asarray(np.nan_to_num(shapely.bounds(outlines)), np.float32)
