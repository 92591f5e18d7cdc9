"""A model with everything that changes as it learns, and one step of that learning."""

import copy
import gc
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import get_total_norm

from detaug.detection.config import Config
from detaug.detection.data.loader import Batch
from detaug.detection.devices import Compute
from detaug.detection.models.interface import Detector
from detaug.detection.training.optimizer import build_optimizer, learning_rate
from detaug.detection.training.ranks import Ranks
from detaug.detection.training.replay import Replay


class StepResult(NamedTuple):
    """A step's figures, left on the device until somebody looks."""

    step: int
    rate: float
    names: list[str]
    values: Tensor  # the named losses, then 1 if the step was skipped as non-finite


class TrainState:
    def __init__(
        self, model: Detector, config: Config, total: int, compute: Compute, ranks: Ranks
    ) -> None:
        settings, self.seed = config.train, config.seed
        self.settings, self.total, self.compute, self.ranks = settings, total, compute, ranks
        self.step = 0
        self.model = model.to(compute.device).train()
        self.average = copy.deepcopy(model).eval() if settings.ema else None
        self.optimizer: Any = build_optimizer(model, settings)
        self.scaler = torch.amp.GradScaler(compute.device.type, enabled=compute.precision == "fp16")
        self.parameters, self.statistics = _moving(model)
        self._averaged = [t for part in _moving(self.average or model) for t in part]
        self._parallel = None
        if ranks.count > 1:
            self._parallel = DistributedDataParallel(
                model, broadcast_buffers=False, find_unused_parameters=model.leaves_weights_unused
            )
        self._forward: Callable[[Batch], dict[str, Tensor]] = self._parallel or model
        if settings.compile:
            mode = "reduce-overhead" if settings.compile == "graphs" else None
            torch._dynamo.config.recompile_limit = 256  # one graph for each batch shape
            self._forward = torch.compile(self._forward, dynamic=False, mode=mode)
        self._loss_names: list[str] = []
        self._rate = torch.zeros((), device=compute.device)  # where a graph reads it
        self.replay = None
        plain = self._forward is model and model.recordable
        if settings.cuda_graphs and compute.device.type == "cuda" and plain:
            self.replay = Replay(compute.device)

    @property
    def scored(self) -> Detector:
        """The weights that are validated and shipped."""
        return self.average or self.model

    def close(self) -> None:
        """Let go of the graphs' memory, and of the process group before it is destroyed.

        As its last holder, DDP would wait for gloo's threads while they wait for its GIL.
        """
        self.replay = None
        if self._parallel:
            self._parallel, self._forward = None, self.model
            gc.collect()

    def learn(self, parts: Sequence[Batch]) -> StepResult:
        """Take one optimiser step over some micro-batches, never waiting for the device."""
        # Dropout follows from the step, so there is no generator state to save.
        self.compute.seed(hash((self.seed, self.step, self.ranks.rank)) % 2**63)
        rate = learning_rate(self.settings, self.step, self.total)
        if self.replay and len(parts) == 1:
            self._rate.fill_(rate)
            values = self.replay(self._recordable_step, parts[0])
        else:
            values = self._step(parts, rate)
        if self.average:
            decay = min(self.settings.ema, (1 + self.step) / (10 + self.step))
            with torch.no_grad():
                torch._foreach_lerp_(self._averaged, self.parameters + self.statistics, 1 - decay)
        self.step += 1
        return StepResult(self.step, rate, self._loss_names, values)

    def _step(self, parts: Sequence[Batch], rate: float | Tensor) -> Tensor:
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["factor"]
        before = torch.cat(self.statistics) if self.statistics else None
        self._loss_names, losses = self._accumulate(parts)
        broken = self._update(losses)
        if before is not None:  # a non-finite batch must not reach BatchNorm's statistics
            kept = torch.where(broken, before, torch.cat(self.statistics))
            torch._foreach_copy_(self.statistics, kept.split([len(s) for s in self.statistics]))
        return torch.cat([losses, broken[None]])

    def _recordable_step(self, batch: Batch) -> Tensor:
        groups = self.optimizer.param_groups
        for group in groups:
            group["capturable"] = torch.cuda.is_current_stream_capturing()
        values = self._step([batch], self._rate)
        for group in groups:  # a checkpoint may be resumed on a CPU
            group.update(lr=0.0, capturable=False)
        return values

    def _accumulate(self, parts: Sequence[Batch]) -> tuple[list[str], Tensor]:
        images = sum(len(part.images) for part in parts)
        shares = []
        for part in parts:
            last = part is parts[-1]
            with self._parallel.no_sync() if self._parallel and not last else nullcontext():
                with self.compute.autocast():
                    losses = self._forward(part)
                share = torch.stack(list(losses.values())) * (len(part.images) / images)
                self.scaler.scale(share.sum()).backward()
            shares.append(share.detach())
        return list(losses), self.ranks.mean(torch.stack(shares).sum(0))

    def _update(self, losses: Tensor) -> Tensor:
        """Clip and apply the gradients, unless they or the loss are not finite."""
        self.scaler.unscale_(self.optimizer)
        gradients = [p.grad for p in self.parameters if p.grad is not None]
        norm = get_total_norm(gradients, foreach=self.compute.optimiser_guards_itself)
        bad_loss, bad_gradient = ~losses.sum().isfinite(), ~norm.isfinite()
        excess = (norm / (self.settings.clip_norm or torch.inf)).clamp(min=1)
        if self.compute.optimiser_guards_itself:  # inside its own kernel, so nothing waits
            self.optimizer.grad_scale = excess
            self.optimizer.found_inf = (bad_loss | bad_gradient).float()
            self.optimizer.step()
        elif not bad_loss | bad_gradient:
            torch._foreach_div_(gradients, excess)
            self.optimizer.step()
        self.optimizer.zero_grad()
        self.scaler.update()
        if self.scaler.is_enabled():  # overflow is how the scaler finds its scale, down to 1
            bad_gradient &= self.scaler.scale(torch.ones_like(norm)) < 1
        return bad_loss | bad_gradient

    def state_dict(self) -> dict[str, Any]:
        """What resuming needs beyond the scored weights and the step."""
        return {
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
        }

    def restore(self, step: int, scored: dict[str, Tensor], state: dict[str, Any]) -> None:
        self.step = step
        self.scored.load_state_dict(scored)
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])


def _moving(model: nn.Module) -> tuple[list[Tensor], list[Tensor]]:
    """The trained parameters, and the running statistics of unfrozen BatchNorm."""
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    statistics = [t for n in norms for t in (n.running_mean, n.running_var) if t is not None]
    return [parameter for parameter in model.parameters() if parameter.requires_grad], statistics
