"""The `detaug` program: its commands, and how errors become exit statuses."""

import io
import logging
import os
import sys
from typing import Annotated

import typer

from detaug.augment.errors import InputError
from detaug.cli import (
    apply,
    check,
    compare,
    eval,
    export,
    policy,
    predict,
    preview,
    robustness,
    search,
    train,
    transfer,
)
from detaug.detection.terminal import say, show_log

app = typer.Typer(
    help="Find out which augmentation makes your object detector better, and by how much.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("train")(train.train)
app.command("eval")(eval.evaluate)
app.command("compare")(compare.compare)
app.command("transfer")(transfer.transfer)
app.command("search")(search.search)
app.command("predict")(predict.predict)
app.command("robustness")(robustness.robustness)
app.command("export")(export.export)
app.command("apply")(apply.apply)
app.command("check")(check.check)
app.command("preview")(preview.preview)
app.add_typer(policy.app, name="policy")


@app.callback(invoke_without_command=True)
def _program(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        from importlib import metadata

        print(f"detaug {metadata.version('detaug')}")
        raise typer.Exit
    from detaug.detection.processes import keep_freed_memory

    keep_freed_memory()


def main() -> None:
    """Run a command: exit 0 when done, 2 for bad input or usage, 1 for anything else."""
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # as a policy that is redirected to a file must be
    # Under torchrun, one process speaks.
    show_log(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    try:
        app(prog_name="detaug")
    except SystemExit as stop:
        sys.exit(1 if stop.code == 130 else stop.code)  # typer's own status for Ctrl-C
    except (InputError, OSError, MemoryError, FloatingPointError) as error:
        say(f"error: {error}", style="red")
        sys.exit(2 if isinstance(error, InputError) else 1)
