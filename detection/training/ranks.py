"""This process's place among those that train together."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self

import torch
from torch import Tensor, distributed

from detaug.augment.errors import InputError


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1
    local_rank: int = 0
    local_count: int = 1

    @classmethod
    def from_environment(cls) -> Self:
        """Read what `torchrun` sets."""
        if "RANK" not in os.environ:
            return cls()
        defaults = {"RANK": 0, "WORLD_SIZE": 1, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1}
        return cls(*(int(os.environ.get(name, value)) for name, value in defaults.items()))

    @property
    def leads(self) -> bool:
        """Only the leader touches the run folder, so machines need no shared disk."""
        return self.rank == 0

    @property
    def share(self) -> slice:
        return slice(self.rank, None, self.count)

    @contextmanager
    def connected(self, device: torch.device, timeout_minutes: float) -> Iterator[None]:
        if self.count == 1:
            yield
            return
        backend = "nccl" if device.type == "cuda" else "gloo"
        distributed.init_process_group(backend, timeout=timedelta(minutes=timeout_minutes))
        yield
        distributed.destroy_process_group()  # not after a failure, when it may wait for ever

    def mean(self, values: Tensor) -> Tensor:
        if self.count > 1:
            distributed.all_reduce(values)
        return values / self.count

    def gather[T](self, value: T) -> list[T]:
        values = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value)
        return values

    def divide[T](self, work: Callable[[list[str]], list[T]], items: list[str]) -> list[T]:
        """`work(items)`, shared among the ranks of this machine. Others have their own files."""
        first, count = self.rank - self.local_rank, self.local_count
        parts = self.gather(work(items[self.local_rank :: count]))[first : first + count]
        return [parts[at % count][at // count] for at in range(len(items))]

    def from_leader[T](self, work: Callable[[], T]) -> T:
        """Run `work` on the leader, and give every rank its result or its error."""
        if self.count == 1:
            return work()
        outcome: list[Any] = [None, None]
        if self.leads:
            try:
                outcome[0] = work()
            except (InputError, OSError) as error:
                outcome[1] = error
        distributed.broadcast_object_list(outcome)
        if outcome[1]:
            raise outcome[1]
        result: T = outcome[0]
        return result
