"""Where a search's trials are recorded."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from detaug.augment.errors import InputError
from detaug.detection.experiments.search.database import connected, storage_url

PASSWORD = "hunter2secret"


def test_a_file_that_is_no_database_is_refused_and_kept(tmp_path):
    (tmp_path / "db").write_text("notes " * 100)
    with (
        pytest.raises(InputError, match="not a database"),
        connected(storage_url(None, tmp_path / "db")),
    ):
        pass
    assert (tmp_path / "db").read_text() == "notes " * 100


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
            subprocess.run(
                words, check=True, user=user, cwd=home, stdout=subprocess.DEVNULL, timeout=120
            )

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
def test_trials_in_postgresql_are_found_again_and_keep_its_password(
    postgres, tiny, tmp_path, detaug
):
    words = ["search", "demo", *tiny, "--budget", "5", "--storage", postgres]
    first, again = (detaug(*words, "--out", tmp_path / name) for name in "ab")
    assert (first.code, again.code, "held-out mAP" in again.err) == (0, 0, False)
    assert (tmp_path / "a/policy.yaml").read_text() == (tmp_path / "b/policy.yaml").read_text()
    words[-1] = postgres.replace(PASSWORD, f"{PASSWORD}x")
    refused = detaug(*words, "--out", tmp_path / "c")
    assert (refused.code, "authentication failed" in refused.err) == (2, True)
    files = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(
        PASSWORD.encode() in text for text in [*files, (first.err + refused.err).encode()]
    )
