"""The training loop."""

import logging
import time
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch

from detaug.detection.checkpoints import BEST, LAST, Checkpoint
from detaug.detection.data.loader import Steps
from detaug.detection.data.training_data import TrainingData
from detaug.detection.devices import choose_compute, inference_precision
from detaug.detection.evaluation.scores import Scores
from detaug.detection.evaluation.scoring import best_threshold, detection_limit, score
from detaug.detection.inference import Predictor, joined
from detaug.detection.reports.progress import progress_bar
from detaug.detection.training.journal import Journal
from detaug.detection.training.learner import Learner, Outcome
from detaug.detection.training.stopping import check_divergence, stop_requests

log = logging.getLogger(__name__)

_UNTIMED_STEPS = 5  # they pay for allocation, kernel selection and starting the workers
_STEPS_BETWEEN_LOOKS = 10  # on a GPU, where reading a loss waits for the device


@dataclass
class Loop:
    template: Checkpoint  # this run's settings and classes, without weights
    data: TrainingData
    steps: Steps
    learner: Learner
    journal: Journal
    folder: Path
    workers: int

    def run(self) -> Scores:
        """Train to the last step, and return the scores of the final weights."""
        self._train()
        scores = self._validate()
        self._save(LAST)
        return scores

    def _train(self) -> None:
        config, learner, journal = self.template.config, self.learner, self.journal
        total, device, first = learner.total, learner.compute.device, learner.step
        validations = {total * i // config.eval.times for i in range(1, config.eval.times)}
        saves = validations | {total, self.steps.order.steps_per_epoch}
        every = 1 if device.type == "cpu" else _STEPS_BETWEEN_LOOKS
        timed_from = first + min(_UNTIMED_STEPS, (total - first) // 2)
        unread: list[Outcome] = []
        with (
            stop_requests() as stop,
            progress_bar("step", total, first) as advance,
            closing(self.steps.batches(first, self.workers, device)) as batches,
        ):
            saved = looked = asked = time.perf_counter()
            waiting = 0.0
            for parts in batches:
                waiting += time.perf_counter() - asked
                if learner.step == 0 or learner.step in validations:
                    journal.augmented(learner.step + 1, parts[0], self.template.classes)
                _seed_step(device, config.seed, learner.step, learner.ranks.rank)
                unread.append(learner.learn(parts))

                if learner.step % every == 0 or learner.step in saves or learner.step == timed_from:
                    journal.steps(unread)
                    if learner.step > timed_from:
                        images = len(unread) * config.train.batch_size
                        journal.timing(learner.step, images, time.perf_counter() - looked, waiting)
                    speed = journal.record.images_per_second
                    advance(len(unread), f"loss {journal.loss:.3f}  {speed:.1f} images/s")
                    check_divergence(journal.record.skipped, self.steps.order, self.data.train)
                    if learner.step in validations:
                        self._validate()
                    stopping = any(learner.ranks.gather(stop.is_set()))
                    overdue = time.perf_counter() - saved >= config.train.save_seconds
                    if stopping or overdue or learner.step in saves:
                        self._save(LAST)
                        saved = time.perf_counter()
                    if stopping:
                        raise KeyboardInterrupt(f"at step {learner.step}")
                    unread, waiting, looked = [], 0.0, time.perf_counter()
                asked = time.perf_counter()

    def _validate(self) -> Scores:
        """Each rank detects in its share; the leader scores every image once."""
        config, learner, record = self.template.config, self.learner, self.journal.record
        split, ranks = self.data.val, learner.ranks
        if ranks.count > 1:  # BatchNorm statistics differ by rank, and the leader's are saved
            for buffer in learner.scored.buffers():
                torch.distributed.broadcast(buffer, 0)
        samples = self.data.samples(config.data.image_size, training=False)
        limit = config.eval.max_detections or detection_limit(split)
        device, precision = learner.compute.device, inference_precision(config.train.precision)
        compute = choose_compute(device.type, precision, device.index or 0)
        predictor = Predictor(learner.scored.eval(), config, split.classes, 0, compute)
        own = predictor.run(
            samples.image, split.sizes, config.eval.min_score, limit, None, ranks.share
        )
        learner.model.train()
        found = joined(ranks.gather(own))
        scores, record.threshold = ranks.from_leader(
            lambda: (score(split, found, config.eval.metric, limit), best_threshold(split, found))
        )
        log.info(f"step {learner.step}: mAP {100 * scores.map:.1f}, AP50 {100 * scores.map50:.1f}")
        self.journal.validation(learner.step, scores.map, scores.map50)
        self.journal.predicted(learner.step, samples, found)
        if scores.map > record.best_map:
            record.best_map = scores.map
            self._save(BEST)
        return scores

    def _save(self, name: str) -> None:
        learner, record = self.learner, self.journal.record
        if learner.ranks.leads:
            training = learner.state() | {"record": asdict(record), "data": self.data.identity}
            replace(
                self.template,
                weights=learner.scored.state_dict(),
                step=learner.step,
                threshold=record.threshold,
                training=training if name == LAST else None,
            ).save(self.folder / name)


def _seed_step(device: torch.device, seed: int, step: int, rank: int) -> None:
    """Dropout follows from the step, so there is no generator state to save."""
    on_gpu = device.type == "cuda"
    generator = torch.cuda.default_generators[device.index] if on_gpu else torch.default_generator
    generator.manual_seed(hash((seed, step, rank)) % 2**63)
