"""The optimiser, and the learning rate as a function of the step."""

import math

import torch

from detaug.detection.models.interface import Detector
from detaug.detection.settings import TrainSettings

_WARMUP_START = 1 / 12


def build_optimizer(model: Detector, settings: TrainSettings) -> torch.optim.Optimizer:
    """Always fused: that is faster, and can skip a bad step without the host looking at it."""
    groups = model.parameter_groups(settings)
    if settings.optimizer == "adamw":
        return torch.optim.AdamW(groups, settings.lr, fused=True)
    optimizer = torch.optim.SGD(groups, settings.lr, momentum=0.9, fused=True)
    for group in groups:
        for parameter in group["params"]:
            # Fused SGD would leave this uninitialised if the first step were skipped.
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def learning_rate(settings: TrainSettings, step: int, total: int) -> float:
    warmup = min(settings.warmup_steps, total // 5)
    if step < warmup:
        return settings.lr * (_WARMUP_START + (1 - _WARMUP_START) * step / warmup)
    if settings.schedule == "step":
        return settings.lr * 0.1 ** sum(step >= at * total for at in settings.milestones)
    return settings.lr * (1 + math.cos(math.pi * (step - warmup) / (total - warmup))) / 2
