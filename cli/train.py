"""`detaug train`"""

from pathlib import Path
from typing import Annotated

import typer

from detaug.cli import options
from detaug.cli.stopping import resumable


def train(
    recipe: options.Recipe,
    overrides: options.Overrides = None,
    data: options.Data = None,
    images: options.Images = None,
    augment: Annotated[str | None, typer.Option(help="A preset or a policy file.")] = None,
    seed: Annotated[int | None, typer.Option(help="Seeds weights, order and augmentation.")] = None,
    out: Annotated[Path | None, typer.Option(help="The run's folder. [default: runs/NAME]")] = None,
    start_from: options.StartFrom = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with a stopped run.")] = False,
    devices: options.Devices = 1,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Train a detector, and score its final weights."""
    from detaug.detection.config import load_config
    from detaug.detection.evaluation.scores import Scores
    from detaug.detection.reports.scores import score_tables
    from detaug.detection.terminal import print_json
    from detaug.detection.training import run
    from detaug.detection.training.folder import default_folder
    from detaug.detection.training.ranks import Ranks

    options.load(plugins)
    chosen = {"data.path": data, "data.images": images, "start_from": start_from}
    config = load_config(recipe, overrides or [], augment=augment, seed=seed, **chosen)
    folder = out or default_folder(recipe, resume)
    with resumable("Add --resume to go on."):
        metrics = run.train(config, folder, resume=resume, devices=devices)
    if not Ranks.from_environment().leads:
        return
    if as_json:
        print_json(metrics | {"out": str(folder)})
    else:
        for table in score_tables({folder.resolve().name: Scores.from_json(metrics)}):
            table.show()
