"""A progress bar on a terminal, and a line now and then in a log file."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from detaug.detection.terminal import printable, stderr

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 15
_SECONDS_BETWEEN_REPORTS = 0.5

Sink = Callable[[float], None]
sink: Sink | None = None  # takes the share done in place of a bar, where a run is one of many


@contextmanager
def reporting_to(other: Sink | None) -> Iterator[None]:
    global sink
    before, sink = sink, other
    try:
        yield
    finally:
        sink = before


def new_display() -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(20),
        MofNCompleteColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=stderr,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
    )


@contextmanager
def progress_bar(label: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yield `advance(count, note="")`. It is silent unless the library's log is switched on."""
    shown, bar = log.isEnabledFor(logging.INFO) and not sink, new_display()
    task = bar.add_task(printable(label), total=total, completed=done, note="")
    first, started = done, time.monotonic()
    written = started

    def advance(count: int, note: str = "") -> None:
        nonlocal done, written
        done, now = done + count, time.monotonic()
        if sink:
            if now - written >= _SECONDS_BETWEEN_REPORTS or done in (first + count, total):
                written = now
                sink(done / total)
            return
        left = timedelta(seconds=round((now - started) * (total - done) / max(1, done - first)))
        note = f"{note}  {left} left".strip()
        bar.update(task, completed=done, note=note)
        if not stderr.is_terminal and now - written >= SECONDS_BETWEEN_LINES:
            written = now
            log.info(f"{label} {done}/{total}  {note}")

    if shown and stderr.is_terminal:
        with bar:
            yield advance
    else:
        yield advance
