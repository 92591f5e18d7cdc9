"""Whole commands, from process start to exit: `--help`, and training on 12-megapixel photos."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from benchmarks.training import QUICK_STAGES
from detaug.detection.data.synthetic import make_shapes
from detaug.detection.reports.tables import ReportTable


def photo_copy(source: Path, target: Path, width: int, height: int) -> Path:
    """Stretch a generated set to a camera's size, with grain so that files weigh what photos do."""
    grain = np.random.default_rng(0).integers(12, size=(height, width, 3), dtype=np.uint8)
    for annotations in source.glob("*/annotations.json"):
        document, folder = json.loads(annotations.read_text()), target / annotations.parent.name
        folder.mkdir(parents=True)
        scale = np.tile([width, height], 2) / document["images"][0]["width"]
        for image in document["images"]:
            pixels = cv2.resize(
                cv2.imread(annotations.parent / image["file_name"]), (width, height)
            )
            cv2.imwrite(folder / image["file_name"], cv2.add(pixels, grain))
            image |= {"width": width, "height": height}
        for box in document["annotations"]:
            box["bbox"] = (box["bbox"] * scale).tolist()
            del box["area"]
        (folder / annotations.name).write_text(json.dumps(document))
    return target


def seconds(*arguments: object, cwd: Path) -> float:
    start = time.perf_counter()
    command = [sys.executable, "-m", "detaug.cli", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True, cwd=cwd)
    return time.perf_counter() - start


def spread(values: np.ndarray) -> str:
    return f"{np.median(values):.2f} ({values.min():.2f} to {values.max():.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=10)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        shapes = make_shapes(scratch / "shapes", train=32, val=8, size=320)
        large = photo_copy(shapes, scratch / "large", 4000, 3000)
        small = photo_copy(shapes, scratch / "small", 320, 240)
        train = ["train", "quick", "model.pretrained=false", "model.norm=frozen", QUICK_STAGES]
        train.append(f"train.epochs={options.epochs}")
        commands = {
            "--help": ["--help"],
            "policy list": ["policy", "list"],
            "check, 40 photos of 12 megapixels": ["check", large],
            "train, those photos": [*train, "--data", large],
            "train, the same at 320 px": [*train, "--data", small],
        }
        times = np.array(
            [[seconds(*c, cwd=scratch) for c in commands.values()] for _ in range(options.rounds)]
        ).T
    rows = [[name, spread(values)] for name, values in zip(commands, times, strict=True)]
    note = f"Large photos take {spread(times[-2] / times[-1])} times as long to train on."
    print(ReportTable("Whole commands", ["command", "seconds"], rows, note).markdown())


if __name__ == "__main__":
    main()
