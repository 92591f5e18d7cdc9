"""Make a draft's boxes safe to train on, and refuse those in the wrong convention."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from detaug.detection.data.drafts import Draft
from detaug.detection.data.findings import FileError, Finding, Findings, Level
from detaug.detection.data.images import image_size
from detaug.detection.data.index import Split

_ROUNDING_PX = 1.5  # an overshoot up to this, or to 1% of the side, is rounding
_SYSTEMATIC = 0.1  # this share of a split's boxes is a convention, not a slip
_MIX_UP = "Are widths and heights mixed up with corners?"


def repair(draft: Draft, findings: Findings) -> Draft:
    """Clip boxes to their image, drop those with nothing left, and fill in sizes and areas."""
    split, owners = draft.split, draft.split.owners
    sizes = _sizes(draft, findings)
    known = sizes.all(axis=1)[owners]
    limits = np.tile(np.where(known[:, None], sizes[owners], 1 if draft.relative else np.inf), 2)
    written = split.boxes * limits if draft.relative else split.boxes
    boxes = written.clip(0, limits)

    finite = np.isfinite(written).all(axis=1)
    inverted = finite & (written[:, 2:] < written[:, :2]).any(axis=1)
    keep = finite & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    far = finite & _far_outside(written, limits)
    clipped = keep & ~far & (np.abs(written - boxes) > 1e-6).any(axis=1)
    _check_convention(draft, written, limits, inverted, far, findings)

    def report(level: Level, kind: str, rows: NDArray[np.bool_], what: str) -> None:
        for row in np.flatnonzero(rows):
            image = owners[row]
            corners = ", ".join(f"{value:.6g}" for value in written[row])
            box = f"{split.classes[split.labels[row]]!r} box ({corners})"
            where = f"{split.path(image).name} ({sizes[image, 0]} x {sizes[image, 1]})"
            findings.append(Finding(level, kind, draft.sources[image], f"{box} in {where} {what}"))

    report("warning", "box-missing", ~finite, "has no usable numbers; dropped.")
    report("warning", "box-inverted", inverted, f"ends before it starts; dropped. {_MIX_UP}")
    report("warning", "box-empty", finite & ~keep & ~inverted, "covers no pixels; dropped.")
    report("warning", "box-outside", keep & far, "reaches far outside; clipped.")
    report("note", "box-clipped", clipped, "passes the edge by a rounding error; clipped.")

    areas = np.where(split.areas > 0, split.areas, (boxes[:, 2:] - boxes[:, :2]).prod(axis=1))
    whole = replace(split, sizes=sizes, boxes=boxes, areas=areas)
    return replace(draft, split=whole.with_rows(keep), relative=False)


def _far_outside(boxes: NDArray[np.float64], limits: NDArray[np.float64]) -> NDArray[np.bool_]:
    slack = np.maximum(_ROUNDING_PX, 0.01 * np.where(np.isfinite(limits), limits, 0))
    return np.asarray(((boxes < -slack) | (boxes > limits + slack)).any(axis=1))


def _sizes(draft: Draft, findings: Findings) -> NDArray[np.int32]:
    """Take sizes from the images where none is declared, or where boxes disprove the declared."""
    split = draft.split
    sizes = split.sizes.copy()
    for image in np.flatnonzero(~sizes.all(axis=1)):
        sizes[image] = real = _real_size(split.path(image))
        if all(real) and not draft.relative and draft.sources[image] != split.paths[image]:
            message = f"no size for {split.path(image).name}; read {real[0]} x {real[1]} from it."
            findings.note("size-missing", draft.sources[image], message)
    if draft.relative:
        return sizes
    far = _far_outside(split.boxes, np.tile(sizes[split.owners], 2).astype(np.float64))
    if any(_fits_only_image(split, image) for image in np.unique(split.owners[far])):
        # The tool that wrote one wrong size wrote the rest, though their boxes happen to fit.
        for image in np.flatnonzero(split.sizes.all(axis=1)):
            width, height = sizes[image]
            real = _real_size(split.path(image))
            if all(real) and real != (width, height) and _fits(split, image, real):
                message = (
                    f"{split.path(image).name} is {real[0]} x {real[1]}, not {width} x {height} "
                    "as declared; the boxes are kept as they are."
                )
                findings.warn("size-wrong", draft.sources[image], message)
                sizes[image] = real
    return sizes


def _real_size(path: Path) -> tuple[int, int]:
    try:
        return image_size(path)
    except FileError:  # annotations can be read without pixels; `readable` reports the image
        return 0, 0


def _fits(split: Split, image: int, size: tuple[int, int]) -> bool:
    return not _far_outside(split.boxes[split.rows(image)], np.array(size * 2, float)).any()


def _fits_only_image(split: Split, image: int) -> bool:
    declared = split.sizes[image].all()
    return bool(declared) and _fits(split, image, _real_size(split.path(image)))


def _check_convention(
    draft: Draft,
    boxes: NDArray[np.float64],
    limits: NDArray[np.float64],
    inverted: NDArray[np.bool_],
    far: NDArray[np.bool_],
    findings: Findings,
) -> None:
    """A wrong convention also yields boxes that look valid, so dropping the rest is no repair."""
    sides = boxes[:, 2:] - boxes[:, :2]
    if inverted.sum() > max(1, _SYSTEMATIC * len(boxes)) or (inverted.any() and inverted.all()):
        rows, cause = inverted, f"end before they start. {_MIX_UP}"
    elif far.sum() > max(1, _SYSTEMATIC * len(boxes)) and (
        (sides > boxes[:, :2]).all() and (sides <= limits[:, 2:] + _ROUNDING_PX).all()
    ):
        rows, cause = far, f"reach far outside their image, and would all fit as corners. {_MIX_UP}"
    elif (
        not draft.relative
        and (sides > 0).any()
        and (np.abs(boxes) <= 2).all()
        and (sides <= 1).all()
    ):
        rows, cause = (
            np.ones(len(boxes), bool),
            "are under a pixel. Are they fractions, not pixels?",
        )
    else:
        return
    source = draft.sources[draft.split.owners[rows.argmax()]]
    message = f"{rows.sum():,} of the {len(boxes):,} boxes of split {draft.split.name!r} {cause}"
    findings.error("box-convention", source, message, int(rows.sum()))
