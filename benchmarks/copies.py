"""How many changed copies of real images are recognised, and how the search for them scales.

python benchmarks/copies.py FOLDER...
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

from detaug.detection.data.checks.fingerprints import Fingerprints, copies
from detaug.detection.data.checks.leaks import leaks
from detaug.detection.data.dataset import join
from detaug.detection.data.load import read_dataset
from detaug.detection.reports.tables import ReportTable

COPIES = 30  # of each kind, in each data set


def turned_hue(image):
    hsv = np.array(image.convert("HSV"))
    hsv[..., 0] += 4
    return Image.fromarray(hsv, "HSV").convert("RGB")


CHANGES = {
    "JPEG quality 40": lambda image: image,
    "half size": lambda image: image.resize((image.width // 2, image.height // 2)),
    "stretched to 160 px": lambda image: image.resize((160, 160)),
    "brightness 1.15": lambda image: ImageEnhance.Brightness(image).enhance(1.15),
    "contrast 0.8": lambda image: ImageEnhance.Contrast(image).enhance(0.8),
    "saturation 1.3": lambda image: ImageEnhance.Color(image).enhance(1.3),
    "gamma 0.85": lambda image: image.point(lambda level: 255 * (level / 255) ** 0.85),
    "hue 6 degrees": turned_hue,
}


def found(dataset, name, scratch):
    """How many copies are paired with their originals: with their boxes, and with none."""
    whole = join(list(dataset.splits.values()))
    rows = np.random.default_rng(0).permutation(len(whole))[:COPIES]
    paths = [str(scratch / f"{dataset.path.name} {name} {row}.jpg") for row in rows]
    for row, path in zip(rows, paths, strict=True):
        image = CHANGES[name](Image.fromarray(whole.image(row)))
        image.save(path, quality=40 if "JPEG" in name else 80)
    changed = replace(whole.subset(rows), paths=np.array(paths))
    counts = []
    for val in changed, changed.with_rows(np.zeros(len(changed.boxes), bool)):
        originals, places = leaks(dataset, whole, val).T
        counts.append(len(set(places[originals == rows[places]])))
    return counts


def seconds_and_recall(count):
    """Smooth random thumbnails, a hundredth of which are noisy copies of others."""
    rng, planted = np.random.default_rng(0), count // 100
    waves = np.cos(np.outer(np.arange(16), np.arange(16) + 0.5) * np.pi / 16)
    spectra = rng.normal(size=(count, 16, 16)) / (1 + np.add.outer(range(16), range(16))) ** 1.5
    greys = (128 + 50 * waves.T @ spectra @ waves).reshape(count, -1)
    greys[-planted:] = greys[:planted] + rng.normal(0, 2, (planted, 256))
    keys, layouts = np.zeros(count, np.int64), rng.normal(size=(count, 17)).astype(np.float16)
    layouts[:, 0], layouts[-planted:, 1:] = 2, layouts[:planted, 1:]
    prints = Fingerprints(keys, keys, greys.clip(0, 255).astype(np.uint8), layouts)
    began = time.perf_counter()
    pairs = copies(prints, prints)
    return time.perf_counter() - began, np.sum(np.diff(pairs) == count - planted) / planted


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folders", type=Path, nargs="*")
    datasets = [read_dataset(folder) for folder in parser.parse_args().folders]
    with tempfile.TemporaryDirectory() as scratch:
        shares = {
            name: np.mean([found(dataset, name, Path(scratch)) for dataset in datasets], 0) / COPIES
            for name in (CHANGES if datasets else ())
        }
    if shares:
        shares["all"] = np.mean(list(shares.values()), 0)
        rows = [[name, *(f"{share:.1%}" for share in both)] for name, both in shares.items()]
        ReportTable("Copies found", ["change", "with their boxes", "unlabelled"], rows).show()
    results = {count: seconds_and_recall(count) for count in (10_000, 100_000)}
    rows = [[f"{n:,}", f"{seconds:.2f}", f"{share:.1%}"] for n, (seconds, share) in results.items()]
    ReportTable("Matching fingerprints", ["images", "seconds", "copies found"], rows).show()


if __name__ == "__main__":
    main()
