"""Sharing, killing and resuming a search, with trainings that only pretend."""

import multiprocessing
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from detaug.augment.errors import InputError
from detaug.detection.experiments.search import run, store
from detaug.detection.experiments.search.database import connected, storage_url
from detaug.detection.experiments.search.plan import plan_search
from detaug.detection.experiments.search.store import Store

PLAN = plan_search(7, 400, 1, 1)
FORK = multiprocessing.get_context("fork")
PASSWORD = "hunter2secret"


class Pretend:
    """Writes each finished slot into a diary that all processes share."""

    def __init__(self, diary, fatal=None, seconds=0):
        self.diary, self.fatal, self.seconds = diary, fatal, seconds

    def start(self, shared):
        return self.confirm(0, {}) | {"weights": shared.share(b"weights")}

    def trial(self, slot, point, shared, weights):
        assert shared.fetch(weights) == b"weights"
        return self.confirm(slot, point)

    def confirm(self, slot, point):
        if slot == self.fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(self.seconds)
        with self.diary.open("a") as diary:
            diary.write(f"{slot} {os.getpid()}\n")
        return {"reward": ("crop" in point) - ("shift" in point) + slot / 100}

    def discard(self, slot):
        pass


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(run, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(store, "BEAT_SECONDS", 0.05)


def work(url, folder, runner, method="auto"):
    with connected(storage_url(url, None)) as db, Store.joined(db, "study", folder) as shared:
        return run.Worker(PLAN, run.METHODS[method](0, PLAN.trials), runner, shared, 1).work()


def in_processes(*jobs):
    processes = [FORK.Process(target=work, args=job, daemon=True) for job in jobs]
    for process in processes:
        process.start()
    for process in processes:
        process.join(300)
    return [process.exitcode for process in processes]


def diary_columns(path):
    slots, processes = zip(*map(str.split, path.read_text().splitlines()), strict=True)
    return sorted(map(int, slots)), set(processes)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return work(f"sqlite:///{folder}/db", folder, Pretend(folder / "diary"))


@pytest.mark.parametrize("machine", ["same", "other"])
def test_a_killed_search_loses_and_repeats_no_trial(tmp_path, monkeypatch, unbroken, machine):
    # On the same machine the death is seen at once; on another, by the silence.
    monkeypatch.setattr(store, "SILENT_SECONDS", 1e9 if machine == "same" else 0.2)
    url, diary = f"sqlite:///{tmp_path}/db", tmp_path / "diary"
    assert in_processes((url, tmp_path / "same", Pretend(diary, fatal=6))) == [-signal.SIGKILL]
    assert diary_columns(diary)[0] == list(range(6))
    assert work(url, tmp_path / machine, Pretend(diary)) == unbroken
    assert diary_columns(diary)[0] == list(PLAN.slots)


def share(url, folder, unbroken):
    jobs = [(url, folder / name, Pretend(folder / "diary", seconds=0.15)) for name in "ab"]
    assert in_processes(*jobs) == [0, 0]
    assert work(url, folder / "c", Pretend(folder / "diary")) == unbroken
    slots, processes = diary_columns(folder / "diary")
    assert (slots, len(processes)) == (list(PLAN.slots), 2)


def test_two_processes_do_each_training_once(tmp_path, unbroken):
    share(f"sqlite:///{tmp_path}/db", tmp_path, unbroken)


def test_a_slot_that_is_being_trained_is_not_taken(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "SILENT_SECONDS", 0)
    with (
        connected(storage_url(None, tmp_path / "db")) as db,
        Store.joined(db, "study", tmp_path / "a") as ours,
        Store.joined(db, "study", tmp_path / "b") as theirs,
    ):

        def beat():
            return ours.study.trials[0].user_attrs["beat"]

        def train():
            for _ in range(3):
                seen = beat()
                while beat() == seen:
                    time.sleep(0.01)
                assert theirs.entries()[0].result is None
            monkeypatch.setattr(store, "SILENT_SECONDS", 1e9)
            assert theirs.attempt(0, {}, lambda: pytest.fail("trained twice")) is None
            return {"reward": 1.0}

        assert ours.attempt(0, {}, train) == {"reward": 1.0}
        assert theirs.entries()[0].result == {"reward": 1.0}


@pytest.mark.parametrize(
    "url",
    [
        f"user:{PASSWORD}",
        f"nonsense://user:{PASSWORD}@127.0.0.1/db",
        f"postgresql://user:x@{PASSWORD}@127.0.0.1/db",
        f"postgresql://user:{PASSWORD}",
        "sqlite://",
    ],
)
def test_a_bad_url_is_refused_without_quoting_it(url):
    with pytest.raises(InputError, match="--storage") as refusal:
        storage_url(url, None)
    assert PASSWORD not in str(refusal.value)


def test_a_file_that_is_no_database_is_refused_and_kept(tmp_path):
    (tmp_path / "db").write_text("notes " * 100)
    with pytest.raises(InputError, match="not a database"):
        work(f"sqlite:///{tmp_path}/db", tmp_path, None)
    assert (tmp_path / "db").read_text() == "notes " * 100


@pytest.fixture(scope="module")
def postgres():
    """The URL of a server of our own on loopback."""
    pytest.importorskip("psycopg")
    if not shutil.which("initdb"):
        pytest.skip("needs PostgreSQL's initdb and pg_ctl on the PATH")
    user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as home:

        def tool(*words):
            subprocess.run(words, check=True, user=user, cwd=home, stdout=subprocess.DEVNULL)

        Path(home, "password").write_text(PASSWORD)
        if user:
            shutil.chown(home, user)
        tool("initdb", "-D", "data", "-U", "me", "--pwfile=password", "-A", "scram-sha-256", "-N")
        options = f"-h 127.0.0.1 -p {port} -k {home}"
        tool("pg_ctl", "-D", "data", "-l", "log", "-o", options, "-w", "start")
        try:
            yield f"postgresql://me:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            tool("pg_ctl", "-D", "data", "-m", "immediate", "stop")


@pytest.mark.slow
def test_two_processes_share_a_search_on_postgresql(postgres, tmp_path, unbroken):
    share(postgres, tmp_path, unbroken)


@pytest.mark.slow
def test_two_commands_agree_on_postgresql_and_keep_its_password(postgres, tiny, tmp_path, detaug):
    words = ["search", "demo", *tiny, "--budget", "5", "--storage", postgres]
    program = [sys.executable, "-m", "detaug.cli", *words, "--out"]
    both = [subprocess.Popen([*program, tmp_path / n], stderr=subprocess.PIPE) for n in "ab"]
    logs = [process.communicate()[1] for process in both]
    assert [process.returncode for process in both] == [0, 0], logs
    trained = [int(n) for log in logs for n in re.findall(rb"(\d+)/\d+ .*held-out mAP", log)]
    assert sorted(trained) == list(range(1, 1 + int(re.search(rb"of (\d+) finished", logs[0])[1])))
    assert (tmp_path / "a/policy.yaml").read_text() == (tmp_path / "b/policy.yaml").read_text()
    words[-1] = postgres.replace(PASSWORD, f"{PASSWORD}x")
    refused = detaug(*words, "--out", tmp_path / "c")
    assert refused.code == 2
    assert "authentication failed" in refused.err
    files = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(PASSWORD.encode() in text for text in [*logs, *files, refused.err.encode()])
