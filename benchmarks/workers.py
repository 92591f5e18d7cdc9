"""Let any number of processes share a plan's runs, and go on after a stop."""

import argparse
import math
import time
from pathlib import Path

import cv2
import torch
from filelock import FileLock, Timeout

from detaug.detection.processes import keep_freed_memory


def worker_options(description, work):
    def absolute(text):
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=description.partition("\n")[0])
    parser.add_argument("data", type=absolute, help="the folder of data sets")
    parser.add_argument("--work", type=absolute, default=work)
    parser.add_argument("--plan", type=Path, help="in place of the committed one")
    parser.add_argument("--minutes", type=float, default=math.inf, help="then start no more runs")
    return parser


def work_through(waiting, run, given):
    """Call `run` on each of the cells that `waiting()` gives, unless another process has it.

    A run ends by writing NAME.json in the work folder.
    """
    keep_freed_memory()
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    given.work.mkdir(parents=True, exist_ok=True)

    def run_next():
        for cell in waiting():
            try:
                with FileLock(given.work / f"{cell.name}.lock", timeout=0):
                    if not (given.work / f"{cell.name}.json").exists():
                        run(cell)
                        return True
            except Timeout:
                continue
        return False

    end = time.monotonic() + 60 * given.minutes
    while time.monotonic() < end and run_next():
        pass
