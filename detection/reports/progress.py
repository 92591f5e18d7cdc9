"""A progress bar on a terminal, and a line now and then in a log file."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from detaug.detection.reports.terminal import printable, stderr

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 15


@contextmanager
def progress_bar(label: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yield `advance(count, note="")`. It is silent unless the library's log is switched on."""
    shown = log.isEnabledFor(logging.INFO)
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(20),
        MofNCompleteColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=stderr,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
    )
    task = bar.add_task(printable(label), total=total, completed=done, note="")
    first, started = done, time.monotonic()
    written = started

    def advance(count: int, note: str = "") -> None:
        nonlocal done, written
        done, now = done + count, time.monotonic()
        left = timedelta(seconds=round((now - started) * (total - done) / max(1, done - first)))
        note = f"{note}  {left} left".strip()
        bar.update(task, completed=done, note=note)
        if not stderr.is_terminal and now - written >= _SECONDS_BETWEEN_LINES:
            written = now
            log.info(f"{label} {done}/{total}  {note}")

    if shown and stderr.is_terminal:
        with bar:
            yield advance
    else:
        yield advance
