"""`detaug check`: what a data set holds, and what is wrong with it."""

from pathlib import Path
from typing import Annotated

import typer

from detaug.augment.errors import InputError
from detaug.cli import options


def check(
    data: Annotated[
        Path, typer.Argument(metavar="DATA", help="A folder, annotation file or data.yaml.")
    ],
    images: options.Images = None,
    image_size: Annotated[
        int,
        typer.Option(min=1, help="The long side that images will be trained at (as in `quick`)."),
    ] = 320,
    voc_origin: Annotated[
        int, typer.Option(min=0, max=1, help="The number of the first pixel in VOC files.")
    ] = 0,
    ignore_classes: options.IgnoreClasses = None,
    group: Annotated[str, typer.Option(help="As data.group.")] = "auto",
    bands: options.Bands = None,
    everything: Annotated[bool, typer.Option("--all", help="List every finding.")] = False,
    out: Annotated[
        Path | None,
        typer.Option(help="Also write a page with pictures: a .html file, or a folder."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Report a data set's splits, classes, repairs and faults."""
    from detaug.detection.data.checks.class_names import require_classes
    from detaug.detection.data.checks.survey import survey
    from detaug.detection.data.images.bands import Decoding
    from detaug.detection.data.load import read_dataset
    from detaug.detection.outputs import require_writable, write
    from detaug.detection.reports import check as report
    from detaug.detection.terminal import print_json, say

    page = out and (out if out.suffix.lower() in (".html", ".htm") else out / "report.html")
    require_writable([page] if page else [], "check")
    dataset = read_dataset(
        data,
        images,
        voc_origin=voc_origin,
        ignore_classes=ignore_classes or (),
        group=group,
        decoding=Decoding(tuple(bands) if bands else None),
        strict=False,
    )
    require_classes(
        ignore_classes or (), dataset.classes + dataset.ignored_classes, "--ignore-class"
    )
    dataset = survey(dataset, image_size)
    if page:
        from detaug.detection.reports.check_page import check_page  # loads matplotlib

        write(page, check_page(dataset, image_size), "check")
        say(f"Wrote {page}")
    if as_json:
        print_json(report.document(dataset, image_size))
    else:
        report.show(dataset, image_size, everything=everything)
    if errors := [finding for finding in dataset.findings if finding.level == "error"]:
        raise InputError(f"{errors[0]}" + f" ({len(errors) - 1:,} more.)" * (len(errors) > 1))
