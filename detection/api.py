"""The experiments, from words to written reports. The command line calls these too."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from detaug.detection.config import Config
    from detaug.detection.evaluation.scores import Metric
    from detaug.detection.experiments.comparison import Comparison
    from detaug.detection.experiments.evaluate import Evaluation
    from detaug.detection.experiments.search.result import SearchResult

Place = str | Path


def compare(
    recipe: Place,
    overrides: Sequence[str] = (),
    *,
    augments: Sequence[Any] = (),
    vary: Sequence[str] = (),
    train_sizes: str | None = None,
    seeds: int | None = None,
    folds: int = 1,
    out: Place | None = None,
    settings: dict[str, Any] | None = None,
    command: str = "compare",
    **options: Any,
) -> "Comparison":
    """Train each augmentation on the same seeds, and write the reports.

    `settings` are overrides by name. The `options` are `jobs`, `devices`, `cluster` and `trainer`.
    """
    from detaug.detection.experiments import compare as experiment
    from detaug.detection.experiments.arms import plan_arms
    from detaug.detection.experiments.runner.base import RunOptions
    from detaug.detection.reports.comparison_page import write_comparison

    arms = plan_arms(
        str(recipe), overrides, settings, augments=augments, vary=vary, train_sizes=train_sizes
    )
    folder = Path(out or experiment.default_folder(command, arms[0].config))
    comparison = experiment.compare(arms, seeds, folds, folder, RunOptions(**options))
    return replace(comparison, report=write_comparison(folder, comparison))


def search(
    config: "Config",
    out: Place,
    method: str = "auto",
    budget: float = 10,
    storage: str | None = None,
    study: str = "detaug",
    verify: bool = False,
    seeds: int | None = None,
    **options: Any,
) -> "SearchResult":
    """Learn a policy from the training split, and write it and its report.

    `verify` goes on to compare it with `baseline` on the validation split, on so many `seeds`.
    """
    from detaug.detection.experiments.runner.base import RunOptions
    from detaug.detection.experiments.search import run
    from detaug.detection.experiments.search import verify as verifying
    from detaug.detection.reports.comparison_page import write_comparison
    from detaug.detection.reports.search import write_search

    result = run.search(config, Path(out), RunOptions(**options), method, budget, storage, study)
    write_search(Path(out), result)
    if verify:
        done = verifying.verify(result.arms, seeds, Path(out), RunOptions(**options))
        page = write_comparison(Path(out) / verifying.FOLDER, done.comparison)
        done = replace(done, comparison=replace(done.comparison, report=page))
        write_search(Path(out), result := replace(result, verification=done))
    return result


def evaluate(
    *checkpoints: Place,
    detections: Sequence[Place] = (),
    data: Place | None = None,
    images: Place | None = None,
    split: str | None = None,
    metric: "Metric | None" = None,
    official: bool = False,
    ignore_classes: Sequence[str] = (),
    out: Place | None = None,
    **viewing: Any,
) -> "list[Evaluation]":
    """Score checkpoints, and then COCO results files. With `out`, explain the scores there.

    `size`, `tile` and `nms_iou` are as in `Predictor.load`.
    """
    from detaug.detection.experiments import evaluate as experiment
    from detaug.detection.reports import evaluation as report

    models, results = list(map(Path, checkpoints)), list(map(Path, detections))
    if out:
        report.check_outputs(Path(out), models, results)
    places = (Path(place) if place else None for place in (data, images))
    request = experiment.Request(
        next(places), next(places), split, metric, official, ignore_classes, viewing
    )
    evaluations = experiment.evaluate(models, results, request)
    if out:
        report.write_evaluation(Path(out), evaluations, len(models))
    return evaluations
