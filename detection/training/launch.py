"""Start the other ranks of a run on this machine."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch


@contextmanager
def local_ranks(count: int, arguments: Sequence[str]) -> Iterator[None]:
    """Make this process rank 0 of `count`, and run `detaug ARGUMENTS` as each of the others.

    With no supervisor in between, the leader's messages and exit status are the command's own.
    """
    if count == 1 or "RANK" in os.environ:
        yield
        return
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torch.set_num_threads(threads := max(1, torch.get_num_threads() // count))
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "OMP_NUM_THREADS": threads}

    def environment(rank: int) -> dict[str, str]:
        place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
        return {name: str(value) for name, value in (shared | place).items()}

    command = [sys.executable, "-m", "detaug.cli", *arguments]
    others = [subprocess.Popen(command, env=os.environ | environment(r)) for r in range(1, count)]
    before = dict(os.environ)
    os.environ.update(environment(0))
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
        for process in others:
            process.kill()  # they write nothing, and the leader has all that it needs from them
            process.wait()
