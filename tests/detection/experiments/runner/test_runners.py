"""However the runs are spread out, stopped or killed, the scores are those of a serial run."""

import json
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from detaug.augment.errors import InputError
from detaug.detection.config import load_config
from detaug.detection.data.samples import Samples
from detaug.detection.experiments.runner import cluster, local
from detaug.detection.experiments.runner.base import RunOptions
from detaug.detection.experiments.runner.task import Task
from detaug.detection.trainers.interface import Cost, Job
from detaug.detection.training.starting import open_data
from tests.detection.data.builders import text
from tests.processes import DETAUG, all_ended, spawned, started, until

ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}
# Slow enough to be stopped part of the way, and a plug-in that every process must load.
PLUGIN = """
import time
from detaug.augment import op

@op()
def dawdle(scene, rng):
    time.sleep(0.01)
"""


@pytest.fixture(scope="module")
def comparison(tiny, tmp_path_factory):
    """The words of a comparison, and the scores of an unbroken serial run of it."""
    folder = tmp_path_factory.mktemp("serial")
    arms = [text(folder / f"{flip}.yaml", f"flip: {flip}\nsteps: [dawdle]") for flip in (0, 1)]
    words = ["compare", "demo", *tiny, "train.max_steps=40", "train.save_seconds=0.1", "--json"]
    words += ["--augment", arms[0], "--augment", arms[1], "--seeds", "2"]
    words += ["--plugin", text(folder / "ops.py", PLUGIN)]
    return words, scores([*words, "--jobs", "1", "--out", folder / "out"])


