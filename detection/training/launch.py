"""Run one function as several ranks on this machine, with torch's own launcher."""

import logging
import os
import pickle
import signal
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import psutil
import torch
from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.launcher.api import LaunchConfig, elastic_launch

from detaug.augment.errors import InputError
from detaug.detection import progress
from detaug.detection.machine import usable_cores
from detaug.detection.processes import ChildSetup
from detaug.detection.terminal import quietly


def launch[T](count: int, work: Callable[[], T]) -> T:
    """Return the leader's result. If a rank fails, all end, and its own error is raised here."""
    setup = ChildSetup(max(1, min(torch.get_num_threads(), usable_cores()) // count))
    numbers = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")]
    handlers = {number: signal.getsignal(number) for number in numbers}
    with (
        tempfile.TemporaryDirectory() as scratch,
        quietly("torch.distributed"),
        quietly("torch.multiprocessing"),
    ):
        place = {"rdzv_backend": "c10d", "rdzv_endpoint": "127.0.0.1:0", "local_addr": "127.0.0.1"}
        logs = DefaultLogsSpecs(scratch)
        config = LaunchConfig(1, 1, count, logs, "detaug", max_restarts=0, **place)  # type: ignore[arg-type]
        try:
            result: T = elastic_launch(config, _rank)(setup, work, Path(scratch), progress.sink)[0]
            return result
        except (ChildFailedError, SignalException) as failure:
            raise _cause(failure, Path(scratch)) from None
        finally:  # the launcher leaves its own in place
            for number, handler in handlers.items():
                if signal.getsignal(number) is not handler:
                    signal.signal(number, handler)


def _rank[T](
    setup: ChildSetup, work: Callable[[], T], scratch: Path, sink: progress.Sink | None
) -> T:
    rank = int(os.environ["RANK"])
    (scratch / f"{os.getpid()}.pid").touch()
    progress.sink = None if rank else sink
    # A collective whose other side has died may never return.
    replace(setup, log_level=logging.ERROR if rank else setup.log_level).apply(
        lambda: not all(psutil.pid_exists(int(file.stem)) for file in scratch.glob("*.pid"))
    )
    try:
        return work()
    except (InputError, OSError, MemoryError, FloatingPointError, KeyboardInterrupt) as error:
        cause: BaseException = error
    except Exception:
        cause = RuntimeError(f"rank {rank} failed:\n{traceback.format_exc()}")
    (scratch / f"{time.time_ns()}.error").write_bytes(pickle.dumps(cause))
    os._exit(1)  # at once: tidying up a broken process group can hang


def _cause(failure: Exception, scratch: Path) -> BaseException:
    """The first error is the cause, and those of the other ranks follow from it."""
    errors = [pickle.loads(file.read_bytes()) for file in sorted(scratch.glob("*.error"))]
    if isinstance(failure, ChildFailedError):
        for rank, end in failure.failures.items():
            if end.exitcode < 0 and end.exitcode != -signal.SIGTERM:
                return ChildProcessError(f"rank {rank} was killed by {end.signal_name()}.")
        return errors[0] if errors else ChildProcessError("a rank ended while it was starting.")
    return next((e for e in errors if isinstance(e, KeyboardInterrupt)), KeyboardInterrupt())
