"""`detaug compare`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from detaug.cli import options
from detaug.cli.stopping import resumable

if TYPE_CHECKING:
    from detaug.detection.experiments.comparison import Comparison

Seeds = Annotated[
    int | None,
    typer.Option(min=1, max=100, help="Runs of each row. [default: 3, and up to 10 if undecided]"),
]
Folds = Annotated[
    int, typer.Option(min=1, max=20, help="Cross-validate the training and validation images.")
]
Out = Annotated[
    Path | None,
    typer.Option(help="The folder for the runs and report.html. [default: runs/COMMAND-DATA]"),
]


def compare(
    recipe: options.Recipe,
    overrides: options.Overrides = None,
    data: options.Data = None,
    images: options.Images = None,
    augment: Annotated[
        list[str] | None,
        typer.Option(help="A preset or a policy file. Repeat it; the first is the reference."),
    ] = None,
    seeds: Seeds = None,
    folds: Folds = 1,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="Also try each value of a setting. Repeatable."),
    ] = None,
    train_sizes: Annotated[
        str | None, typer.Option(metavar="N,N", help="Compare at each number of training images.")
    ] = None,
    start_from: options.StartFrom = None,
    out: Out = None,
    jobs: options.Jobs = None,
    devices: options.Devices = 1,
    cluster: options.Cluster = None,
    trainer: options.Trainer = "detaug",
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Train several augmentations on the same seeds, and say which helps."""
    from detaug.detection import api

    options.load(plugins)
    with resumable():
        comparison = api.compare(
            recipe,
            overrides or [],
            augments=augment or [],
            vary=vary or [],
            train_sizes=train_sizes,
            seeds=seeds,
            folds=folds,
            out=out,
            settings={"data.path": data, "data.images": images, "start_from": start_from},
            jobs=jobs,
            devices=devices,
            cluster=cluster,
            trainer=trainer,
        )
    show(comparison, as_json=as_json, per_class=False)


def show(comparison: "Comparison", *, as_json: bool, per_class: bool) -> None:
    from detaug.detection.reports import comparison as report
    from detaug.detection.terminal import print_json, printable, stdout

    if as_json:
        assert comparison.report
        places = {"out": str(comparison.report.parents[1]), "report": str(comparison.report)}
        print_json(comparison.to_json() | places)
        return
    classes = report.breakdown_tables(comparison, "per_class") if per_class else []
    for table in [*classes, report.summary_table(comparison)]:
        table.show()
    for sentence in report.verdicts(comparison):
        stdout.print(printable(sentence), style="bold", soft_wrap=True)
