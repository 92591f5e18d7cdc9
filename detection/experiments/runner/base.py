"""Keep some executor full of tasks, and show how far they are."""

import signal
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from detaug.augment.errors import InputError
from detaug.detection.config import Config
from detaug.detection.experiments.runner.board import Board
from detaug.detection.experiments.runner.task import Metrics, Task
from detaug.detection.trainers.interface import OWN_TRAINER, Cost, Job, find_trainer
from detaug.detection.training.ranks import Ranks

Submit = Callable[[Task], Future[Metrics]]


@dataclass(frozen=True)
class RunOptions:
    """Who trains an experiment's runs, and where."""

    jobs: int | None = 1  # runs at once; None fills the machine
    devices: int = 1  # for each run
    cluster: str | None = None  # a Dask scheduler's address
    trainer: str = OWN_TRAINER


class Runner(ABC):
    def __init__(self, options: RunOptions) -> None:
        self.options = options

    @abstractmethod
    def pinned(self, config: Config) -> Config:
        """The settings with the precision that the machines that train will use."""

    @abstractmethod
    def try_out(self, job: Job) -> Cost:
        """Refuse a job that cannot be trained, or say what it needs."""

    @abstractmethod
    def width(self, most: int) -> int:
        """How many of `most` tasks to keep submitted, given the jobs that were tried out."""

    @abstractmethod
    def _executor(self, board: Board, most: int) -> AbstractContextManager[Submit]: ...

    def run(
        self, next_task: Callable[[], Task | None], count: int, work: float
    ) -> Generator[tuple[Task, Future[Metrics]], None, None]:
        """Yield each task as it ends, until none runs and `next_task` has none. Close it after use.

        `count` and `work` are those of all the tasks to come.
        """
        running: dict[Future[Metrics], Task] = {}
        with (
            _terminating_as_ctrl_c(),
            Board(count, work) as board,
            self._executor(board, count) as submit,
        ):
            while True:
                while len(running) < self.width(count) and (task := next_task()):
                    board.add(task)
                    running[submit(task)] = task
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    board.finish(task := running.pop(future))
                    yield task, future


@contextmanager
def open_runner(options: RunOptions) -> Iterator[Runner]:
    from detaug.detection.experiments.runner import cluster, local

    if Ranks.from_environment().count > 1:
        raise InputError("run an experiment without torchrun; --devices gives each run several.")
    find_trainer(options.trainer)
    if options.cluster is None:
        yield local.LocalRunner(options)
    else:
        with cluster.connected(options) as runner:
            yield runner


@contextmanager
def _terminating_as_ctrl_c() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
