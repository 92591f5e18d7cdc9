"""`detaug robustness`"""

from pathlib import Path
from typing import Annotated

import typer

from detaug.cli import options


def robustness(
    checkpoint: options.Checkpoint,
    data: options.Data = None,
    images: options.Images = None,
    split: Annotated[
        str | None, typer.Option(help="The split to score. [default: the validation split]")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="A new or empty folder. [default: runs/robustness]")
    ] = None,
    threshold: options.Threshold = None,
    max_images: Annotated[
        int, typer.Option(min=1, max=10_000, help="Search a fixed sample of this many images.")
    ] = 100,
    max_distance: Annotated[float, typer.Option(help="The largest change to search.")] = 3.0,
    iterations: Annotated[int, typer.Option(min=1, max=1000, help="Search steps an image.")] = 6,
    size: Annotated[
        list[float] | None,
        typer.Option(help="The distance of random changes. Repeatable. [default: 0.5, 1, 2]"),
    ] = None,
    trials: Annotated[
        int, typer.Option(min=1, max=1000, help="Random changes of each size, for each image.")
    ] = 4,
    seed: Annotated[int, typer.Option(min=0, help="Decides the random changes.")] = 0,
    save_policy: Annotated[
        bool,
        typer.Option("--save-policy", help="Also search training images; save what fools them."),
    ] = False,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Find the smallest affine changes that make a detector lose objects."""
    from detaug.detection.experiments.robustness.measure import RobustnessSettings, measure
    from detaug.detection.experiments.robustness.policies import write_policies
    from detaug.detection.inference.predictor import Predictor
    from detaug.detection.outputs import results_folder
    from detaug.detection.reports.robustness import advice, robustness_tables, write_robustness
    from detaug.detection.terminal import print_json

    options.load(plugins)
    predictor = Predictor.load(checkpoint)
    threshold, sizes = predictor.checked_threshold(threshold), sorted(set(size or (0.5, 1.0, 2.0)))
    settings = RobustnessSettings(
        threshold, max_images, max_distance, iterations, sizes, trials, seed
    )
    with results_folder(out, "robustness") as folder:
        scored = predictor.validation_split(data, images, split)
        training = predictor.training_split(data, images, scored) if save_policy else None
        result = measure(predictor, scored, settings)
        write_robustness(folder, predictor, result)
        policies = write_policies(folder, predictor, training, settings) if training else []
    if as_json:
        print_json(result.to_json() | {"out": str(folder), "policies": list(map(str, policies))})
    else:
        for table in robustness_tables(result):
            table.show()
        print(advice(result))
