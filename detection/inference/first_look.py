"""Judge, from what is found in it whole, whether a very large image needs a closer look."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from detaug.augment.geometry import areas, intersections
from detaug.detection.data.scale import Scale
from detaug.detection.evaluation.detections import Detections

# Fixed scores, since a detector's best threshold comes from these very detections.
SURE, _VERY_SURE = 0.4, 0.8
_USUAL_SIZE = 0.7  # of the side that was learned
_FAR = 3  # shrunk this much, objects do not pass for ones of the learned size


@dataclass(frozen=True)
class FirstLook:
    found: Detections  # in the file's pixels
    scale: Scale
    zoom: float  # from those to the network's
    closer_zoom: float

    def is_enough(self) -> bool:
        """Whether it shows a usual image's objects at their usual size, beyond doubt."""
        sure = self.found[self.found.scores >= SURE]
        return bool(
            self.closer_zoom >= _FAR * self.zoom
            and self._is_usual(sure)
            # Where sizes vary widely, the largest objects shrink to the usual size.
            and float(np.median(self._closer_sides(sure))) > self.scale.large_px
            and len(sure) >= self.scale.objects / 2
            and sure.scores.max() >= _VERY_SURE
        )

    def explains(self, closer: Detections) -> bool:
        """Whether a closer look found little besides what is found here, or its parts."""
        ours, theirs = (found[found.scores >= SURE] for found in (self.found, closer))
        if not self._is_usual(ours):
            return False
        known, own = np.zeros(len(theirs), bool), areas(theirs.boxes)
        for box in ours.boxes:
            known |= areas(intersections(box, theirs.boxes)) >= own / 2
        return bool((~known).sum() <= max(len(theirs) / 3, len(ours) / 2))

    def large(self, overlap_px: int) -> Detections:
        """The objects of a believable size here that tiles would cut, and never learned whole."""
        longer = self._closer_sides(self.found)
        rows = (longer > max(self.scale.large_px, overlap_px)) & self._large_enough(self.found)
        return self.found[rows & (self.found.scores >= SURE)]

    def _closer_sides(self, found: Detections) -> NDArray[np.floating]:
        """Each object's longer side, in the pixels of a closer look."""
        return np.asarray((found.boxes[:, 2:] - found.boxes[:, :2]).max(1) * self.closer_zoom)

    def _large_enough(self, found: Detections) -> NDArray[np.bool_]:
        sides = np.sqrt(areas(found.boxes)) * self.zoom
        return np.asarray(sides >= _USUAL_SIZE * self.scale.object_px)

    def _is_usual(self, sure: Detections) -> bool:
        return bool(len(sure) and self._large_enough(sure).mean() >= 0.5)
