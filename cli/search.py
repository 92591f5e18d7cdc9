"""`detaug search`"""

from pathlib import Path
from typing import Annotated

import typer

from detaug.cli import options
from detaug.cli.stopping import resumable


def search(
    recipe: options.Recipe,
    overrides: options.Overrides = None,
    data: options.Data = None,
    images: options.Images = None,
    method: Annotated[str, typer.Option(metavar="NAME", help="auto, ppo or random.")] = "auto",
    budget: Annotated[
        float,
        typer.Option(metavar="RUNS", help="Compute in full trainings, confirmation included."),
    ] = 10,
    storage: Annotated[
        str | None,
        typer.Option(metavar="URL", help="A database that processes share. [default: in --out]"),
    ] = None,
    study: Annotated[
        str, typer.Option(metavar="NAME", help="Tells searches in one database apart.")
    ] = "detaug",
    out: Annotated[
        Path | None,
        typer.Option(
            help="The folder for policy.yaml and report.html. [default: runs/search-DATA]"
        ),
    ] = None,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Learn an augmentation policy from the training split. Run it again to resume."""
    from detaug.augment import load_plugins
    from detaug.detection.config import load_config

    load_plugins(plugins or [])
    config = load_config(recipe, overrides or [], **{"data.path": data, "data.images": images})

    from detaug.detection.experiments.compare import default_folder
    from detaug.detection.experiments.search import run
    from detaug.detection.reports import search as report
    from detaug.detection.reports.terminal import print_json, printable, stdout

    folder = out or default_folder("search", config)
    with resumable():
        outcome = run.search(config, folder, method, budget, storage, study)
    report.write_search(folder, outcome)
    if as_json:
        print_json(outcome.to_json() | {"out": str(folder)})
        return
    report.confirmation_table(outcome).show()
    for sentence in report.verdicts(outcome):
        stdout.print(printable(sentence), style="bold", soft_wrap=True)