def scores(words):
    done = subprocess.run([*DETAUG, *words], env=ONE_THREAD, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return [row["seeds"] for row in json.loads(done.stdout)["rows"]]


def unfinished(out):
    return {p.parent for p in out.glob("*/last.pt")} - {
        p.parent for p in out.glob("*/metrics.json")
    }


def test_two_jobs_survive_ctrl_c_and_a_killed_worker_and_command(comparison, tmp_path):
    words, serial = comparison
    words = [*words, "--jobs", "2", "--out", tmp_path]
    for victim in ("group", "worker", "command"):
        saved = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/last.pt")}
        with started(*DETAUG, *words, env=ONE_THREAD) as process:
            until(
                lambda saved=saved: any(
                    saved.get(p) != p.stat().st_mtime_ns for p in tmp_path.glob("*/last.pt")
                )
            )
            workers = spawned(process)
            assert len(workers) == 2
            if victim == "group":
                os.killpg(process.pid, signal.SIGINT)
            else:
                (workers[0] if victim == "worker" else process).kill()
            until(lambda workers=workers: all_ended(workers), 30)
            errors = process.communicate(timeout=30)[1]
        if victim != "command":
            assert process.returncode == 1 and "Traceback" not in errors, errors
            assert errors.splitlines()[-1].endswith("Run the same command to go on.")
    assert scores(words) == serial and len({score for row in serial for score in row}) == 4


@pytest.fixture
def dask(tmp_path):
    """A scheduler and two worker processes on this machine: its address, and the workers."""
    pytest.importorskip("distributed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address, quiet = (
        f"tcp://127.0.0.1:{port}",
        {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL},
    )
    common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:

        def start(*words):
            command = started(
                sys.executable, "-m", "dask", *words, *common, env=ONE_THREAD, **quiet
            )
            return stack.enter_context(command)

        start("scheduler", "--port", port)
        own = (
            "--nthreads",
            1,
            "--no-nanny",
            "--memory-limit",
            0,
            "--local-directory",
            tmp_path / "dask",
        )
        yield address, [start("worker", address, *own) for _ in range(2)]


@pytest.mark.slow
def test_a_cluster_survives_a_killed_worker_and_client(comparison, dask, tmp_path):
    (words, serial), (address, workers), out = comparison, dask, tmp_path / "out"
    words = [*words, "--cluster", address, "--out", out]
    with started(*DETAUG, *words, env=ONE_THREAD) as client:
        begun = until(lambda: len(unfinished(out)) == 2 and unfinished(out))
        workers[0].kill()
        until(lambda: unfinished(out) - begun)
        client.kill()
    assert len(list(out.glob("*/metrics.json"))) < 4
    assert scores(words) == serial


def test_a_search_gives_one_result_wherever_it_runs(tiny, dask, tmp_path):
    def result(name, *words):
        command = [*DETAUG, "search", "demo", *tiny, "train.max_steps=8", "--budget", "5", "--json"]
        command += [*words, "--out", tmp_path / name]
        found = json.loads(subprocess.check_output(command, env=ONE_THREAD, timeout=300))
        assert not any((tmp_path / name).glob("work/[!.]*"))
        return found | {"out": ""}

    assert (
        result("a", "--jobs", "1")
        == result("b", "--jobs", "2")
        == result("c", "--cluster", dask[0])
    )


@pytest.fixture
def job(tiny, shapes, tmp_path):
    config = load_config("demo", [*tiny, f"data.path={shutil.copytree(shapes, tmp_path / 'data')}"])
    return Job(config, open_data(config))


def test_a_worker_without_our_disk_sends_the_run_back(job, trained, tmp_path, monkeypatch):
    worker = SimpleNamespace(local_directory=tmp_path, log_event=lambda *_: None)
    monkeypatch.setattr(pytest.importorskip("distributed"), "get_worker", lambda: worker)
    task = Task(job, tmp_path / "out/run", "run")
    metrics, files = cluster._run(cluster._packed(task, job), {}, tmp_path / "out/.unseen")
    assert not task.folder.exists()
    cluster._unpack(task.folder, files)
    assert task.run(None) == metrics
    assert metrics["map"] == json.loads((trained / "metrics.json").read_text())["map"]
    assert {"last.pt", "best.pt", "config.yaml"} <= files.keys()


def test_a_worker_with_other_images_refuses(job, monkeypatch):
    monkeypatch.setattr(cluster, "_opened", {})
    packed = cluster._packed(job, job)
    job.data.train.path(0).write_bytes(job.data.train.path(1).read_bytes())
    with pytest.raises(InputError, match=r"the training split's checksum .* at the same paths"):
        cluster._try_out(packed)


def test_an_address_with_no_scheduler_is_refused(detaug, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        result = detaug("transfer", "demo", *tiny, "--cluster", address, "--out", tmp_path)
    assert (result.code, "no Dask scheduler answers" in result.err) == (2, True)


def test_decoded_images_travel_as_a_name(job):
    samples = Samples(job.data.train, None, 100)
    copy = pickle.loads(message := pickle.dumps(samples))
    assert len(message) < sum(samples.image(i).nbytes for i in range(len(samples))) / 10
    assert np.array_equal(copy.image(3), job.data.train.image(3))
    samples.cache.store(3, np.zeros_like(samples.image(3)))
    assert not copy.image(3).any()


@pytest.mark.parametrize(
    ("gpus", "cores", "free_gb", "run_gb", "devices", "width"),
    [
        (0, 8, 64, 1, 1, 8),
        (0, 8, 8, 1, 1, 3),
        (0, 8, 1, 1, 1, 1),
        (2, 32, 64, 1, 1, 8),
        (2, 8, 64, 1, 1, 4),
        (2, 32, 64, 20, 1, 2),
        (8, 64, 256, 20, 4, 2),
    ],
)
def test_the_default_fills_the_machine(monkeypatch, gpus, cores, free_gb, run_gb, devices, width):
    runner = local.LocalRunner(RunOptions(jobs=None, devices=devices))
    monkeypatch.setattr(runner, "_gpus", gpus)
    monkeypatch.setattr(local, "usable_cores", lambda: cores)
    monkeypatch.setattr(torch, "get_num_threads", lambda: cores)
    monkeypatch.setattr(local, "usable_memory", lambda: free_gb * 10**9)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (24 * 10**9, 0))
    monkeypatch.setattr(
        local, "find_trainer", lambda _: SimpleNamespace(try_out=lambda _: Cost(run_gb * 10**9, 1))
    )
    runner.try_out(SimpleNamespace(trainer=""))
    assert runner.width(100) == width
