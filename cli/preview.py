"""`detaug preview`"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from detaug.cli import options
from detaug.detection.terminal import print_json, say


def preview(
    overrides: options.DataOverrides = None,
    data: options.Data = None,
    images: options.Images = None,
    augment: Annotated[str, typer.Option(help="A preset or a policy file.")] = "baseline",
    out: Annotated[
        Path | None, typer.Option(help="A .html page or a .png. [default: preview.html]")
    ] = None,
    split: Annotated[str | None, typer.Option(help="[default: the training images]")] = None,
    size: Annotated[
        int | None, typer.Option(min=32, max=4096, help="As data.image_size. [default: 320]")
    ] = None,
    square: Annotated[bool, typer.Option("--square", help="As data.square.")] = False,
    rows: Annotated[int, typer.Option(min=1, max=50, help="Images to show.")] = 6,
    draws: Annotated[int, typer.Option(min=1, max=12, help="Draws of each image.")] = 4,
    sweep: Annotated[
        str | None,
        typer.Option(metavar="KEY=A,B", help="A column a value, as in rotate.degrees=0,15,30."),
    ] = None,
    audit_draws: Annotated[
        int, typer.Option(min=0, max=10**7, help="Draws to audit; 0 skips the audit.")
    ] = 2000,
    seed: Annotated[int, typer.Option(min=0, help="Picks the images and the draws.")] = 0,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Show what training would see, and count the boxes that the augmentation harms."""
    from detaug.augment import load, policy_document
    from detaug.augment.policies import all_steps, needs_outlines
    from detaug.augment.registry import find_op
    from detaug.augment.sweep import sweep as vary
    from detaug.detection.config import data_settings
    from detaug.detection.data.index import require_outlines
    from detaug.detection.data.scale import Scale
    from detaug.detection.data.training_data import mirrored_labels, open_dataset
    from detaug.detection.experiments.audit import as_trained_on, audit, training_images
    from detaug.detection.reports import preview as report

    options.load(plugins)
    document, out = policy_document(augment), report.output_path(out)
    given = {
        "data.path": data,
        "data.images": images,
        "data.image_size": size,
        "data.square": square or None,
    }
    settings = data_settings(["data.image_size=320", *(overrides or [])], given)
    square = settings.square
    variants = vary(document, sweep) if sweep else None
    needed = any(map(needs_outlines, [document, *(policy for _, policy in variants or ())]))
    ours = all(find_op(step["op"]).family != "plugin" for step in all_steps(document))
    dataset = open_dataset(settings, outlines=needed or ours)  # a plug-in may not carry them
    chosen = training_images(dataset, split or settings.train_split)
    chosen = as_trained_on(dataset, chosen, max(audit_draws, 10 * rows), seed)
    scale = Scale.of(chosen, settings)
    if scale.window:
        say(scale.described())
    build = partial(load, size=scale.input_px, mirror_labels=mirrored_labels(dataset, settings))
    pipeline = build(document)
    if variants:
        columns = [report.Column(build(policy), 0, title) for title, policy in variants]
    else:
        columns = [report.Column(pipeline, draw) for draw in range(draws)]
    if needed:
        require_outlines(chosen, f"the policy {pipeline.name!r}")

    grid = report.preview_grid(chosen, scale, columns, rows, seed, square=square)
    audited = (
        audit(pipeline, chosen, scale, audit_draws, seed, square=square) if audit_draws else None
    )
    report.write_preview(out, grid, pipeline, audited)
    warnings = audited.warnings() if audited else []
    if as_json:
        named = {"out": str(out), "augment": pipeline.name, "split": chosen.name}
        print_json(named | {"audit": audited and audited.to_json(), "warnings": warnings})
    elif audited:
        report.audit_table(audited).show()
    for warning in warnings:
        say(f"warning: {warning}", style="yellow")
    say(f"Wrote {out}")
