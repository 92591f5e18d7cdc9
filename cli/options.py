"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

Recipe = Annotated[str, typer.Argument(metavar="CONFIG", help="A recipe's name or a YAML file.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Settings to change, such as train.epochs=20."),
]
Data = Annotated[
    Path | None,
    typer.Option("--data", help="A data set's folder, annotation file or data.yaml."),
]
Images = Annotated[
    Path | None,
    typer.Option("--images", help="Where the images are, when --data names only annotations."),
]
Plugins = Annotated[
    list[Path] | None,
    typer.Option("--plugin", help="A Python file with your operations, detectors or trainers."),
]
StartFrom = Annotated[
    Path | None,
    typer.Option(
        "--from", help="A checkpoint, hf:NAME_OR_FOLDER or torchvision:NAME to start from."
    ),
]
DataOverrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[data.KEY=VALUE]...", help="How to read the data, as in training."),
]
Size = Annotated[
    int | None, typer.Option(help="Scale each image's long side to this. [default: as learned]")
]
Tile = Annotated[
    str,
    typer.Option(metavar="auto|off|PX", help="Run large images in tiles; PX is a tile's side."),
]
NmsIou = Annotated[
    float | None, typer.Option(help="Drop the weaker of boxes that overlap more. [default: 0.5]")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]
Checkpoint = Annotated[
    Path, typer.Argument(metavar="CHECKPOINT", help="A checkpoint, or a run's folder.")
]
Threshold = Annotated[
    float | None,
    typer.Option(help="The lowest score that counts. [default: the best F1 at validation]"),
]
IgnoreClasses = Annotated[
    list[str] | None,
    typer.Option("--ignore-class", metavar="NAME", help="As data.ignore_classes. Repeatable."),
]
Bands = Annotated[
    list[int] | None,
    typer.Option("--band", min=1, help="As data.bands: repeat it for red, green and blue."),
]
Jobs = Annotated[
    int | None, typer.Option(min=1, max=1024, help="Runs at once. [default: fills the machine]")
]
Devices = Annotated[int, typer.Option(min=1, help="Train each run on this many local devices.")]
Cluster = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Send the runs to a Dask scheduler.")
]
Trainer = Annotated[str, typer.Option(metavar="NAME[:MODEL]", help="Our loop, or a plug-in's.")]


def load(plugins: list[Path] | None) -> None:
    from detaug.augment.plugins import load_plugins

    load_plugins(plugins or [])


def viewing(size: int | None, tile: str, nms_iou: float | None) -> dict[str, Any]:
    """The keywords of `Predictor.load`."""
    return {"size": size, "tile": int(tile) if tile.isdecimal() else tile, "nms_iou": nms_iou}
