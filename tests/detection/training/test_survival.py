"""Stops, kills, full disks and divergence lose nothing."""

import errno
import json
import os
import random
import shutil
import signal
import sys
import time

import pytest
import torch
from tensorboard.summary.writer.record_writer import RecordWriter

from detaug.augment.errors import InputError
from detaug.detection.inference.checkpoints import Checkpoint
from detaug.detection.models.detectors.retinanet import RetinaNet
from detaug.detection.training.run import train
from detaug.detection.training.state import TrainState
from tests.processes import started, until

COMMAND = [sys.executable, "-m", "detaug.cli", "train", "demo"]


def after_step(monkeypatch, step, action):
    learn = TrainState.learn

    def patched(self, parts):
        outcome = learn(self, parts)
        if self.step == step:
            action()
        return outcome

    monkeypatch.setattr(TrainState, "learn", patched)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name[0] != "."}


@pytest.mark.parametrize(
    ("number", "changes"),
    [
        (signal.SIGINT, {"train.ema": 0.9, "augment": "v0", "model.dropblock": 0.1}),
        (signal.SIGTERM, {"model.arch": "faster_rcnn", "train.optimizer": "sgd"}),
        (signal.SIGINT, {"train.precision": "fp16", "train.micro_batch_size": 2}),
    ],
)
def test_a_signal_saves_and_resuming_is_exact(config, tmp_path, same_weights, number, changes):
    config = config.updated(changes | {"eval.times": 3, "train.max_steps": 7})
    whole = train(config, tmp_path / "whole")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        after_step(patch, 5, lambda: signal.raise_signal(number))
        train(config, tmp_path / "broken")
    assert Checkpoint.load(tmp_path / "broken").step == 5
    resumed = train(config.updated({"train.workers": 2}), tmp_path / "broken", resume=True)
    same_weights(tmp_path / "whole", tmp_path / "broken")
    assert resumed["history"] == whole["history"]


def kill_until(count, arguments, folder, signals, longest_wait):
    """Start the run `count` times, and signal it at a random moment once it has begun."""
    rng = random.Random(0)
    for attempt in range(count):
        command = [
            *COMMAND,
            *arguments,
            f"train.workers={attempt % 3}",
            "--resume",
            "--out",
            folder,
        ]
        written = set(folder.glob("events.*"))
        with started(*command) as process:
            until(lambda written=written: set(folder.glob("events.*")) - written)
            time.sleep(rng.uniform(0, longest_wait))
            os.killpg(process.pid, signals[attempt % len(signals)])
            process.communicate(timeout=120)
        assert process.returncode != 0, "the run ended before the signal"


@pytest.mark.parametrize(
    ("kills", "steps", "wait"), [(1, 60, 0.5), pytest.param(20, 700, 1.0, marks=pytest.mark.slow)]
)
def test_kills_at_random_moments(detaug, tiny, tmp_path, same_weights, kills, steps, wait):
    # Saving after every step puts many of the kills inside a save.
    arguments = [*tiny, f"train.max_steps={steps}", "train.ema=0.99", "eval.times=6", "augment=v0"]
    signals = [signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT]
    kill_until(kills, [*arguments, "train.save_seconds=0"], tmp_path / "killed", signals, wait)
    for name in ("killed", "whole"):
        assert detaug("train", "demo", *arguments, "--resume", "--out", tmp_path / name).code == 0
    same_weights(tmp_path / "whole", tmp_path / "killed")


def test_terminating_the_whole_group_with_loaders_saves_the_step(tiny, tmp_path):
    with started(
        *COMMAND, *tiny, "train.max_steps=5000", "train.workers=2", "--out", tmp_path
    ) as process:
        until((tmp_path / "last.pt").exists)
        time.sleep(0.3)
        os.killpg(process.pid, signal.SIGTERM)
        errors = process.communicate(timeout=60)[1]
    step = Checkpoint.load(tmp_path).step
    assert errors.splitlines()[-1] == f"Stopped at step {step}. Add --resume to go on."


def test_a_full_disk_leaves_the_last_good_checkpoint(detaug, tiny, trained, tmp_path, same_weights):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.MonkeyPatch.context() as patch:
        after_step(patch, 5, lambda: patch.setattr(os, "fsync", full))
        result = detaug("train", "demo", *tiny, "--out", tmp_path)
    assert result.code == 1
    assert "No space left" in result.err and "last.pt" in result.err
    assert Checkpoint.load(tmp_path).step == 3
    assert not list(tmp_path.glob("*partial"))
    assert detaug("train", "demo", *tiny, "--out", tmp_path, "--resume").code == 0
    same_weights(trained, tmp_path)


