"""Run tasks on the workers of a Dask cluster, which see the data and plug-ins at our paths."""

import logging
import pickle
import socket
import tempfile
import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from detaug.augment.errors import InputError
from detaug.detection.config import Config
from detaug.detection.data.training_data import TrainingData
from detaug.detection.devices import choose_compute
from detaug.detection.experiments.runner.base import Runner, RunOptions, Submit
from detaug.detection.experiments.runner.board import Board
from detaug.detection.experiments.runner.task import Metrics, Task
from detaug.detection.outputs import delete, write
from detaug.detection.processes import keep_freed_memory
from detaug.detection.trainers.interface import Cost, Job, find_trainer
from detaug.detection.training.folder import METRICS
from detaug.detection.training.identity import Identity, differences

log = logging.getLogger(__name__)

Files = dict[str, bytes]  # by path within a run's folder

_CONNECT_SECONDS = 10
_QUEUED = 16  # beyond what the workers can take, so that a cluster that grows on demand does

_one_at_a_time = threading.Lock()  # training seeds torch's global generator
_opened: dict[str, TrainingData] = {}  # in a worker, the latest data with its decoded images


class ClusterRunner(Runner):
    def __init__(self, options: RunOptions, client: Any) -> None:
        super().__init__(options)
        self._client, self._topic = client, f"detaug-{uuid.uuid4().hex}"

    def pinned(self, config: Config) -> Config:
        found = set(
            self._client.run(_precision, config.train.device, config.train.precision).values()
        )
        if len(found) > 1:
            raise InputError(
                f"the workers would train in {' and '.join(sorted(found))}, whose scores do not "
                "compare. Set train.precision to one of them."
            )
        return config.updated({"train.precision": found.pop()})

    def try_out(self, job: Job) -> Cost:
        cost: Cost = self._client.submit(_try_out, _packed(job, job), pure=False).result()
        return cost

    def width(self, most: int) -> int:
        return min(most, self.options.jobs or len(self._client.nthreads()) + _QUEUED)

    @contextmanager
    def _executor(self, board: Board, most: int) -> Iterator[Submit]:
        self._client.subscribe_topic(self._topic, lambda event: board.report(*event[1]))
        executor, tokens = self._client.get_executor(pure=False), set()

        def submit(task: Task) -> Future[Metrics]:
            task = replace(
                task, folder=task.folder.resolve(), start=task.start and task.start.resolve()
            )
            # A worker that can see this file shares our disk.
            tokens.add(token := task.folder.with_name(f".{self._topic}"))
            write(token, b"", "cluster")
            start = _files(task.start) if task.start else {}
            sent = executor.submit(_run, _packed(task, task.job), start, token)
            stored: Future[Metrics] = Future()
            sent.add_done_callback(partial(_store, task, stored))
            return stored

        try:
            yield submit
        finally:
            executor.shutdown(wait=False)
            delete(tokens, "cluster")


@contextmanager
def connected(options: RunOptions) -> Iterator[ClusterRunner]:
    if not find_spec("distributed"):
        raise InputError("--cluster needs Dask: pip install distributed")
    from distributed import Client, KilledWorker

    try:
        client: Any = Client(options.cluster, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise InputError(
            f"--cluster {options.cluster}: no Dask scheduler answers there."
        ) from error
    with client:
        if not client.nthreads():
            log.info("Waiting for a worker to join the cluster.")
            client.wait_for_workers(1)
        try:
            yield ClusterRunner(options, client)
        except (KilledWorker, CancelledError):
            cause = "the cluster was lost, or its workers kept dying in one run."
            raise ChildProcessError(cause) from None


def _packed(thing: Task | Job, job: Job) -> bytes:
    """Pickled by us, so that the scheduler need not open it, and a worker's refusal is an error."""
    return pickle.dumps((thing, job.identity))


def _precision(device: str, precision: Any) -> str:
    return choose_compute(device, precision).precision


def _arrived(sent: Job, identity: Identity) -> Job:
    """Check that this machine has the same images and code, and reuse its decoded images."""
    key = f"{sent.data.identity} {sent.data.outlines_checksum}"
    if key not in _opened:
        _opened.clear()
        _opened[key] = sent.data.as_found_here()
    job = replace(sent, data=_opened[key])
    if changes := differences(identity, job.identity):
        _opened.clear()
        raise InputError(
            f"on the worker {socket.gethostname()}, {'; '.join(changes.values())}. Each worker "
            "needs the data and the plug-ins at the same paths as here."
        )
    keep_freed_memory()
    return job


def _try_out(packed: bytes) -> Cost:
    with _one_at_a_time:
        job = _arrived(*pickle.loads(packed))
        return find_trainer(job.trainer).try_out(job)


def _run(packed: bytes, start: Files, token: Path) -> tuple[Metrics, Files]:
    """Train in the task's own folder if we can see it; else here, and send the files back."""
    from distributed import get_worker

    with _one_at_a_time:
        sent, identity = pickle.loads(packed)
        task: Task = replace(sent, job=_arrived(sent.job, identity))
        worker, name = get_worker(), task.folder.name
        sink = (
            None
            if task.job.devices > 1
            else lambda share: worker.log_event(token.name[1:], (name, share))
        )
        if token.exists():
            return task.run(sink), {}
        with tempfile.TemporaryDirectory(dir=worker.local_directory) as scratch:
            _unpack(Path(scratch, "start"), start)
            here = replace(
                task, folder=Path(scratch, name), start=task.start and Path(scratch, "start")
            )
            return here.run(sink), _files(here.folder)


def _store(task: Task, stored: Future[Metrics], sent: Future[tuple[Metrics, Files]]) -> None:
    try:
        metrics, files = sent.result()
        _unpack(task.folder, files)
        stored.set_result(metrics)
    except BaseException as error:
        stored.set_exception(error)


def _files(folder: Path) -> Files:
    found = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def _unpack(folder: Path, files: Files) -> None:
    for name in sorted(files, key=lambda name: name == METRICS):  # which marks a run as finished
        write(folder / name, files[name], "train")
