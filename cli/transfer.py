"""`detaug transfer`"""

from pathlib import Path
from typing import Annotated

import typer

from detaug.cli import compare, options
from detaug.cli.stopping import resumable


def transfer(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[CONFIG] [KEY=VALUE]...",
            help="A recipe's name or a YAML file (default: quick), and settings to change.",
        ),
    ] = None,
    data: options.Data = None,
    images: options.Images = None,
    policy: Annotated[str, typer.Option(help="A policy learned on other data.")] = "v0",
    start_from: options.StartFrom = None,
    seeds: compare.Seeds = None,
    folds: compare.Folds = 1,
    out: compare.Out = None,
    jobs: options.Jobs = None,
    devices: options.Devices = 1,
    cluster: options.Cluster = None,
    trainer: options.Trainer = "detaug",
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Test whether a policy learned elsewhere beats the baseline on your data."""
    from detaug.detection import api

    options.load(plugins)
    recipe, *overrides = words or ["quick"]
    if "=" in recipe and not Path(recipe).is_file():
        recipe, overrides = "quick", [recipe, *overrides]
    settings = {"data.path": data, "data.images": images, "start_from": start_from}
    with resumable():
        comparison = api.compare(
            recipe,
            overrides,
            augments=["baseline", policy],
            seeds=seeds,
            folds=folds,
            out=out,
            settings=settings,
            command="transfer",
            jobs=jobs,
            devices=devices,
            cluster=cluster,
            trainer=trainer,
        )
    compare.show(comparison, as_json=as_json, per_class=True)
