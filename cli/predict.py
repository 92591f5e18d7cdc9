"""`detaug predict`"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from detaug.cli import options


def predict(
    checkpoint: options.Checkpoint,
    sources: Annotated[
        list[Path],
        typer.Argument(
            metavar="IMAGE_FOLDER_OR_VIDEO...", help="Folders are searched to any depth."
        ),
    ],
    out: Annotated[
        Path | None, typer.Option(help="A new or empty folder. [default: runs/predict]")
    ] = None,
    threshold: options.Threshold = None,
    max_detections: Annotated[
        int | None,
        typer.Option(
            min=1, max=100_000, help="The most in one image. [default: 1000, more if tiled]"
        ),
    ] = None,
    draw: Annotated[bool, typer.Option(help="Write each image with its boxes drawn on.")] = True,
    format_: Annotated[
        Literal["coco", "csv", "voc", "yolo", "label-studio"] | None,
        typer.Option("--format", case_sensitive=False, help="[default: coco and csv]"),
    ] = None,
    size: options.Size = None,
    tile: options.Tile = "auto",
    nms_iou: options.NmsIou = None,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Detect objects in images and videos; write them drawn, and as data or pre-labels."""
    from detaug.detection.inference.folder import list_images, predict_into
    from detaug.detection.inference.predictor import Predictor
    from detaug.detection.outputs import results_folder
    from detaug.detection.reports.prediction import prediction_table
    from detaug.detection.terminal import print_json

    options.load(plugins)
    root, images = list_images(sources)
    predictor = Predictor.load(checkpoint, **options.viewing(size, tile, nms_iou))
    with results_folder(out, "predict") as folder:
        tally = predict_into(
            folder, predictor, root, images, threshold, max_detections, draw=draw, format_=format_
        )
    if as_json:
        print_json(tally.to_json())
    else:
        prediction_table(tally).show()
