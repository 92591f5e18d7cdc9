"""Connect to a search's database. No message repeats the URL, which may hold a password."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import optuna
from optuna.exceptions import StorageInternalError
from optuna.storages import RDBStorage
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from detaug.augment.errors import InputError

_EXAMPLE = "postgresql://USER@HOST/DATABASE or sqlite:///FILE"


def storage_url(text: str | None, default_file: Path) -> URL:
    if text is None:
        return URL.create("sqlite", database=str(default_file.resolve()))
    try:
        url = make_url(text)
        url.get_dialect()
    except (ArgumentError, ValueError):
        raise InputError(f"--storage is not a database URL. Write {_EXAMPLE}.") from None
    if text.partition("@")[2].count("@") and url.password:
        # The rest of the password would be taken for the host, and be quoted in errors.
        raise InputError("--storage holds more than one '@'. Write those in a password as %40.")
    if url.get_backend_name() == "sqlite" and url.database in (None, "", ":memory:"):
        raise InputError(
            "--storage names no file, so its trials would be lost. Write sqlite:///FILE."
        )
    return url.set(drivername="postgresql+psycopg") if url.drivername == "postgresql" else url


@contextmanager
def connected(url: URL) -> Iterator[RDBStorage]:
    """Failing to connect is bad input; losing the database later is not."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        storage = _connect(url)
    except ImportError:
        remedy = "For PostgreSQL: pip install 'psycopg[binary]'."
        raise InputError(f"--storage: its database driver is not installed. {remedy}") from None
    except (SQLAlchemyError, StorageInternalError, RuntimeError) as error:
        raise InputError(f"cannot open {_named(url)}: {_cause(error, url)}") from None
    try:
        yield storage
    except (SQLAlchemyError, StorageInternalError) as error:
        raise ConnectionError(
            f"{_named(url)} failed: {_cause(error, url)} Run the same command to go on."
        ) from None
    finally:
        storage.remove_session()
        storage.engine.dispose()


def _connect(url: URL) -> RDBStorage:
    waits = {"timeout": 60} if url.get_backend_name() == "sqlite" else {}
    options = {"pool_pre_ping": True, "connect_args": waits}
    return RDBStorage(url.render_as_string(hide_password=False), options)


def _named(url: URL) -> str:
    return f"the search's database {url.database or ''}".strip()


def _cause(error: BaseException, url: URL) -> str:
    while error.__cause__:
        error = error.__cause__
    text = " ".join(str(error).partition("\n")[0].split())
    for secret in (url.password, *url.normalized_query.get("password", ())):
        text = text.replace(secret, "***") if secret else text
    return text.rstrip(".") + "."
