"""A search's numbered trainings, as Optuna trials that any number of processes claim in turn."""

import hashlib
import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, Self

import optuna
from filelock import FileLock, Timeout
from optuna.distributions import CategoricalDistribution
from optuna.exceptions import DuplicatedStudyError, StorageInternalError, UpdateFinishedTrialError
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState, create_trial
from sqlalchemy import Column, LargeBinary, MetaData, String, Table
from sqlalchemy.exc import IntegrityError, SQLAlchemyError

from detaug.augment.search_space import Point, decisions

log = logging.getLogger(__name__)

BEAT_SECONDS = 10
SILENT_SECONDS = 90  # a process on another machine is taken for dead after this long
_CREATOR_SECONDS = 5
_FILES = Table(
    "detaug_files",
    MetaData(),
    Column("key", String(64), primary_key=True),
    Column("content", LargeBinary(2**31 - 1)),
)


@dataclass(frozen=True, slots=True)
class Entry:
    point: Point
    result: dict[str, Any] | None  # None while it is being trained


class Store:
    def __init__(self, storage: RDBStorage, study: str, worker: Path) -> None:
        self.storage, self.worker = storage, worker
        try:
            self.study = optuna.create_study(
                storage=storage, study_name=study, direction="maximize"
            )
            self._created = True
        except DuplicatedStudyError:
            self.study = optuna.load_study(storage=storage, study_name=study)
            self._created = False
        self._id = storage.get_study_id_from_name(study)
        self._beats: dict[
            int, tuple[int, float]
        ] = {}  # each trial's beat, and when we first saw it

    @classmethod
    @contextmanager
    def joined(cls, storage: RDBStorage, study: str, folder: Path) -> Iterator[Self]:
        """Hold a lock file while working, by which others in this folder see at once if we die."""
        worker = folder / ".workers" / uuid.uuid4().hex
        worker.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(worker):
            yield cls(storage, study, worker)
        worker.unlink(missing_ok=True)

    def identity(self, ours: dict[str, Any]) -> dict[str, Any]:
        """What the study was started with: `ours`, if it is new."""
        deadline = time.monotonic() + (0 if self._created else _CREATOR_SECONDS)
        while "identity" not in self.study.user_attrs and time.monotonic() < deadline:
            time.sleep(0.1)
        if "identity" not in self.study.user_attrs and not self.study.trials:
            self.study.set_user_attr("identity", ours)
        return dict(self.study.user_attrs.get("identity", {}))

    def entries(self) -> dict[int, Entry]:
        """The finished and the running trainings, by slot."""
        entries: dict[int, Entry] = {}
        for trial in self._live():
            # By the state alone: a trial is read in several queries, and may finish between them.
            finished = trial.state == TrialState.COMPLETE
            entry = Entry(trial.params, trial.user_attrs["result"] if finished else None)
            entries.setdefault(trial.user_attrs["slot"], entry)
        return entries

    def attempt(
        self, slot: int, point: Point, work: Callable[[], dict[str, Any]]
    ) -> dict[str, Any] | None:
        """Do a slot's work and keep its result, unless another process claims it first."""
        options = decisions()
        claim = create_trial(
            state=TrialState.RUNNING,
            params=dict(point),
            distributions={name: CategoricalDistribution(options[name]) for name in point},
            user_attrs={"slot": slot, "worker": self.worker.name, "beat": 0},
        )
        # Trials are numbered as they are committed, so every rival agrees on who was first.
        ours = self.storage.create_new_trial(self._id, claim)
        try:
            rivals = [trial for trial in self._live() if trial.user_attrs["slot"] == slot]
            if not rivals or rivals[0].number != self.storage.get_trial_number_from_id(ours):
                return None
            with self._beating(ours):
                result = work()
            self.storage.set_trial_user_attr(ours, "result", result)
            self.storage.set_trial_state_values(ours, TrialState.COMPLETE, [result["reward"]])
            return result
        except UpdateFinishedTrialError:  # we were taken for dead, and another does it again
            return None
        finally:
            self._release(ours)

    def share(self, content: bytes) -> str:
        """Keep a file in the database, for machines that share no disk, and return its key."""
        key = hashlib.sha256(content).hexdigest()
        _FILES.create(self.storage.engine, checkfirst=True)
        with suppress(IntegrityError), self.storage.engine.begin() as connection:
            connection.execute(_FILES.insert().values(key=key, content=content))
        return key

    def fetch(self, key: str) -> bytes:
        with self.storage.engine.connect() as connection:
            return bytes(connection.execute(_FILES.select().filter_by(key=key)).one().content)

    def _live(self) -> Iterator[FrozenTrial]:
        for trial in self.study.get_trials(False, (TrialState.RUNNING, TrialState.COMPLETE)):
            if trial.state == TrialState.COMPLETE or not self._abandoned(trial):
                yield trial
            else:
                log.info(f"Training {trial.user_attrs['slot'] + 1} was cut short, and is taken up.")
                self._release(
                    self.storage.get_trial_id_from_study_id_trial_number(self._id, trial.number)
                )

    def _abandoned(self, trial: FrozenTrial) -> bool:
        lock = self.worker.with_name(trial.user_attrs["worker"])
        if lock.exists():
            try:
                with FileLock(lock, blocking=False):
                    return True
            except Timeout:
                return False
        # Only our own clock is read, so the machines' clocks need not agree.
        beat, now = trial.user_attrs["beat"], time.monotonic()
        if self._beats.setdefault(trial.number, (beat, now))[0] != beat:
            self._beats[trial.number] = beat, now
        return now - self._beats[trial.number][1] > SILENT_SECONDS

    def _release(self, trial_id: int) -> None:
        with suppress(UpdateFinishedTrialError):
            self.storage.set_trial_state_values(trial_id, TrialState.FAIL)

    @contextmanager
    def _beating(self, trial_id: int) -> Iterator[None]:
        done, beats = threading.Event(), count(1)

        def beat() -> None:
            while not done.wait(BEAT_SECONDS):
                with suppress(SQLAlchemyError, StorageInternalError, UpdateFinishedTrialError):
                    self.storage.set_trial_user_attr(trial_id, "beat", next(beats))

        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
