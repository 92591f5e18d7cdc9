"""What a finished search found, and the policy that it hands over."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from statistics import fmean
from typing import Any

import numpy as np

from detaug.augment import policy_document
from detaug.augment.policies import Document
from detaug.augment.search_space import PLUGIN_PREFIX, Point, policy_at, summary
from detaug.detection.config import Config
from detaug.detection.data.splits import fingerprint
from detaug.detection.evaluation.scores import Scores
from detaug.detection.evaluation.statistics import WORSE, Gain
from detaug.detection.experiments.arms import Arm
from detaug.detection.experiments.comparison import Comparison, Row, Run, data_name, model_name
from detaug.detection.experiments.search.folds import Folds
from detaug.detection.experiments.search.method import History, Trial
from detaug.detection.experiments.search.plan import Plan
from detaug.detection.experiments.search.store import Slot
from detaug.detection.experiments.search.verify import Verification

_NOT_OURS = ("runs", "varied", "settled_by")  # of a comparison's keys


@dataclass(frozen=True)
class SearchResult:
    method: str
    config: Config
    folds: Folds
    plan: Plan
    entries: dict[int, Slot]  # every slot, finished
    importance: dict[str, Gain]  # what each family or op did to a trial's mAP
    trainer: str
    untested: Sequence[str] = ()  # the switches that no trial used
    allowance: float = 0.0  # the loss in confirmation that the trials and the prior outweigh
    verification: Verification | None = None

    def result(self, slot: int) -> dict[str, Any]:
        return self.entries[slot].result or {}

    @property
    def finalists(self) -> list[Point]:
        slots = self.plan.confirming_slots[1 : 1 + self.plan.finalists]
        return [self.entries[slot].point for slot in slots]

    @cached_property
    def confirmation(self) -> Comparison:
        """`baseline`, then the finalists. Each seed was scored on its own part of the split."""
        plan, rows = self.plan, []
        for arm, point in enumerate([{}, *self.finalists]):
            name = "baseline" if not arm else "finalist" + f" {arm}" * (plan.finalists > 1)
            config = self.config.updated({"augment": policy_at(point, name)})
            results = map(self.result, plan.confirming_slots[arm :: 1 + plan.finalists])
            runs = [
                Run(result["seed"], [], Scores.from_json(result), plan.steps, result["history"])
                for result in results
            ]
            rows.append(Row(Arm(name, {}, None, config), self.folds.split, runs))
        return Comparison(rows, self.folds.split, trainer=self.trainer)

    @cached_property
    def leader(self) -> tuple[Point, Gain]:
        """The finalist with the largest confirmed gain."""
        gains = [gain for _, gain in self.confirmation.gains() if gain]
        return max(zip(self.finalists, gains, strict=True), key=lambda pair: pair[1].mean)

    @property
    def found(self) -> bool:
        gain = self.leader[1]
        return gain.mean > -self.allowance and gain.verdict != WORSE

    @property
    def gain_after_choosing(self) -> float | None:
        """The best of several is partly lucky, so each seed judges the other seeds' choice."""
        baseline, *finalists = (np.array(row.maps) for row in self.confirmation.rows)
        if len(finalists) < 2 or len(baseline) < 2:
            return None
        gains = np.array(finalists) - baseline
        chosen = (gains.sum(1, keepdims=True) - gains).argmax(0)
        return float(gains[chosen, np.arange(len(baseline))].mean())

    @property
    def trial_gains(self) -> list[float]:
        """Each trial's reward, less that of `baseline` on the same images."""
        rewards = [self.result(slot)["reward"] for slot in self.plan.trial_slots]
        return [reward - rewards[n % self.plan.starts] for n, reward in enumerate(rewards)]

    @cached_property
    def policy(self) -> Document:
        policy = self.finalist(*self.leader)
        if self.found:
            return policy
        description = f"No policy that the search tried on {data_name(self.config)} beat this one."
        provenance = {k: v for k, v in policy["provenance"].items() if k != "needs_plugin_ops"}
        return policy_document("baseline") | {"description": description, "provenance": provenance}

    @property
    def finalist_files(self) -> dict[str, Document]:
        """Every finalist by its file's name, whether or not it won."""
        gains = (gain for _, gain in self.confirmation.gains() if gain)
        return {
            f"finalist-{n}.yaml": self.finalist(point, gain) | {"name": f"finalist-{n}"}
            for n, (point, gain) in enumerate(zip(self.finalists, gains, strict=True), 1)
        }

    @property
    def leaders_file(self) -> str:
        return list(self.finalist_files)[self.finalists.index(self.leader[0])]

    @property
    def arms(self) -> list[Arm]:
        """What is left to compare on the validation split: `baseline` and the best finalist."""
        best = self.policy if self.found else self.finalist_files[self.leaders_file]
        return [
            Arm(policy["name"], {}, None, self.config.updated({"augment": policy}))
            for policy in (policy_document("baseline"), best)
        ]

    def finalist(self, point: Point, gain: Gain) -> Document:
        """A finalist's policy, with how it was found."""
        config, split, data = self.config, self.folds.split, data_name(self.config)
        provenance = {
            "made_by": f"detaug {metadata.version('detaug')} search",
            "method": self.method,
            "budget": self.plan.budget,
            "seed": config.seed,
            "trials": self.plan.trials,
            "data": data,
            "split": split.name,
            "images": len(split),
            "classes": list(split.classes),
            "data_checksum": fingerprint(split),
            "model": model_name(config, self.trainer),
            "pretrained": bool(config.model.pretrained or config.start_from),
            "image_size": config.data.image_size,
            "steps": self.plan.steps,
            "batch_size": config.train.batch_size,
            "finalist": summary(point),
            "confirmation": {
                "protocol": config.eval.metric,
                "seeds": self.confirmation.seeds,
                "baseline_map": round(fmean(self.confirmation.rows[0].maps), 4),
                "gain": round(gain.mean, 4),
                "gain_interval": gain.interval and [round(end, 4) for end in gain.interval],
                "verdict": gain.verdict,
            },
        }
        if needed := [name.removeprefix(PLUGIN_PREFIX) for name in point if PLUGIN_PREFIX in name]:
            provenance["needs_plugin_ops"] = needed
        description = f"Learned on {data}: {summary(point)}."
        return policy_at(point) | {"description": description, "provenance": provenance}

    def to_json(self) -> dict[str, Any]:
        (_, gain), verified = self.leader, self.verification
        rows = self.confirmation.to_json()["rows"]
        return {
            "method": self.method,
            "budget": self.plan.budget,
            "spent": self.plan.total,
            "found": self.found,
            "gain": gain.mean,
            "gain_interval": gain.interval,
            "gain_after_choosing": self.gain_after_choosing,
            "verdict": gain.verdict,
            "protocol": self.config.eval.metric,
            "policy": self.policy,
            "rows": [
                {key: value for key, value in row.items() if key not in _NOT_OURS}
                | {"point": point}
                for row, point in zip(rows, [{}, *self.finalists], strict=True)
            ],
            "effects": {
                name: {"mean": effect.mean, "interval": effect.interval}
                for name, effect in self.importance.items()
            },
            "untested": list(self.untested),
            "finalists": list(self.finalist_files),
            "verification": verified
            and verified.comparison.to_json()
            | {"model": str(verified.model), "report": str(verified.comparison.report)},
            "trials": [
                {
                    "point": self.entries[slot].point,
                    **self.result(slot),
                    "fold": slot % self.plan.starts,
                }
                for slot in self.plan.trial_slots
            ],
        }


def history_of(entries: dict[int, Slot], plan: Plan) -> History:
    return {
        number: Trial(entry.point, entry.result["reward"] if entry.result else None)
        for number, slot in enumerate(plan.trial_slots)
        if (entry := entries.get(slot))
    }