def test_a_full_disk_under_the_tensorboard_file_is_one_line(detaug, tiny, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    after_step(monkeypatch, 2, lambda: monkeypatch.setattr(RecordWriter, "flush", full))
    result = detaug("train", "demo", *tiny, "--out", tmp_path)
    assert result.code == 1 and "Traceback" not in result.err
    assert "No space left" in result.err.splitlines()[-1]


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        (["train"], "Add --resume to go on."),
        (["transfer"], "Run the same command to go on."),
        (["search", "--budget", "5"], "Run the same command to go on."),
    ],
)
def test_ctrl_c_says_how_to_go_on(detaug, tiny, tmp_path, monkeypatch, words, remedy):
    after_step(monkeypatch, 5, lambda: signal.raise_signal(signal.SIGINT))
    result = detaug(*words, "demo", *tiny, "train.max_steps=8", "--out", tmp_path)
    (line,) = (line for line in result.err.splitlines() if "go on" in line)
    assert (result.code, line.startswith("Stopped"), line.endswith(remedy)) == (1, True, True)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ([], "already holds a run"),
        (["--resume", "train.lr=0.5"], "train.lr was 0.002 and is now 0.5"),
        (["--resume", "--augment", "v0"], "augment was 'baseline' and is now 'v0'"),
    ],
)
def test_a_run_is_never_overwritten(detaug, tiny, trained, extra, message):
    before = contents(trained)
    result = detaug("train", "demo", *tiny, "--out", trained, *extra)
    assert (result.code, message in result.err) == (2, True), result.err
    assert contents(trained) == before


def test_resuming_takes_moved_data_but_not_changed_data(config, trained, shapes, tmp_path):
    data, run = (
        shutil.copytree(shapes, tmp_path / "data"),
        shutil.copytree(trained, tmp_path / "run"),
    )
    config = config.updated({"data.path": data})
    finished = json.loads((run / "metrics.json").read_text())
    assert train(config, run, resume=True) == finished
    path = next(data.glob("train/*.json"))
    document = json.loads(path.read_text())
    document["annotations"][0]["bbox"][2] -= 1
    path.write_text(json.dumps(document))
    with pytest.raises(InputError, match="another run: the training split's checksum"):
        train(config, run, resume=True)


def test_two_runs_cannot_share_a_folder(config, tmp_path, monkeypatch):
    after_step(monkeypatch, 2, lambda: train(config, tmp_path, resume=True))
    with pytest.raises(InputError, match="in use by another process"):
        train(config, tmp_path)


def spoil(monkeypatch, when):
    forward, calls = RetinaNet.forward, []

    def patched(self, batch):
        calls.append(None)
        factor = torch.inf if when(len(calls)) else 1
        return {name: loss * factor for name, loss in forward(self, batch).items()}

    monkeypatch.setattr(RetinaNet, "forward", patched)


def test_one_non_finite_loss_is_skipped_and_counted(config, tmp_path, monkeypatch):
    spoil(monkeypatch, lambda call: call == 2)
    assert train(config, tmp_path)["skipped_steps"] == 1
    assert all(value.isfinite().all() for value in Checkpoint.load(tmp_path).weights.values())


def test_repeated_non_finite_losses_stop_and_name_the_images(detaug, tiny, tmp_path, monkeypatch):
    spoil(monkeypatch, lambda call: True)
    result = detaug("train", "demo", *tiny, "--out", tmp_path)
    assert result.code == 1
    assert "not finite in steps 1, 2, 3, 4, 5" in result.err
    assert result.err.splitlines()[-1].count(".jpg") == 4


def test_running_out_of_memory_names_a_setting(detaug, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(RetinaNet, "forward", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    result = detaug("train", "demo", *tiny, "--out", tmp_path)
    assert (result.code, "train.micro_batch_size" in result.err) == (1, True)
    lowered = ("train", "demo", *tiny, "train.micro_batch_size=1", "--out", tmp_path)
    monkeypatch.undo()
    assert detaug(*lowered).code == 0  # the failed attempt does not block the remedy
