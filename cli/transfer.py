"""`detaug transfer`"""

from pathlib import Path
from typing import Annotated

import typer

from detaug.cli import compare, options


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
    start_from: compare.StartFrom = None,
    seeds: compare.Seeds = 3,
    out: compare.Out = None,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Test whether a policy learned elsewhere beats the baseline on your data."""
    from detaug.augment import load_plugins
    from detaug.detection.experiments.arms import plan_arms

    load_plugins(plugins or [])
    recipe, *overrides = words or ["quick"]
    if "=" in recipe and not Path(recipe).is_file():
        recipe, overrides = "quick", [recipe, *overrides]
    settings = {"data.path": data, "data.images": images, "start_from": start_from}
    arms = plan_arms(recipe, overrides, settings, augments=["baseline", policy])
    compare.run_and_report("transfer", arms, seeds, out, as_json=as_json, per_class=True)
