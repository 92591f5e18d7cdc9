"""Two processes over gloo on loopback."""

import json
import subprocess
import sys

import pytest
import torch

from detaug.detection.config import load_config
from detaug.detection.inference.checkpoints import Checkpoint
from detaug.detection.training.ranks import Ranks
from detaug.detection.training.run import train
from tests.processes import DETAUG, all_ended, spawned, started, until

STEADY = ["model.norm=frozen", "train.optimizer=sgd", "train.lr=0.01"]
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
# Freeing DDP after its process group can deadlock, though seldom.
NOTHING_OUTLIVES_THE_GROUP = """
import gc, torch
from detaug.augment import op

@op()
def unused(scene, rng): ...

def destroy(real=torch.distributed.destroy_process_group):
    assert torch.distributed.Reducer not in map(type, gc.get_referents(*gc.get_objects()))
    real()

torch.distributed.destroy_process_group = destroy
"""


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


@pytest.mark.slow
def test_two_ranks_end_together_whatever_stops_them_and_resume(tiny, tmp_path, same_weights):
    settings = [*tiny, *STEADY, "train.max_steps=80", "train.save_seconds=0"]
    both, last = (
        command(*settings, "--devices", 2, "--resume", "--out", tmp_path / "two"),
        tmp_path / "two/last.pt",
    )
    stops = {
        "a rank while starting": lambda _, ranks: ranks[1].kill(),
        "the command": lambda process, _: process.terminate(),
        "the leader": lambda _, ranks: ranks[0].kill(),
        "the launcher": lambda process, _: process.kill(),
    }
    for victim, stop in stops.items():
        saved = last.exists() and last.stat().st_mtime_ns
        with started(*both) as process:
            ranks = until(lambda: len(spawned(process)) == 2 and spawned(process))
            if "starting" not in victim:
                until(lambda saved=saved: last.exists() and last.stat().st_mtime_ns != saved)
            stop(process, ranks)
            until(lambda ranks=ranks: all_ended(ranks), 25)
            errors = process.communicate(timeout=25)[1]
        if victim != "the launcher":
            assert process.returncode == 1 and "Traceback" not in errors, errors
            assert errors.splitlines()[-1].endswith("Add --resume to go on."), errors
            assert ("killed by SIGKILL" in errors) == (victim != "the command")
    assert 0 < Checkpoint.load(last).step < 80
    (plugin := tmp_path / "watch.py").write_text(NOTHING_OUTLIVES_THE_GROUP)
    subprocess.run([*both, "--plugin", plugin], check=True, capture_output=True, timeout=240)
    train(load_config("demo", settings), tmp_path / "one")
    same_weights(tmp_path / "one", tmp_path / "two", atol=1e-2, rtol=1e-2)


def test_a_ranks_own_error_is_the_commands(tiny, tmp_path):
    words = command(*tiny, "model.backbone=resnet19", "--devices", 2, "--out", tmp_path)
    result = subprocess.run(words, capture_output=True, text=True, timeout=120)
    assert result.returncode == 2 and "Traceback" not in result.stderr
    assert result.stderr.count("unknown backbone 'resnet19'") == 1


def test_a_comparison_gives_each_run_several_devices(tiny, tmp_path):
    words = [
        *DETAUG,
        "transfer",
        "demo",
        *tiny,
        *STEADY,
        "--seeds",
        "1",
        "--devices",
        "2",
        "--json",
    ]
    rows = json.loads(subprocess.check_output([*words, "--out", tmp_path], timeout=240))["rows"]
    alone = train(load_config("demo", [*tiny, *STEADY]), tmp_path / "one")
    assert rows[0]["map"] == pytest.approx(alone["map"], abs=1e-4)


def test_the_process_group_is_not_destroyed_after_a_failure(monkeypatch):
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda *_, **__: None)
    monkeypatch.setattr(
        torch.distributed, "destroy_process_group", lambda: pytest.fail("it may hang")
    )
    with pytest.raises(MemoryError), Ranks(count=2).connected(torch.device("cpu"), 1):
        raise MemoryError


def test_a_batch_must_divide_among_the_devices(detaug, tiny, tmp_path):
    result = detaug("train", "demo", *tiny, "--devices", 3, "--out", tmp_path)
    assert (result.code, "does not divide among 3" in result.err) == (2, True)


def test_each_machines_ranks_divide_its_files(monkeypatch):
    everyone, items = [Ranks(n, 6, n % 3, 3) for n in range(6)], list("abcdefg")
    looked = [[f"{i}{r.rank // 3}" for i in items[r.local_rank :: 3]] for r in everyone]
    monkeypatch.setattr(Ranks, "gather", lambda *_: looked)
    asked = []
    assert everyone[4].divide(asked.extend, items) == [f"{item}1" for item in items]
    assert asked == ["b", "e"]
