"""`detaug apply`"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from detaug.cli import options
from detaug.detection.terminal import print_json, say


def apply(
    augment: Annotated[str, typer.Argument(help="A preset or a policy file.")],
    out: Annotated[Path, typer.Option(help="A new or empty folder.")],
    overrides: options.DataOverrides = None,
    data: options.Data = None,
    images: options.Images = None,
    copies: Annotated[
        int, typer.Option(min=1, max=1000, help="Augmented versions of each training image.")
    ] = 1,
    format_: Annotated[
        Literal["coco", "voc", "yolo"] | None,
        typer.Option("--format", case_sensitive=False, help="[default: the data's own]"),
    ] = None,
    size: Annotated[
        int | None, typer.Option(min=32, help="Shrink larger training images to this long side.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Decides the draws.")] = 0,
    jobs: Annotated[int | None, typer.Option(min=1, help="Processes. [default: all cores]")] = None,
    outlines: Annotated[bool, typer.Option(help="Write the objects' outlines, if any.")] = True,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Write an augmented copy of a data set, for any other tool."""
    from detaug.augment import policy_document
    from detaug.detection.config import data_settings
    from detaug.detection.data.checks.findings import counted
    from detaug.detection.experiments.apply import apply as write

    options.load(plugins)
    policy = policy_document(augment)
    settings = data_settings(overrides or [], {"data.path": data, "data.images": images})
    size = size or (settings.image_size if "image_size" in settings.model_fields_set else None)
    written = write(policy, settings, out, format_, copies, size, seed, jobs, outlines)
    if as_json:
        print_json(written)
        return
    for name, own in written["splits"].items():
        how = f"with {policy['name']}" if name == "train" else "not augmented"
        say(f"{name}: {counted(own['images'], 'image')}, {counted(own['boxes'], 'box')}, {how}.")
