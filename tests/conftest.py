import io
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import pytest

from detaug.cli.main import main


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets; tests that use it skip where it is absent."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("DETAUG_DATA", default))
    if not folder.is_dir():
        pytest.skip("set DETAUG_DATA to the folder of public data sets")
    return folder


@pytest.fixture(scope="session")
def detaug():
    """Run the command line in this process; the result has `code`, `out` and `err`."""

    def run(*arguments):
        out, err = io.StringIO(), io.StringIO()
        with pytest.MonkeyPatch.context() as patch, redirect_stdout(out), redirect_stderr(err):
            patch.setattr(sys, "argv", ["detaug", *map(str, arguments)])
            with pytest.raises(SystemExit) as stop:
                main()
        return SimpleNamespace(code=stop.value.code, out=out.getvalue(), err=err.getvalue())

    return run
