"""The training loop."""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import torch

from detaug.detection.data.loader import BatchLoader
from detaug.detection.data.training_data import TrainingData
from detaug.detection.devices import choose_compute, inference_precision
from detaug.detection.evaluation.detections import in_image_order
from detaug.detection.evaluation.scores import Scores
from detaug.detection.evaluation.scoring import best_threshold, score
from detaug.detection.inference import Predictor
from detaug.detection.inference.checkpoints import BEST, LAST, Checkpoint
from detaug.detection.progress import progress_bar
from detaug.detection.training.history import TrainingLog
from detaug.detection.training.identity import Identity
from detaug.detection.training.state import StepResult, TrainState
from detaug.detection.training.stopping import check_divergence, stop_requests

log = logging.getLogger(__name__)


@dataclass
class Loop:
    template: Checkpoint  # this run's settings and classes, without weights
    identity: Identity
    data: TrainingData
    loader: BatchLoader
    state: TrainState
    log: TrainingLog
    folder: Path
    workers: int
    _unread: list[StepResult] = field(default_factory=list)
    _saved_at: float = field(default_factory=time.monotonic)

    def run(self) -> Scores:
        """Train to the last step, and return the scores of the final weights."""
        state, config = self.state, self.template.config
        validations = {state.total * i // config.eval.times for i in range(1, config.eval.times)}
        saves = validations | {state.total, self.loader.sampler.steps_per_epoch}
        every = state.compute.steps_between_looks
        with (
            stop_requests() as stop,
            progress_bar("step", state.total, state.step) as advance,
            closing(self.loader.batches(state.step, self.workers, state.compute.device)) as batches,
        ):
            for parts in self.log.timed(batches):
                if state.step == 0 or state.step in validations:
                    self.log.augmented(state.step + 1, parts[0], self.template.classes)

                self._unread.append(state.learn(parts))

                if (
                    state.step % every == 0
                    or state.step in saves
                    or state.step == self.log.timed_from
                ):
                    self._report(advance)
                    if state.step in validations:
                        self._validate()
                    self._save_if_due(state.step in saves, stop.is_set())
                    self.log.restart_clock()
        scores = self._validate()
        self._save(LAST)
        return scores

    def _report(self, advance: Callable[[int, str], None]) -> None:
        history = self.log.history
        self.log.steps(self._unread, self.template.config.train.batch_size)
        advance(
            len(self._unread), f"loss {self.log.loss:.3f}  {history.images_per_second:.1f} images/s"
        )
        self._unread.clear()
        check_divergence(history.skipped, self.loader.sampler, self.data.train)

    def _save_if_due(self, due: bool, stopping: bool) -> None:
        due |= time.monotonic() - self._saved_at >= self.template.config.train.save_seconds
        due, stopping = map(any, zip(*self.state.ranks.gather((due, stopping)), strict=True))
        if due or stopping:
            self._save(LAST)
            self._saved_at = time.monotonic()
        if stopping:
            raise KeyboardInterrupt(f"at step {self.state.step}")

    def _validate(self) -> Scores:
        """Each rank detects in its share; the leader scores every image once."""
        config, state, history = self.template.config, self.state, self.log.history
        split, ranks = self.data.val, state.ranks
        if ranks.count > 1:  # BatchNorm statistics differ by rank, and the leader's are saved
            for buffer in state.scored.buffers():
                torch.distributed.broadcast(buffer, 0)
        samples = self.data.validation_samples(config.data)
        compute = choose_compute(
            str(state.compute.device), inference_precision(config.train.precision)
        )
        predictor = Predictor(
            state.scored.eval(), config, split.classes, 0, compute, scale=self.template.scale
        )
        found = in_image_order(
            ranks.gather(predictor.detect(split, read=samples.image, share=ranks.share))
        )
        state.model.train()
        scores, history.threshold = ranks.from_leader(
            lambda: (
                score(split, found, config.eval.metric, config.eval.max_detections),
                best_threshold(split, found),
            )
        )
        said = f"step {state.step}: mAP {100 * scores.map:.1f}, AP50 {100 * scores.map50:.1f}"
        if scores.mask_map is not None and scores.protocol != "mask":
            said += f", mask mAP {100 * scores.mask_map:.1f}"
        log.info(said)
        self.log.validation(state.step, scores.map, scores.map50)
        self.log.predicted(state.step, samples, found)
        if scores.map > history.best_map:
            history.best_map = scores.map
            self._save(BEST)
        return scores

    def _save(self, name: str) -> None:
        def save() -> None:
            self.data.require_unchanged()
            state, history = self.state, self.log.history
            training = state.state_dict() | {"record": asdict(history), "identity": self.identity}
            replace(
                self.template,
                weights=state.scored.state_dict(),
                step=state.step,
                threshold=history.threshold,
                training=training if name == LAST else None,
            ).save(self.folder / name)

        self.state.ranks.from_leader(save)
