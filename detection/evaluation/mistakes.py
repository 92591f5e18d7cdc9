"""What a detector got right and wrong at one score threshold."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from detaug.detection.data.index import Split
from detaug.detection.evaluation.detections import Detections
from detaug.detection.evaluation.matching import match

NOTHING = -1


@dataclass(frozen=True, slots=True)
class Mistakes:
    """One row for each object that counts, and one for each false alarm."""

    images: NDArray[np.int64]
    boxes: NDArray[np.float64]  # the object's, or the false alarm's
    truths: NDArray[np.int64]  # the object's class, or NOTHING for a false alarm
    guesses: NDArray[np.int64]  # the detection's class, or NOTHING for a miss
    scores: NDArray[np.float64]  # the detection's, or 0

    def kinds(self) -> dict[str, NDArray[np.bool_]]:
        missed, invented = self.guesses == NOTHING, self.truths == NOTHING
        return {
            "found": self.truths == self.guesses,
            "missed": missed,
            "wrong class": (self.truths != self.guesses) & ~missed & ~invented,
            "false alarm": invented,
        }

    def confusion(self, labels: list[int]) -> NDArray[np.int64]:
        """Count truths (rows) against guesses (columns), among `labels` and then NOTHING."""
        places = {label: place for place, label in enumerate([*labels, NOTHING])}
        pairs, counts = np.unique([self.truths, self.guesses], axis=1, return_counts=True)
        matrix = np.zeros((len(places), len(places)), dtype=np.int64)
        for truth, guess, count in zip(*pairs, counts, strict=True):
            if truth in places and guess in places:
                matrix[places[truth], places[guess]] = count
        return matrix

    def worst_images(self, count: int) -> list[int]:
        """The images with the most mistakes, the worst first."""
        mistakes = np.bincount(self.images[self.truths != self.guesses])
        order = np.argsort(-mistakes, kind="stable")[:count]
        return [int(image) for image in order if mistakes[image]]


def outcomes(split: Split, detections: Detections, threshold: float) -> Mistakes:
    """Pair objects with detections at IoU 0.5: of their own class first, and then of any."""
    first = match(split, detections[detections.scores >= threshold])
    hits, false_alarms = first.judge()
    guesses, scores = np.full(len(split.labels), NOTHING), np.zeros(len(split.labels))
    guesses[first.objects[hits]] = first.detections.labels[hits]
    scores[first.objects[hits]] = first.detections.scores[hits]
    unfound = ~split.ignored & (guesses == NOTHING)
    second = match(split.with_rows(unfound), first.detections[false_alarms], any_class=True)
    paired, _ = second.judge()
    rows = np.flatnonzero(unfound)[second.objects[paired]]
    guesses[rows], scores[rows] = second.detections.labels[paired], second.detections.scores[paired]
    strays, counted = second.detections[~paired], ~split.ignored
    return Mistakes(
        images=np.concatenate([split.owners[counted], strays.images]),
        boxes=np.concatenate([split.boxes[counted], strays.boxes]),
        truths=np.concatenate([split.labels[counted], np.full(len(strays.images), NOTHING)]),
        guesses=np.concatenate([guesses[counted], strays.labels]),
        scores=np.concatenate([scores[counted], strays.scores]),
    )
