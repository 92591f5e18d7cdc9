"""Start processes, and wait for things with a time limit."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil

DETAUG = [sys.executable, "-m", "detaug.cli"]


@contextmanager
def started(*command, **options):
    """The process leads a group of its own, all of which is killed afterwards."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        list(map(str, command)), start_new_session=True, **pipes | options
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def until(condition, seconds=180):
    """Return what `condition` gives as soon as that is true."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def spawned(process):
    """Its ranks or workers."""
    found = []
    for child in psutil.Process(process.pid).children():
        with suppress(psutil.Error):
            found += [child] * any("spawn_main" in word for word in child.cmdline())
    return found


def all_ended(processes):
    def ended(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    return all(map(ended, processes))
