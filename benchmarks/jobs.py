"""Time one comparison with its runs one after another, and with as many at once as fit.

python benchmarks/jobs.py [RECIPE] [KEY=VALUE]...
"""

import subprocess
import sys
import tempfile
import time

ROWS = ["--augment", "baseline", "--augment", "paste", "--seeds", "2"]


def seconds(words):
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "detaug.cli", "compare", *words, *ROWS, "--out", out]
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start


if __name__ == "__main__":
    given = sys.argv[1:] or ["demo"]
    apart, together = seconds([*given, "--jobs", "1"]), seconds(given)
    print(f"One at a time {apart:.0f} s, together {together:.0f} s: {apart / together:.2f} times.")
