"""Set up a process that is detaug's own: the command line's, a rank's or a worker's."""

import ctypes
import logging
import os
import platform
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from detaug.augment.plugins import LoadedPlugins
from detaug.detection.terminal import show_log

GRACE_SECONDS = 5  # for a step to end and be saved


def keep_freed_memory() -> None:
    """glibc returns large blocks to the system, so each step would fault its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 2**30)
        libc.mallopt(trim_threshold, 2**31 - 1)


@dataclass(frozen=True)
class ChildSetup:
    """What a spawned process needs in order to behave as this one."""

    threads: int
    log_level: int = field(
        default_factory=logging.getLogger("detaug.detection.training").getEffectiveLevel
    )
    plugins: LoadedPlugins = field(default_factory=LoadedPlugins)
    parent: int = field(default_factory=os.getpid)

    def apply(self, abandoned: Callable[[], bool] = bool) -> None:
        """The child ends soon after its parent does, or after it is otherwise `abandoned`."""
        import cv2
        import torch
        from psutil import pid_exists

        def watch() -> None:
            # Windows gives an orphan no new parent.
            while os.getppid() == self.parent and pid_exists(self.parent) and not abandoned():
                time.sleep(0.2)
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(GRACE_SECONDS)
            os._exit(1)

        threading.Thread(target=watch, daemon=True).start()
        keep_freed_memory()
        os.environ["OMP_NUM_THREADS"] = str(self.threads)
        torch.set_num_threads(self.threads)
        cv2.setNumThreads(self.threads)
        show_log(self.log_level)
