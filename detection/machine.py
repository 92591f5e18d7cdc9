"""How much of the machine is ours."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """The cores that the process's affinity and its container allow."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    quota = _limits("cpu.max") or _limits("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    return max(1, min(cores, round(quota[0] / quota[1]))) if quota else cores


def usable_memory() -> int:
    """The bytes that are free, on the machine and within the container."""
    limit = _limits("memory.max") or _limits("memory/memory.limit_in_bytes")
    within = [bytes_ - psutil.Process().memory_info().rss for bytes_ in limit]
    return min(psutil.virtual_memory().available, *within, 2**62)


def _limits(*files: str) -> list[int]:
    with suppress(OSError, ValueError):  # no container, or the word "max"
        numbers = [int(word) for file in files for word in (CGROUP / file).read_text().split()]
        return numbers if min(numbers) > 0 else []
    return []
