"""The paper's method: an LSTM makes the 30 decisions, and learns from their rewards by PPO."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from detaug.augment.search_space import TABLE, Point
from detaug.detection.evaluation.statistics import Gain
from detaug.detection.experiments.search.method import History, best_tried, op_importance, rewards

_HIDDEN, _EMBEDDING = 100, 32
_CLIP, _PASSES, _ENTROPY_WEIGHT, _BASELINE_DECAY = 0.2, 4, 1e-5, 0.95
_PAPER_BATCH, _PAPER_UPDATES, _PAPER_RATE = 20, 1000, 0.00035
_SMALLEST_BATCH, _HIGHEST_RATE = 4, 0.01
_KINDS = list(dict.fromkeys(TABLE.values()))  # operation, probability, magnitude


class Controller(nn.Module):
    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        self.start = nn.Parameter(torch.empty(_EMBEDDING))
        self.cell = nn.LSTMCell(_EMBEDDING, _HIDDEN)
        self.heads = nn.ModuleList(nn.Linear(_HIDDEN, len(kind)) for kind in _KINDS)
        self.embeddings = nn.ModuleList(nn.Embedding(len(kind), _EMBEDDING) for kind in _KINDS)
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -0.1, 0.1, generator)

    def forward(
        self, count: int, source: Tensor | torch.Generator
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Follow (count, 30) given choices, or draw them.

        Returns the choices, and each policy's summed log-probability and entropy.
        """
        given, state = self.start.expand(count, -1), None
        choices, log_chances, entropies = [], [], []
        for place, options in enumerate(TABLE.values()):
            kind = _KINDS.index(options)
            state = self.cell(given, state)
            logs = self.heads[kind](state[0]).log_softmax(1)
            if isinstance(source, Tensor):
                choice = source[:, place]
            else:
                choice = torch.multinomial(logs.exp(), 1, generator=source)[:, 0]
            choices.append(choice)
            log_chances.append(logs.gather(1, choice[:, None])[:, 0])
            entropies.append(-(logs.exp() * logs).sum(1))
            given = self.embeddings[kind](choice)
        log_chance, entropy = (torch.stack(terms).sum(0) for terms in (log_chances, entropies))
        return torch.stack(choices, 1), log_chance, entropy


class PPO:
    """The controller is never saved: replaying the finished batches rebuilds it."""

    def __init__(self, seed: int, trials: int) -> None:
        self.seed = seed
        # The paper's batch and rate suit 20,000 trials, and would learn nothing from a hundred.
        self.batch = min(_PAPER_BATCH, max(_SMALLEST_BATCH, trials // 20))
        rate = _PAPER_RATE * max(1, _PAPER_UPDATES * self.batch / trials) ** 0.75
        self.controller = Controller(torch.Generator().manual_seed(seed))
        self.optimizer = torch.optim.Adam(self.controller.parameters(), min(rate, _HIGHEST_RATE))
        self.baseline: float | None = None
        self.updates = 0
        self.drawn = self._draw()

    def propose(self, number: int, history: History) -> Point | None:
        batch, place = divmod(number - 1, self.batch)
        while self.updates < batch:
            numbers = range(1 + self.updates * self.batch, 1 + (self.updates + 1) * self.batch)
            known = rewards({n: history[n] for n in numbers if n in history})
            if len(known) < self.batch:
                return None
            self._learn([history[n].point for n in numbers], list(known.values()))
            self.updates += 1
            self.drawn = self._draw()
        return {name: TABLE[name][i] for name, i in zip(TABLE, self.drawn[place], strict=True)}

    def finalists(self, history: History, count: int) -> list[Point]:
        return best_tried(history, count)

    def importance(self, history: History) -> dict[str, Gain]:
        return op_importance(history)

    @torch.no_grad()
    def _draw(self) -> list[list[int]]:
        generator = torch.Generator().manual_seed(hash((self.seed, self.updates)) % 2**63)
        drawn: list[list[int]] = self.controller(self.batch, generator)[0].tolist()
        return drawn

    def _learn(self, points: Sequence[Point], scores: Sequence[float]) -> None:
        choices = torch.tensor([[TABLE[name].index(p[name]) for name in TABLE] for p in points])
        baseline = float(np.mean(scores)) if self.baseline is None else self.baseline
        advantage = torch.tensor(scores) - baseline
        advantage /= advantage.square().mean().sqrt() + 1e-12  # rewards differ by hundredths
        for score in scores:
            baseline += (1 - _BASELINE_DECAY) * (score - baseline)
        self.baseline = baseline
        before = None
        for _ in range(_PASSES):
            _, log_chance, entropy = self.controller(len(points), choices)
            before = log_chance.detach() if before is None else before
            ratio = (log_chance - before).exp()
            gain = torch.minimum(ratio * advantage, ratio.clamp(1 - _CLIP, 1 + _CLIP) * advantage)
            self.optimizer.zero_grad()
            (-gain - _ENTROPY_WEIGHT * entropy).mean().backward()
            self.optimizer.step()
