"""The images that a detector was trained and validated on, known by their content."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from detaug.detection.data.checks.fingerprints import Fingerprints, copies, same_files
from detaug.detection.data.dataset import Dataset
from detaug.detection.data.index import Split


@dataclass(frozen=True)
class SeenImages:
    trained: Fingerprints  # those of the detectors that it started from included
    validated: Fingerprints
    split: str  # the name of the validation split

    def after(self, earlier: Self | None) -> Self:
        """The record of a run that goes on from an `earlier` detector."""
        if not earlier:
            return self
        more = earlier.trained[~np.isin(earlier.trained.checksums, self.trained.checksums)]
        return replace(self, trained=Fingerprints.joined([self.trained, more]))

    def sides(self, dataset: Dataset, split: Split) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Mark the images that were trained on, and those that were validated on, or copies."""
        prints = Fingerprints.of(split, dataset.probes)
        trained, validated = np.zeros((2, len(split)), bool)
        # Each overrides the one before: the file itself says more than a likeness.
        exact = dataset.group == "none" and not dataset.format_1
        for find in (same_files,) if exact else (copies, same_files):
            for theirs, verdict in (self.validated, False), (self.trained, True):
                rows = find(prints, theirs)[:, 0]
                trained[rows], validated[rows] = verdict, not verdict
        return trained, validated
