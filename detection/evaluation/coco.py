"""COCO's protocol, run by hotcoco or by pycocotools on a ground truth with fresh ids."""

import io
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any

import hotcoco
import numpy as np
from numpy.typing import NDArray

from detaug.augment.outlines import Outlines, column
from detaug.detection.data.formats.coco.segmentation import written_segmentation
from detaug.detection.data.index import Split
from detaug.detection.evaluation.detections import Detections
from detaug.detection.evaluation.matching import box_areas, finite, image_ranks, xywh
from detaug.detection.evaluation.scores import AREAS_PX, Scores, mean_of_known, summarise

# COCO has no "difficult" flag, and a crowd region would excuse every detection inside it. An
# object whose area is in no size range is ignored too, but is matched by ordinary IoU.
_OUTSIDE_EVERY_SIZE = 1e11

Columns = dict[str, NDArray[Any]]


def coco_scores(
    split: Split, detections: Detections, limit: int, official: bool, masks: bool = False
) -> Scores:
    """Score up to `limit` detections of each class in each image."""
    split, found = split.with_regions_by_class(), detections[finite(detections)]
    ranks = image_ranks(split) + 1
    truth: Columns = {
        "image_id": ranks[split.owners],
        "category_id": split.labels + 1,
        "bbox": xywh(split.boxes),
        "area": np.where(split.objects.difficult, _OUTSIDE_EVERY_SIZE, split.objects.areas),
        "iscrowd": split.objects.crowd.astype(int),
    }
    results: Columns = {
        "image_id": ranks[found.images],
        "category_id": found.labels + 1,
        "bbox": xywh(found.boxes),
        "area": box_areas(found.boxes),
        "score": found.scores,
    }
    if masks:
        truth["segmentation"] = _encoded(split.outlines, split.sizes[split.owners])
        results["segmentation"] = _encoded(found.outlines, split.sizes[found.images])
    sizes = enumerate(split.sizes[np.argsort(ranks)].tolist(), 1)
    images = [{"id": id_, "width": width, "height": height} for id_, (width, height) in sizes]
    categories = [{"id": label + 1, "name": name} for label, name in enumerate(split.classes)]
    limits = [min(1, limit), min(10, limit), limit]
    with redirect_stdout(io.StringIO()):  # pycocotools prints its progress
        evaluator = (_pycocotools if official else _hotcoco)(images, categories, truth, results)
        evaluator.params.maxDets = limits
        evaluator.evaluate()
        evaluator.accumulate()
    arrays = evaluator.eval
    return _summarise(split, np.asarray(arrays["precision"]), np.asarray(arrays["recall"]), limit)


def _encoded(outlines: Outlines | None, sizes: NDArray[np.int32]) -> NDArray[np.object_]:
    return column(map(written_segmentation, () if outlines is None else outlines, sizes.tolist()))


def _summarise(
    split: Split, precision: NDArray[np.float64], recall: NDArray[np.float64], limit: int
) -> Scores:
    """Average the arrays here, since pycocotools' own summary assumes a limit of 100.

    `precision` is (IoUs, recalls, classes, sizes, limits), and `recall` lacks the second axis.
    """
    ap = precision[..., -1].mean(axis=1)
    by_size = ap.mean(axis=0).T
    scores = summarise("coco", split.classes, by_size[0], ap[..., 0], by_size[1:])
    figures = {
        "AP": scores.map,
        "AP50": scores.map50,
        "AP75": scores.by_iou["0.75"],
        **{f"AP_{size}": value for size, value in scores.by_size.items()},
        **{
            name: mean_of_known(recall[:, :, 0, place])
            for place, name in enumerate(["AR1", "AR10", "AR"])
        },
        **{
            f"AR_{size}": mean_of_known(recall[:, :, place, -1])
            for place, size in enumerate(AREAS_PX, start=1)
        },
    }
    return replace(scores, coco=figures, max_detections=limit)


def _hotcoco(images: list[Any], categories: list[Any], truth: Columns, results: Columns) -> Any:
    if "segmentation" in truth:
        ours, found = (hotcoco.COCO(_document(images, categories, own)) for own in (truth, results))
        return hotcoco.COCOeval(ours, found, "segm")
    objects = hotcoco.COCO.from_arrays(
        images,
        categories,
        truth["image_id"],
        truth["category_id"],
        truth["bbox"],
        area=truth["area"],
        iscrowd=truth["iscrowd"],
    )
    rows = np.column_stack([results[key] for key in ("image_id", "bbox", "score", "category_id")])
    return hotcoco.COCOeval(objects, objects.load_res(rows.astype(np.float64)), "bbox")


def _pycocotools(images: list[Any], categories: list[Any], truth: Columns, results: Columns) -> Any:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def index(columns: Columns) -> Any:
        dataset = COCO()  # not `loadRes`, which fails on an empty list
        dataset.dataset = _document(images, categories, columns)
        dataset.createIndex()
        return dataset

    return COCOeval(index(truth), index(results), "segm" if "segmentation" in truth else "bbox")


def _document(images: list[Any], categories: list[Any], columns: Columns) -> dict[str, Any]:
    """Ids start at 1, as 0 means "unmatched"."""
    rows = zip(*(own.tolist() for own in columns.values()), strict=True)
    annotations = [dict(zip(columns, row, strict=True), id=n) for n, row in enumerate(rows, 1)]
    return {"images": images, "categories": categories, "annotations": annotations}
