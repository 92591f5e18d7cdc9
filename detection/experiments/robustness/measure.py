"""Measure a detector's invariance on a split."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detaug.augment.errors import InputError
from detaug.detection.data.index import Split, require_objects
from detaug.detection.data.samples import Samples
from detaug.detection.experiments.robustness.manifold import Manifold, matrix
from detaug.detection.experiments.robustness.probe import Probe, Sighting
from detaug.detection.experiments.robustness.search import Fooling, smallest_fooling
from detaug.detection.inference.predictor import Predictor
from detaug.detection.progress import progress_bar

FORMAT = 1
MAX_DISTANCE = 10.0


@dataclass(frozen=True, slots=True)
class RobustnessSettings:
    threshold: float
    max_images: int
    max_distance: float
    iterations: int
    sizes: Sequence[float]  # the distances of the random changes
    trials: int  # random changes of each size, for each image
    seed: int

    def __post_init__(self) -> None:
        for option, size in (
            ("--max-distance", self.max_distance),
            *(("--size", s) for s in self.sizes),
        ):
            if not 0.01 <= size <= MAX_DISTANCE:
                raise InputError(
                    f"{option} is {size:g}; give a distance from 0.01 to {MAX_DISTANCE:g}. "
                    "A turn of 15 degrees is roughly 1."
                )


@dataclass(frozen=True, slots=True)
class Subject:
    """An image in which the detector found an object, and what the search made of it."""

    image: int  # its position in the split
    probe: Probe
    manifold: Manifold
    random: Sequence[Sequence[Sighting]]  # the trials of each size
    fooling: Fooling | None


@dataclass(frozen=True, slots=True)
class ImageResult:
    image: int
    found: int  # objects, in the unchanged image
    fooling: Fooling | None
    lost: tuple[str, ...]  # the classes of the objects that the fooling loses
    random: NDArray[np.int64]  # (sizes, 2): objects lost, and objects still in the frame


@dataclass(frozen=True, slots=True)
class Robustness:
    split: Split
    settings: RobustnessSettings
    searched: NDArray[np.int64]  # positions in the split
    outcomes: Sequence[ImageResult]  # one for each of those in which an object was found

    @property
    def distances(self) -> NDArray[np.float64]:
        """An image that was never fooled counts as the furthest distance searched."""
        limit = self.settings.max_distance
        return np.array([one.fooling.distance if one.fooling else limit for one in self.outcomes])

    def figures(self) -> dict[str, Any]:
        distances = self.distances
        error = distances.std(ddof=1) / len(distances) ** 0.5 if len(distances) > 1 else None
        counts = np.sum([outcome.random for outcome in self.outcomes], axis=0).tolist()
        return {
            "split": self.split.name,
            "invariance": float(distances.mean()),
            "standard_error": None if error is None else float(error),
            "median": float(np.median(distances)),
            "images": len(self.searched),
            "images_scored": len(self.outcomes),
            "images_never_fooled": sum(outcome.fooling is None for outcome in self.outcomes),
            "objects": int((~self.split.subset(self.searched).ignored).sum()),
            "objects_found": sum(outcome.found for outcome in self.outcomes),
            "random": [
                {
                    "size": size,
                    "miss_rate": lost / kept if kept else None,
                    "lost": lost,
                    "in_frame": kept,
                }
                for size, (lost, kept) in zip(self.settings.sizes, counts, strict=True)
            ],
        }

    def to_json(self) -> dict[str, Any]:
        per_image = [
            {
                "file": str(self.split.path(one.image)),
                "distance": one.fooling and one.fooling.distance,
                "matrix": one.fooling and matrix(one.fooling.sighting.change).tolist(),
                "lost": one.lost,
            }
            for one in self.outcomes
        ]
        rest = {"settings": asdict(self.settings), "per_image": per_image}
        return {"format": FORMAT} | self.figures() | rest


def measure(predictor: Predictor, split: Split, settings: RobustnessSettings) -> Robustness:
    searched, outcomes = chosen_images(split, settings.max_images), []
    for subject in search_images(predictor, split, searched, settings):
        probe, fooling = subject.probe, subject.fooling
        counts = [_misses(trials) for trials in subject.random]
        lost = probe.labels[fooling.sighting.lost].tolist() if fooling else []
        names = tuple(split.classes[label] for label in lost)
        outcomes.append(
            ImageResult(subject.image, len(probe.labels), fooling, names, np.array(counts))
        )
    if not outcomes:
        raise InputError(
            f"the detector finds no labelled object of {split.name!r} at a score of "
            f"{settings.threshold:.3g}, so there is none to lose. Train it longer, or lower "
            "--threshold."
        )
    return Robustness(split, settings, searched, outcomes)


def chosen_images(split: Split, count: int) -> NDArray[np.int64]:
    """Up to `count` images with objects: the same ones for every detector and seed."""
    require_objects(split)
    labelled = np.unique(split.owners[~split.ignored])
    return np.sort(np.random.default_rng(0).permutation(labelled)[:count])


def search_images(
    predictor: Predictor, split: Split, images: NDArray[np.int64], settings: RobustnessSettings
) -> Iterator[Subject]:
    with progress_bar(f"searching {split.name}", len(images)) as advance:
        for image in images.tolist():
            probe = probe_for(predictor, split, image, settings.threshold)
            if len(probe.labels):
                yield _search(image, probe, settings)
            advance(1)


def probe_for(predictor: Predictor, split: Split, image: int, threshold: float) -> Probe:
    size = int(predictor.passes.scale.long_sides(split.sizes[image]))
    return Probe(
        predictor.at_size(size), Samples(split, size)[image], threshold, predictor.limit(split)
    )


def _search(image: int, probe: Probe, settings: RobustnessSettings) -> Subject:
    manifold, rng = Manifold(probe.image), np.random.default_rng([settings.seed, image])
    # These are drawn first, so that every detector meets the same random changes.
    random = [
        probe.look([manifold.random(rng, size) for _ in range(settings.trials)])
        for size in settings.sizes
    ]
    limits, known = (settings.max_distance, settings.iterations), list(chain(*random))
    return Subject(
        image, probe, manifold, random, smallest_fooling(probe, manifold, rng, *limits, known)
    )


def _misses(sightings: Sequence[Sighting]) -> tuple[int, int]:
    scores = np.concatenate([sighting.scores for sighting in sightings])
    return int((scores == 0).sum()), int(np.isfinite(scores).sum())
