"""Say in one line how to go on after Ctrl-C."""

from collections.abc import Iterator
from contextlib import contextmanager

from detaug.detection.reports.terminal import say


@contextmanager
def resumable(remedy: str = "Run the same command to go on.") -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt as stop:
        say(f"{' '.join(['Stopped', *stop.args])}. {remedy}")
        raise
