"""Run tasks on this machine: in this process, or in as many others as it has room for."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from queue import Empty
from typing import Any

import torch

from detaug.detection.config import Config
from detaug.detection.devices import choose_compute
from detaug.detection.experiments.runner.base import Runner, RunOptions, Submit
from detaug.detection.experiments.runner.board import Board
from detaug.detection.experiments.runner.task import Metrics, Task
from detaug.detection.machine import usable_cores, usable_memory
from detaug.detection.processes import GRACE_SECONDS, ChildSetup
from detaug.detection.trainers.interface import Cost, Job, find_trainer

log = logging.getLogger(__name__)

PROCESS_BYTES = 1_500_000_000  # torch's own, on the host and again on a GPU
_MOST_ON_A_GPU = 4
_CORES_FOR_A_GPU_RUN = 2  # one to drive it and one to load

_reports: Any = None  # in a worker, the queue to the board


class LocalRunner(Runner):
    def __init__(self, options: RunOptions) -> None:
        super().__init__(options)
        self._memory, self._gpus, self._width = 0, 0, 0

    def pinned(self, config: Config) -> Config:
        compute = choose_compute(config.train.device, config.train.precision)
        self._gpus = torch.cuda.device_count() if compute.device.type == "cuda" else self._gpus
        return config.updated({"train.precision": compute.precision})

    def try_out(self, job: Job) -> Cost:
        cost = find_trainer(job.trainer).try_out(job)
        self._memory, self._width = max(self._memory, cost.memory), 0
        torch.cuda.empty_cache()
        return cost

    def width(self, most: int) -> int:
        # Asked once: later, the runs themselves take up the room.
        self._width = self._width or max(1, self.options.jobs or self._room())
        return max(1, min(most, self._width))

    def _cores(self) -> int:
        return usable_cores() if self._gpus else min(usable_cores(), torch.get_num_threads())

    def _room(self) -> int:
        """On a CPU, runs of one thread; on GPUs, a run each, or several if they are small."""
        devices, needed = self.options.devices, self._memory + PROCESS_BYTES
        if not self._gpus:
            return min(self._cores(), usable_memory() // needed) // devices
        free = torch.cuda.mem_get_info()[0]  # asking another GPU would open a context on it
        each = min(
            _MOST_ON_A_GPU, free // needed, self._cores() // (_CORES_FOR_A_GPU_RUN * self._gpus)
        )
        on_gpus = self._gpus // devices * (max(1, each) if devices == 1 else 1)
        return min(on_gpus, usable_memory() // (2 * PROCESS_BYTES * devices))

    @contextmanager
    def _executor(self, board: Board, most: int) -> Iterator[Submit]:
        width, devices = self.width(most), self.options.devices
        if width == devices == 1:
            yield partial(_in_this_process, board)
            return
        threads, context = max(1, self._cores() // width), multiprocessing.get_context("spawn")
        where = (
            f"on {self._gpus} GPUs"
            if self._gpus
            else f"each with {threads} of {self._cores()} cores"
        )
        log.info(f"Training {width} at once, {where}.")
        places, reports = context.SimpleQueue(), context.Queue()
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        names = visible if any(visible) else list(map(str, range(self._gpus)))
        for first in range(0, width * devices, devices):
            own = (names[(first + n) % self._gpus] for n in range(devices) if self._gpus)
            places.put(",".join(own))
        arguments = ChildSetup(threads, logging.WARNING), places, reports
        others = set(multiprocessing.active_children())
        pool = ProcessPoolExecutor(width, context, _start_worker, arguments)
        ended = threading.Event()
        relay = threading.Thread(target=_relay, args=(reports, board, ended), daemon=True)
        relay.start()

        def submit(task: Task) -> Future[Metrics]:
            find_trainer(task.job.trainer).prepare(task.job)
            if self._gpus and task.job.config.train.workers is None:
                loaders = {"train.workers": min(12, max(1, threads // devices - 1))}
                task = replace(task, job=replace(task.job, config=task.job.config.updated(loaders)))
            return pool.submit(_in_a_worker, task)

        try:
            yield submit
        finally:
            for worker in set(multiprocessing.active_children()) - others:
                worker.terminate()  # a run saves its step first
            pool.shutdown(cancel_futures=True)
            ended.set()  # not said through the queue, whose lock a killed worker may hold
            relay.join()


def _in_this_process(board: Board, task: Task) -> Future[Metrics]:
    future: Future[Metrics] = Future()
    try:
        future.set_result(task.run(partial(board.report, task.folder.name)))
    except FloatingPointError as error:  # the one failure that an experiment may go on from
        future.set_exception(error)
    return future


def _start_worker(setup: ChildSetup, places: Any, reports: Any) -> None:
    global _reports
    _reports = reports
    reports.cancel_join_thread()
    if gpus := places.get():
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command passes a stop on
    setup.apply()


def _in_a_worker(task: Task) -> Metrics:
    try:
        return task.run(partial(_report, _reports, task.folder.name))
    except KeyboardInterrupt:  # a pool that has lost a worker waits for the rest to end themselves
        leaving = threading.Timer(GRACE_SECONDS, os._exit, [1])
        leaving.daemon = True
        leaving.start()
        raise


def _report(reports: Any, name: str, share: float) -> None:
    reports.put((name, share))


def _relay(reports: Any, board: Board, ended: threading.Event) -> None:
    while not ended.is_set():
        with suppress(Empty):
            board.report(*reports.get(timeout=0.1))
