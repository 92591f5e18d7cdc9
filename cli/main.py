"""The `detaug` program: its commands, and how errors become exit statuses."""

import logging
import sys

import typer

from detaug.augment.errors import InputError
from detaug.detection.reports.terminal import LogHandler, say

app = typer.Typer(
    help="Find out which augmentation makes your object detector better, and by how much.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def main() -> None:
    """Run a command: exit 0 when done, 2 for bad input or usage, 1 for anything else."""
    logger = logging.getLogger("detaug")
    logger.handlers = [LogHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        app(prog_name="detaug")
    except (InputError, OSError) as error:
        say(f"error: {error}", style="red")
        sys.exit(2 if isinstance(error, InputError) else 1)
