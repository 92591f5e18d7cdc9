"""Make a raw split's boxes safe to train on, and refuse those in the wrong convention."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from detaug.detection.data.checks.findings import FileError, Finding, Findings, Level
from detaug.detection.data.formats.raw import RawSplit
from detaug.detection.data.images.decode import image_size
from detaug.detection.data.index import Split

_ROUNDING_PX = 1.5  # an overshoot up to this, or to 1% of the side, is rounding
_SYSTEMATIC = 0.1  # this share of a split's boxes is a convention, not a slip
_MIX_UP = "Are widths and heights mixed up with corners?"


@np.errstate(invalid="ignore", over="ignore")  # infinite boxes are reported, not computed with
def repair(raw: RawSplit, findings: Findings) -> RawSplit:
    """Clip boxes to their image, drop those with nothing left, and fill in sizes and areas."""
    split, owners = raw.split, raw.split.owners
    sizes = _sizes(raw, findings)
    known = _throughout(sizes > 0)[owners]
    own, unknown = sizes[owners], 1.0 if raw.relative else np.inf
    extents = np.where(known[:, None], own, unknown)
    limits = np.tile(extents, 2)
    written = split.boxes * limits if raw.relative else split.boxes
    boxes = written.clip(0, limits)

    finite = _throughout(np.isfinite(written))
    inverted = finite & ~_throughout(written[:, 2:] >= written[:, :2])
    keep = finite & _throughout(boxes[:, 2:] > boxes[:, :2])
    far = finite & _far_outside(written, limits)
    clipped = keep & ~far & ~_throughout(np.abs(written - boxes) <= 1e-6)
    if mistake := _wrong_convention(raw, written, limits, inverted, far):
        findings.append(mistake)

    def report(level: Level, kind: str, rows: NDArray[np.bool_], what: str) -> None:
        for row in () if mistake else np.flatnonzero(rows):
            image = owners[row]
            corners = ", ".join(f"{value:.6g}" for value in written[row])
            box = f"{split.classes[split.labels[row]]!r} box ({corners})"
            where = f"{split.path(image).name} ({sizes[image, 0]} x {sizes[image, 1]})"
            shown = (str(split.path(image)),), tuple(written[row])
            message = f"{box} in {where} {what}"
            findings.append(Finding(level, kind, raw.sources[image], message, 1, *shown))

    report("warning", "box-missing", ~finite, "has no usable numbers; dropped.")
    report("warning", "box-inverted", inverted, f"ends before it starts; dropped. {_MIX_UP}")
    report("warning", "box-empty", finite & ~keep & ~inverted, "covers no pixels; dropped.")
    report("warning", "box-outside", keep & far, "reaches far outside; clipped.")
    report("note", "box-clipped", clipped, "passes the edge by a rounding error; clipped.")

    areas = np.where(
        split.objects.areas > 0, split.objects.areas, (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    )
    whole = replace(split.with_columns(boxes=boxes, areas=areas), sizes=sizes)
    whole = whole.with_outlines_scaled(limits[:, :2]) if raw.relative else whole
    return replace(raw, split=whole.with_rows(keep), relative=False)


def _throughout(rows: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return np.asarray(rows.all(axis=1))


def _far_outside(boxes: NDArray[np.float64], limits: NDArray[np.float64]) -> NDArray[np.bool_]:
    slack = np.maximum(_ROUNDING_PX, 0.01 * np.where(np.isfinite(limits), limits, 0))
    return np.asarray(((boxes < -slack) | (boxes > limits + slack)).any(axis=1))


def _sizes(raw: RawSplit, findings: Findings) -> NDArray[np.int32]:
    """Take sizes from the images where none is declared, or where boxes disprove the declared."""
    split = raw.split
    sizes = split.sizes.copy()
    for image in np.flatnonzero(~sizes.all(axis=1)).tolist():
        path, source = split.path(image), raw.sources[image]
        sizes[image] = width, height = _real_size(path)
        if source == str(path):  # no annotation file, so nothing depends on the size
            continue
        if raw.relative and not width:
            message = f"{path.name} cannot be read, so its boxes have no size in pixels."
            findings.warn("size-unknown", source, message)
        elif width and not raw.relative:
            message = f"no size for {path.name}; read {width} x {height} from the image."
            findings.note("size-missing", source, message)
    for image, real in {} if raw.relative else _disproved(split).items():
        message = (
            f"{split.path(image).name} is {real[0]} x {real[1]}, not {sizes[image, 0]} x "
            f"{sizes[image, 1]} as declared; the boxes are kept as they are."
        )
        findings.warn("size-wrong", raw.sources[image], message, images=[split.path(image)])
        sizes[image] = real
    return sizes


def _disproved(split: Split) -> dict[int, tuple[int, int]]:
    """Return the true size of images whose boxes fit it, and do not fit the declared size."""
    declared = _throughout(split.sizes > 0)
    far = _far_outside(split.boxes, np.tile(split.sizes[split.owners], 2).astype(np.float64))
    suspects = np.unique(split.owners[far & declared[split.owners]]).tolist()
    real = {image: _real_size(split.path(image)) for image in suspects}
    proven = {image: size for image, size in real.items() if _fits(split, image, size)}
    if not proven:
        return proven
    # A tool that wrote some sizes wrong wrote the rest too, though their boxes happen to fit.
    real = {image: _real_size(split.path(image)) for image in np.flatnonzero(declared).tolist()}
    differing = {i: size for i, size in real.items() if all(size) and size != tuple(split.sizes[i])}
    consistent = all(_fits(split, image, size) for image, size in differing.items())
    return differing if consistent and len(proven) >= _SYSTEMATIC * len(differing) else proven


def _real_size(path: Path) -> tuple[int, int]:
    try:
        return image_size(path)
    except FileError:  # annotations can be read without pixels; `readable` reports the image
        return 0, 0


def _fits(split: Split, image: int, size: tuple[int, int]) -> bool:
    boxes = split.boxes[split.rows(image)]
    return all(size) and not _far_outside(boxes, np.array(size * 2, np.float64)).any()


def _wrong_convention(
    raw: RawSplit,
    boxes: NDArray[np.float64],
    limits: NDArray[np.float64],
    inverted: NDArray[np.bool_],
    far: NDArray[np.bool_],
) -> Finding | None:
    """A wrong convention also yields boxes that look valid, so dropping the rest is no repair."""
    starts, sides = boxes[:, :2], boxes[:, 2:] - boxes[:, :2]
    slips = _SYSTEMATIC * len(boxes)
    fit_as_corners = ((starts < sides) & (sides <= limits[:, 2:] + _ROUNDING_PX)).all()
    under_a_pixel = _throughout((starts <= 1) & (sides > 0) & (sides <= 1))
    if inverted.sum() > max(1, slips) or (inverted.any() and inverted.all()):
        rows, cause = inverted, f"end before they start. {_MIX_UP}"
    elif far.sum() > max(2, slips) and fit_as_corners:
        rows, cause = far, f"reach far outside their image, and would fit as corners. {_MIX_UP}"
    elif not raw.relative and under_a_pixel.sum() > len(boxes) / 2:
        rows, cause = under_a_pixel, "are under a pixel. Are they fractions instead of pixels?"
    else:
        return None
    source = raw.sources[raw.split.owners[rows.argmax()]]
    message = f"{rows.sum():,} of the {len(boxes):,} boxes of split {raw.split.name!r} {cause}"
    return Finding("error", "box-convention", source, message, int(rows.sum()))
