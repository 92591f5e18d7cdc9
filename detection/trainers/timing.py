"""What a few real steps show about a run's memory and time."""

import time
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from detaug.detection.trainers.interface import TIMED_STEPS


def measured(step: Callable[[], object], model: nn.Module) -> tuple[int, float]:
    """The bytes and seconds of `step`, which must wait for the device."""
    kept, times, saved = {}, [], 0

    def keep(tensor: Tensor) -> Tensor:
        kept[tensor.data_ptr()] = tensor.nbytes
        return tensor

    for _ in range(TIMED_STEPS):
        kept.clear()
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            step()
        times.append(time.perf_counter())
        saved = saved or sum(kept.values())  # a replayed step shows none
    # Weights, gradients and two moments; and beside what backward keeps, as much in passing.
    memory = 4 * sum(weight.nbytes for weight in model.parameters()) + 3 * saved
    return memory, float(np.median(np.diff(times)))
