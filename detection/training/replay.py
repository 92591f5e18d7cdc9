"""Record a training step as a CUDA graph and replay it, which saves launching each kernel."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from detaug.detection.data.loader import Batch

_MOST_GRAPHS = 64

Step = Callable[[Batch], Tensor]
Shapes = tuple[torch.Size | None, ...]


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    batch: Batch
    result: Tensor


class Replay:
    """Calls one `step` on batch after batch. The step must keep its state in tensors.

    The first batch of a shape fills caches, and the second shows whether the step waits for the
    device. If it does not, and there is room, the third is recorded. Each is a real step.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)
        self._memory = torch.cuda.graph_pool_handle()  # one for all, as they run one at a time
        self._recordable: dict[Shapes, bool | None] = {}
        self.recordings: dict[Shapes, _Recording] = {}

    def __call__(self, step: Step, batch: Batch) -> Tensor:
        shapes = tuple(None if values is None else values.shape for values in batch)
        if shapes not in self._recordable:
            self._recordable[shapes] = None
            return self._directly(step, batch)
        if self._recordable[shapes] is None:
            result, waited = self._watched(step, batch)
            self._recordable[shapes] = not waited and self._has_room()
            return result
        if not self._recordable[shapes]:
            return self._directly(step, batch)
        if shapes not in self.recordings:
            self.recordings[shapes] = self._record(step, batch)
        graph, inputs, result = self.recordings[shapes]
        for kept, values in zip(inputs, batch, strict=True):
            if kept is not None and values is not None:
                kept.copy_(values)
        graph.replay()
        return result.clone()

    def _directly(self, step: Step, batch: Batch) -> Tensor:
        """On the stream that records, since libraries set up their workspace for each stream."""
        main = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(main)
        with torch.cuda.stream(self._stream):
            result = step(batch)
        main.wait_stream(self._stream)
        return result

    def _watched(self, step: Step, batch: Batch) -> tuple[Tensor, bool]:
        before = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True, action="always") as said:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                result = self._directly(step, batch)
            finally:
                torch.cuda.set_sync_debug_mode(before)
        return result, any("called a synchronizing" in str(one.message) for one in said or ())

    def _has_room(self) -> bool:
        """A graph keeps a step's memory for itself. Steps too large for that gain little anyway."""
        free, _ = torch.cuda.mem_get_info(self._device)
        return len(self.recordings) < _MOST_GRAPHS and 2 * torch.cuda.memory_reserved() < free

    def _record(self, step: Step, batch: Batch) -> _Recording:
        inputs = Batch._make(None if values is None else values.clone() for values in batch)
        graph = torch.cuda.CUDAGraph()
        # Another thread is pinning the next batches meanwhile.
        with torch.cuda.graph(graph, self._memory, self._stream, capture_error_mode="thread_local"):
            result = step(inputs)
        return _Recording(graph, inputs, result)
