"""Two processes over gloo on loopback."""

import json
import signal
import subprocess
import sys

import pytest

from detaug.detection.checkpoints import Checkpoint
from detaug.detection.config import load_config
from detaug.detection.training.run import train

STEADY = ["model.norm=frozen", "train.optimizer=sgd", "train.lr=0.01"]
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]


def command(*arguments, launcher=()):
    return [sys.executable, *launcher, "-m", "detaug.cli", "train", "demo", *map(str, arguments)]


@pytest.mark.parametrize(
    ("settings", "launcher", "flags"),
    [
        # Five validation images: shares of three and two, then of five and none.
        (["eval.batch_size=1", "train.micro_batch_size=1"], (), ["--devices", 2]),
        (["model.arch=faster_rcnn"], [*TORCHRUN, "--nproc-per-node=2"], []),
    ],
    ids=["devices, uneven shares", "torchrun, an empty share"],
)
def test_two_ranks_match_one(tiny, tmp_path, same_weights, settings, launcher, flags):
    settings = [*tiny, *STEADY, *settings]
    alone = train(load_config("demo", settings), tmp_path / "one")
    both = command(*settings, *flags, "--json", "--out", tmp_path / "two", launcher=launcher)
    result = subprocess.run(both, capture_output=True, text=True, timeout=240)
    assert "on 2 x cpu" in result.stderr, result.stderr
    same_weights(tmp_path / "one", tmp_path / "two", atol=1e-4, rtol=1e-3)
    assert json.loads(result.stdout)["map"] == pytest.approx(alone["map"], abs=1e-4)
    # An image scored twice, or not at all, would move the threshold and the scores.
    assert json.loads(result.stdout)["threshold"] == pytest.approx(alone["threshold"], abs=1e-4)
    assert alone["map"] > 0


def test_two_ranks_stop_together_and_resume(tiny, tmp_path, same_weights):
    settings = [*tiny, *STEADY, "train.max_steps=40", "eval.times=8"]
    both = command(*settings, "--devices", 2, "--resume", "--out", tmp_path / "two")
    with subprocess.Popen(both, stderr=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("step 5:") for line in process.stderr)
        process.send_signal(signal.SIGTERM)
        assert "Add --resume" in process.communicate(timeout=240)[1]
    assert process.returncode == 1
    assert 5 <= Checkpoint.load(tmp_path / "two").step < 40
    subprocess.run(both, check=True, capture_output=True, timeout=240)
    train(load_config("demo", settings), tmp_path / "one")
    same_weights(tmp_path / "one", tmp_path / "two", atol=1e-3, rtol=1e-2)


def test_a_batch_must_divide_among_the_devices(detaug, tiny, tmp_path):
    result = detaug("train", "demo", *tiny, "--devices", 3, "--out", tmp_path)
    assert (result.code, "does not divide among 3" in result.err) == (2, True)
