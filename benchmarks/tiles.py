"""Tiled prediction beside SAHI: `python -m benchmarks.tiles CHECKPOINT`.

It joins 24 validation images into one photo. SAHI gets the same network as a torchvision model,
tiles of the size that it was trained on, and its own defaults. Install it with `--no-deps`, since
it asks for another build of OpenCV, and add shapely.
"""

import argparse
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import torch
from sahi.models.torchvision import TorchVisionDetectionModel
from sahi.predict import get_sliced_prediction

from benchmarks.peers import torchvision_twin
from detaug.detection.export.write import export
from detaug.detection.inference.checkpoints import Checkpoint
from detaug.detection.inference.predictor import Predictor
from detaug.detection.processes import keep_freed_memory

ROWS, COLUMNS = 4, 6


def sahi(checkpoint, side):
    twin = torchvision_twin(
        checkpoint.detector(), checkpoint.architecture, checkpoint.scale.long_side
    )
    twin.detections_per_img = 1000
    names = {str(label): name for label, name in enumerate(checkpoint.classes)}
    model = TorchVisionDetectionModel(
        model=twin, confidence_threshold=checkpoint.threshold, category_mapping=names, device="cpu"
    )

    @torch.no_grad()
    def count(photo):
        return len(
            get_sliced_prediction(photo, model, side, side, verbose=0).object_prediction_list
        )

    return count


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    keep_freed_memory()
    predictor = Predictor.load(given.checkpoint)
    split = predictor.validation_split()
    shapes, counts = np.unique(split.sizes, axis=0, return_counts=True)
    chosen = np.flatnonzero((split.sizes == shapes[counts.argmax()]).all(1))[: ROWS * COLUMNS]
    images = [split.image(index) for index in chosen]
    photo = np.vstack([np.hstack(images[row::ROWS]) for row in range(ROWS)])
    with tempfile.TemporaryDirectory() as folder:
        cv2.imwrite(path := f"{folder}/photo.jpg", photo[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 98])
        peer = sahi(Checkpoint.load(given.checkpoint), predictor.scale.usual_px)
        sides = peer, lambda file: len(predictor(file).scores)
        found, seconds = [side(path) for side in sides], np.empty((given.rounds, 2))
        for round_, side in np.ndindex(seconds.shape):
            start = time.perf_counter()
            sides[side](path)
            seconds[round_, side] = time.perf_counter() - start
        export(given.checkpoint, model := Path(folder, "model.onnx"))
        session = onnxruntime.InferenceSession(model)
    exported = sum(len(session.run(["scores"], {"image": image})[0]) for image in images)
    apart = sum(len(one.scores) for one in predictor.predict(split.paths[chosen].tolist()))
    ratios = seconds[:, 0] / seconds[:, 1]
    print(
        f"{photo.shape[1]} x {photo.shape[0]}. Detections: {apart} apart, "
        f"{exported} apart by ONNX, {found[1]} joined, {found[0]} joined by SAHI. "
        f"{np.median(seconds[:, 1]):.2f} s, which is "
        f"{np.median(ratios):.1f} ({ratios.min():.1f} to {ratios.max():.1f}) times as fast."
    )


if __name__ == "__main__":
    main()
