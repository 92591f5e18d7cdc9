"""One display of all the runs, and of the time left."""

import logging
import threading
import time
from datetime import timedelta
from typing import Self

from rich.progress import TaskID

from detaug.detection.experiments.runner.task import Task
from detaug.detection.progress import SECONDS_BETWEEN_LINES, new_display
from detaug.detection.terminal import printable, say, stderr

log = logging.getLogger(__name__)


class Board:
    def __init__(self, count: int, work: float) -> None:
        self._count, self._work, self._finished, self._done = count, work, 0, 0.0
        self._shown = log.isEnabledFor(logging.INFO)
        self._display = new_display()
        self._total = self._display.add_task("all runs", total=100, note="")
        self._tasks: dict[str, Task] = {}
        self._shares: dict[str, tuple[float, float]] = {}  # each at its first report, and now
        self._rows: dict[str, TaskID] = {}
        self._started = self._written = time.monotonic()
        self._lock = threading.Lock()  # reports arrive on another thread

    def __enter__(self) -> Self:
        if self._shown and stderr.is_terminal:
            self._display.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._display.live.is_started:
            self._display.stop()

    def add(self, task: Task) -> None:
        self._tasks[task.folder.name] = task

    def report(self, name: str, share: float) -> None:
        """Take the share of its steps that the run in the folder `name` has done."""
        with self._lock:
            if not (task := self._tasks.get(name)):
                return
            if name not in self._rows:
                self._rows[name] = self._display.add_task(printable(task.label), total=100, note="")
                self._work -= share * task.work  # done before this command
            self._shares[name] = self._shares.get(name, (share,))[0], share
            self._display.update(self._rows[name], completed=int(100 * share))
            self._refresh()

    def finish(self, task: Task) -> None:
        with self._lock:
            del self._tasks[name := task.folder.name]
            self._done += task.work * (1 - self._shares.pop(name, (0,))[0])
            self._finished += 1
            if name in self._rows:
                self._display.remove_task(self._rows.pop(name))

    def _refresh(self) -> None:
        shares = {name: (self._tasks[name], ends) for name, ends in self._shares.items()}
        done = self._done + sum(task.work * (now - first) for task, (first, now) in shares.values())
        note = f"{self._finished} of {self._count} finished"
        if done:
            left = (time.monotonic() - self._started) * max(0, self._work - done) / done
            note += f", {timedelta(seconds=round(left))} left"
        self._display.update(
            self._total, completed=int(100 * done / max(self._work, 1e-9)), note=note
        )
        due = time.monotonic() - self._written >= SECONDS_BETWEEN_LINES
        if self._shown and due and not stderr.is_terminal:
            self._written = time.monotonic()
            say(
                "; ".join(
                    [note, *(f"{task.label}: {now:.0%}" for task, (_, now) in shares.values())]
                )
            )
