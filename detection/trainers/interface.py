"""A run as a pure description, and what a trainer must do with one."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from detaug.augment.plugins import LoadedPlugins, Registry
from detaug.detection.config import Config
from detaug.detection.data.index import Split
from detaug.detection.data.training_data import TrainingData
from detaug.detection.evaluation.detections import Detections
from detaug.detection.inference.passes import Reader
from detaug.detection.training.identity import Identity, run_identity

OWN_TRAINER = "detaug"
TIMED_STEPS = 4  # the most that trying a job out may take


@dataclass(frozen=True)
class Job:
    """It trains on `data.train`, with the policy `config.augment` and the seed `config.seed`."""

    plugins: LoadedPlugins = field(default_factory=LoadedPlugins, kw_only=True, repr=False)
    config: Config
    data: TrainingData
    trainer: str = OWN_TRAINER  # NAME or NAME:MODEL
    share: float = 1.0  # of the schedule
    after: str | None = None  # the checksum of a job whose weights it goes on from
    devices: int = 1

    @cached_property
    def identity(self) -> Identity:
        more = trainer_identity(self.trainer) | {"the job before": self.after}
        more["the share of the schedule"] = None if self.share == 1 else self.share
        return run_identity(self.config, self.data) | {k: v for k, v in more.items() if v}


class Cost(NamedTuple):
    """What one run needs of each of its devices."""

    memory: int  # bytes
    seconds_per_step: float
    model: object = None  # two jobs of one start and one model are the same


class Trainer(Protocol):
    """Built as `Trainer(model)`, from the MODEL of NAME:MODEL. detaug does the scoring."""

    def try_out(self, job: Job) -> Cost:
        """Raise `InputError` for a job that cannot be trained, before any run has started."""

    def prepare(self, job: Job) -> None:
        """Do what several processes on one machine can share, such as decoding the images."""

    def train(self, job: Job, folder: Path, start: Path | None) -> dict[str, Any]:
        """Train into `folder`, going on from whatever a stopped attempt left there.

        `start` is the folder of the job before. Returns the `steps` taken, and any `history`.
        """

    def detect(self, folder: Path, split: Split, read: Reader) -> Detections:
        """Detect down to a low score in the images that `read` gives, which may be shrunk."""


TRAINERS: Registry[Callable[[str], Trainer]] = Registry("trainer", "detaug.detection.trainers")


def trainer[Kind: Callable[[str], Trainer]](name: str) -> Callable[[Kind], Kind]:
    """Register a class, so that `--trainer` can name it."""

    def register(kind: Kind) -> Kind:
        TRAINERS.add(name, kind, kind.__module__)
        return kind

    return register


def find_trainer(words: str) -> Trainer:
    name, _, model = words.partition(":")
    return TRAINERS[name](model)


def trainer_identity(words: str) -> Identity:
    """A trainer's own `identity()`, if it has one, stands for its MODEL, which may be a path."""
    if words == OWN_TRAINER:
        return {}
    name, describe = words.partition(":")[0], getattr(find_trainer(words), "identity", None)
    words = f"{name}: {describe()}" if describe else words
    return {"--trainer": words, "the plug-in trainer": TRAINERS.checksum(name)}
