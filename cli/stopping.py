"""Say in one line how to go on after Ctrl-C, or after the death of another process."""

from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager

from detaug.detection.terminal import say


@contextmanager
def resumable(remedy: str = "Run the same command to go on.") -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt as stop:
        say(f"{' '.join(['Stopped', *stop.args])}. {remedy}")
        raise
    except ChildProcessError as error:
        raise ChildProcessError(f"{error} {remedy}") from None
    except BrokenExecutor:
        cause = "a run's process was killed; if memory ran out, lower --jobs."
        raise ChildProcessError(f"{cause} {remedy}") from None
