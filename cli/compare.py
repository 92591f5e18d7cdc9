"""`detaug compare`"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from detaug.cli import options
from detaug.cli.stopping import resumable

if TYPE_CHECKING:
    from detaug.detection.experiments.arms import Arm

Seeds = Annotated[int, typer.Option(min=1, max=100, help="Runs of each row; 1 gives no verdict.")]
Out = Annotated[
    Path | None,
    typer.Option(help="The folder for the runs and report.html. [default: runs/COMMAND-DATA]"),
]
StartFrom = Annotated[
    Path | None, typer.Option("--from", help="A checkpoint or torchvision:NAME to start from.")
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
    seeds: Seeds = 3,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="Also try each value of a setting. Repeatable."),
    ] = None,
    train_sizes: Annotated[
        str | None, typer.Option(metavar="N,N", help="Compare at each number of training images.")
    ] = None,
    start_from: StartFrom = None,
    out: Out = None,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Train several augmentations on the same seeds, and say which helps."""
    from detaug.augment import load_plugins
    from detaug.detection.experiments.arms import plan_arms

    load_plugins(plugins or [])
    arms = plan_arms(
        recipe,
        overrides or [],
        {"data.path": data, "data.images": images, "start_from": start_from},
        augments=augment or [],
        vary=vary or [],
        train_sizes=train_sizes,
    )
    run_and_report("compare", arms, seeds, out, as_json=as_json, per_class=False)


def run_and_report(
    command: str,
    arms: Sequence["Arm"],
    seeds: int,
    out: Path | None,
    *,
    as_json: bool,
    per_class: bool,
) -> None:
    from detaug.detection.experiments import compare as experiment
    from detaug.detection.reports import comparison as report
    from detaug.detection.reports.comparison_page import write_comparison
    from detaug.detection.reports.terminal import print_json, printable, stdout

    folder = out or experiment.default_folder(command, arms[0].config)
    with resumable():
        comparison = experiment.compare(arms, seeds, folder)
    page = write_comparison(folder, comparison)
    if as_json:
        print_json(comparison.to_json() | {"out": str(folder), "report": str(page)})
        return
    classes = report.breakdown_tables(comparison, "per_class") if per_class else []
    for table in [*classes, report.summary_table(comparison)]:
        table.show()
    for sentence in report.verdicts(comparison):
        stdout.print(printable(sentence), style="bold", soft_wrap=True)
