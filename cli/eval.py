"""`detaug eval`"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from detaug.cli import options


class Protocol(StrEnum):
    coco = "coco"
    voc07 = "voc07"
    voc12 = "voc12"
    mask = "mask"


def evaluate(
    checkpoints: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[CHECKPOINT]...", help="Checkpoints, or run folders."),
    ] = None,
    detections: Annotated[
        list[Path] | None, typer.Option(help="A COCO results file to score. Repeatable.")
    ] = None,
    data: options.Data = None,
    images: options.Images = None,
    split: Annotated[
        str | None, typer.Option(help="The split to score. [default: the validation split]")
    ] = None,
    metric: Annotated[
        Protocol | None, typer.Option(help="The protocol. [default: the checkpoint's, or coco]")
    ] = None,
    ignore_classes: options.IgnoreClasses = None,
    official: Annotated[
        bool, typer.Option("--official", help="Score with pycocotools: slower, same figures.")
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option(help="A folder for report.html, Markdown, CSV and COCO results JSON."),
    ] = None,
    size: options.Size = None,
    tile: options.Tile = "auto",
    nms_iou: options.NmsIou = None,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Score checkpoints or a results file, and explain the score."""
    from detaug.detection import api
    from detaug.detection.reports import evaluation as report
    from detaug.detection.terminal import print_json

    options.load(plugins)
    evaluations = api.evaluate(
        *checkpoints or [],
        detections=detections or [],
        data=data,
        images=images,
        split=split,
        metric=metric.value if metric else None,
        official=official,
        ignore_classes=ignore_classes or (),
        out=out,
        **options.viewing(size, tile, nms_iou),
    )
    if as_json:
        print_json({"results": [evaluation.to_json() for evaluation in evaluations]})
    else:
        for table in report.evaluation_tables(evaluations):
            table.show()
