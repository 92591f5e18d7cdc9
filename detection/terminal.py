"""Write to the terminal. Names from users' files stay text: no markup, no control codes."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console

stdout = Console(markup=False, emoji=False, highlight=False)
stderr = Console(markup=False, emoji=False, highlight=False, stderr=True)

_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?%?")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot move the cursor or start a line."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def csv_cell(text: str) -> str:
    """Quote what a spreadsheet would run as a formula."""
    text = printable(text)
    formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return f"'{text}" if formula else text


def say(line: str, style: str | None = None) -> None:
    """Print one line of progress, warning or error to standard error."""
    stderr.print(printable(line), style=style, soft_wrap=True)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


class LogHandler(logging.Handler):
    """Show the library's log records above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            say(f"warning: {record.getMessage()}", style="yellow")
        else:
            say(record.getMessage())


def show_log(level: int) -> None:
    logger = logging.getLogger("detaug")
    logger.handlers, logger.propagate = [LogHandler()], False
    logger.setLevel(level)


@contextmanager
def quietly(name: str = "detaug.detection.data", level: int = logging.CRITICAL) -> Iterator[None]:
    """Keep a part of a library from logging anything below `level`."""
    known = logging.root.manager.loggerDict.items()  # torch gives some of its loggers own levels
    loggers = [logging.getLogger(name)]
    loggers += [v for k, v in known if k.startswith(f"{name}.") and isinstance(v, logging.Logger)]
    before = {logger: logger.level for logger in loggers}
    for logger in loggers:
        logger.setLevel(max(level, logger.getEffectiveLevel()))
    try:
        yield
    finally:
        for logger, own in before.items():
            logger.setLevel(own)
