"""Turn the changes that fool a detector into a policy, with a random one to compare it to."""

from pathlib import Path

import numpy as np
import yaml

from detaug.augment.errors import InputError
from detaug.augment.policies import FORMAT
from detaug.detection.data.index import Split
from detaug.detection.experiments.robustness.manifold import matrix
from detaug.detection.experiments.robustness.measure import (
    RobustnessSettings,
    chosen_images,
    search_images,
)
from detaug.detection.inference.predictor import Predictor
from detaug.detection.outputs import write

_DESCRIPTIONS = {
    "manifool": "The smallest affine changes found to lose an object in training images.",
    "random-affine": "Random affine changes, each as large as one of those in manifool.yaml.",
}


def write_policies(
    folder: Path, predictor: Predictor, training: Split, settings: RobustnessSettings
) -> list[Path]:
    """Search `training`, which must share no image with a split that will be scored."""
    images = chosen_images(training, settings.max_images)
    found, random, distances = [], [], []
    rng = np.random.default_rng([settings.seed, len(training)])  # no image's own stream
    for subject in search_images(predictor, training, images, settings):
        if fooling := subject.fooling:
            found.append(fooling.sighting.change)
            random.append(subject.manifold.random(rng, fooling.distance))
            distances.append(fooling.distance)
    if not found:
        raise InputError(
            f"no image of {training.name!r} was fooled, so there is no policy to save. "
            "Raise --max-distance or --max-images."
        )
    provenance = {
        "split": training.name,
        "images_searched": len(images),
        "mean_distance": round(sum(distances) / len(distances), 4),
    }
    paths = []
    for (name, description), changes in zip(_DESCRIPTIONS.items(), (found, random), strict=True):
        matrices = [matrix(change).round(5).tolist() for change in changes]
        # Enclosing the corners would teach loose boxes, which costs AP at high overlaps.
        step = {"op": "affine_choice", "probability": 0.5, "box_rule": "ellipse"}
        document = {"format": FORMAT, "description": description, "provenance": provenance}
        document["steps"] = [step | {"matrices": matrices}]
        paths.append(folder / f"{name}.yaml")
        write(
            paths[-1],
            yaml.safe_dump(document, sort_keys=False, default_flow_style=None, allow_unicode=True),
            "robustness",
        )
    return paths
