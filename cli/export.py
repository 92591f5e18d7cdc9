"""`detaug export`"""

from pathlib import Path
from typing import Annotated

import typer

from detaug.cli import options


def export(
    checkpoint: Annotated[
        Path, typer.Argument(metavar="CHECKPOINT", help="A checkpoint, or a run folder.")
    ],
    out: Annotated[Path, typer.Option(metavar="MODEL.onnx", help="The file to write.")],
    threshold: Annotated[
        float | None,
        typer.Option(help="The lowest score to return. [default: the best F1 at validation]"),
    ] = None,
    max_detections: Annotated[
        int | None, typer.Option(min=1, help="The most boxes an image. [default: as validation]")
    ] = None,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Write a detector as ONNX, checked against its checkpoint."""
    from detaug.detection.data.checks.findings import counted
    from detaug.detection.export import write
    from detaug.detection.terminal import print_json, printable

    options.load(plugins)
    result = write.export(checkpoint, out, threshold, max_detections)
    if as_json:
        print_json(result)
        return
    check = result["check"]
    print(
        f"Wrote {printable(str(out))}: {counted(len(result['classes']), 'class')}, "
        f"threshold {result['threshold']:.3g}, up to {result['max_detections']} boxes.\n"
        f"onnxruntime matches {check['matched']} of the checkpoint's {check['detections']} "
        f"detections in {counted(check['images'], 'image')}, "
        f"to within {check['box_error_px']:.1g} px."
    )
