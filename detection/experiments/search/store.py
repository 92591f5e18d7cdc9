"""A search's finished trainings, recorded as Optuna trials."""

from dataclasses import dataclass
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution
from optuna.storages import RDBStorage
from optuna.trial import TrialState, create_trial

from detaug.augment.search_space import Point, decisions


@dataclass(frozen=True, slots=True)
class Slot:
    point: Point
    result: dict[str, Any] | None  # None while it is being trained


class Store:
    def __init__(self, storage: RDBStorage, study: str) -> None:
        self.study = optuna.create_study(
            storage=storage, study_name=study, direction="maximize", load_if_exists=True
        )

    def identity(self, ours: dict[str, Any]) -> dict[str, Any]:
        """What the study was started with: `ours`, if it is new."""
        if "identity" not in self.study.user_attrs and not self.study.trials:
            self.study.set_user_attr("identity", ours)
        return dict(self.study.user_attrs.get("identity", {}))

    def finished(self) -> dict[int, Slot]:
        trials = reversed(self.study.get_trials(False, [TrialState.COMPLETE]))
        return {t.user_attrs["slot"]: Slot(t.params, t.user_attrs["result"]) for t in trials}

    def record(self, slot: int, point: Point, result: dict[str, Any]) -> None:
        options = decisions()
        distributions = {name: CategoricalDistribution(options[name]) for name in point}
        facts = {"slot": slot, "result": result}
        self.study.add_trial(
            create_trial(
                value=result["reward"],
                params=dict(point),
                distributions=dict(distributions),
                user_attrs=facts,
            )
        )
