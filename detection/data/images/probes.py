"""Decode each image once, and remember what that showed."""

import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

from detaug.detection.data.checks.findings import FileError
from detaug.detection.data.contents import content_hash
from detaug.detection.data.images.bands import ORDINARY, Decoding
from detaug.detection.data.images.decode import Header, probe

Probed = list[Header | FileError]
Divide = Callable[[Callable[[list[str]], Probed], list[str]], Probed]

_divide: ContextVar[Divide] = ContextVar("divide", default=lambda work, paths: work(paths))


@contextmanager
def sharing_the_work(divide: Divide) -> Iterator[None]:
    """For processes that all look at the same files in the same order."""
    token = _divide.set(divide)
    try:
        yield
    finally:
        _divide.reset(token)


class Probes:
    def __init__(self, decoding: Decoding = ORDINARY) -> None:
        self.decoding = decoding
        self._answers: dict[Hashable, Any] = {}
        self._known: dict[str, Header | FileError] = {}

    def of(self, paths: Sequence[str]) -> Probed:
        """Each file's header, or why it cannot be read."""
        if new := [path for path in dict.fromkeys(paths) if path not in self._known]:
            self._known.update(zip(new, _divide.get()(self._look_at, new), strict=True))
        return [self._known[path] for path in paths]

    def once[T](self, question: Hashable, work: Callable[[], T]) -> T:
        """Remember something that follows from the images, such as whether two are the same."""
        if question not in self._answers:
            self._answers[question] = work()
        answer: T = self._answers[question]
        return answer

    def _look_at(self, paths: list[str]) -> Probed:
        found: dict[str, Header | FileError] = {}

        def work_through(share: list[str]) -> None:
            for path in share:
                try:
                    header = probe(Path(path), self.decoding)
                    found[path] = replace(header, checksum=content_hash(path))
                except FileError as error:
                    found[path] = error.with_traceback(None)

        threads = min(16, os.cpu_count() or 1)
        shares = [paths[first::threads] for first in range(threads)]
        with ThreadPoolExecutor(threads) as pool:
            try:
                list(pool.map(work_through, shares))
            finally:  # so that Ctrl-C need not wait for the rest
                for share in shares:
                    share.clear()
        return [found[path] for path in paths]
