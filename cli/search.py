"""`detaug search`"""

from pathlib import Path
from typing import Annotated

import typer

from detaug.augment.errors import InputError
from detaug.cli import compare, options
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
        typer.Option(metavar="URL", help="A database to record the trials in. [default: in --out]"),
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
    verify: Annotated[
        bool,
        typer.Option("--verify", help="Then compare on the validation split, and keep a detector."),
    ] = False,
    seeds: compare.Seeds = None,
    start_from: options.StartFrom = None,
    jobs: options.Jobs = None,
    devices: options.Devices = 1,
    cluster: options.Cluster = None,
    trainer: options.Trainer = "detaug",
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Learn an augmentation policy from the training split. Run it again to resume."""
    from detaug.detection.config import load_config

    if seeds and not verify:
        raise InputError("--seeds counts the runs of --verify. Add that, or use --budget.")
    options.load(plugins)
    config = load_config(
        recipe, overrides or [], start_from=start_from, **{"data.path": data, "data.images": images}
    )

    from detaug.detection import api
    from detaug.detection.experiments.compare import default_folder
    from detaug.detection.reports import search as report
    from detaug.detection.terminal import print_json, printable, stdout

    folder = out or default_folder("search", config)
    with resumable():
        outcome = api.search(
            config,
            folder,
            method,
            budget,
            storage,
            study,
            verify,
            seeds,
            jobs=jobs,
            devices=devices,
            cluster=cluster,
            trainer=trainer,
        )
    if as_json:
        print_json(outcome.to_json() | {"out": str(folder)})
        return
    for table in report.tables(outcome):
        table.show()
    for sentence in report.verdicts(outcome):
        stdout.print(printable(sentence), style="bold", soft_wrap=True)
