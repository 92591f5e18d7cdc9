"""Decode each image once, and remember what that showed."""

import os
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from detaug.detection.data.checks.findings import FileError
from detaug.detection.data.contents import content_hash
from detaug.detection.data.images.bands import ORDINARY, Decoding
from detaug.detection.data.images.decode import Header, probe

T = TypeVar("T")


class Probes:
    def __init__(self, decoding: Decoding = ORDINARY) -> None:
        self.decoding = decoding
        self._answers: dict[Hashable, Any] = {}
        self._known: dict[str, Header | FileError] = {}

    def of(self, paths: Sequence[str]) -> list[Header | FileError]:
        """Each file's header, or why it cannot be read."""
        if new := [path for path in dict.fromkeys(paths) if path not in self._known]:
            threads = min(16, os.cpu_count() or 1)
            shares = [new[first::threads] for first in range(threads)]
            with ThreadPoolExecutor(threads) as pool:
                try:
                    list(pool.map(self._work_through, shares))
                finally:  # so that Ctrl-C need not wait for the rest
                    for share in shares:
                        share.clear()
        return [self._known[path] for path in paths]

    def once(self, question: Hashable, work: Callable[[], T]) -> T:
        """Remember something that follows from the images, such as whether two are the same."""
        if question not in self._answers:
            self._answers[question] = work()
        answer: T = self._answers[question]
        return answer

    def _work_through(self, paths: list[str]) -> None:
        for path in paths:
            try:
                header = probe(Path(path), self.decoding)
                self._known[path] = replace(header, checksum=content_hash(path))
            except FileError as error:
                self._known[path] = error.with_traceback(None)
