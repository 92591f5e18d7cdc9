"""Pre-labels and videos."""

import csv
import json
import tracemalloc

import cv2
import numpy as np
import pytest

from detaug.detection import Predictor, read_dataset
from tests.detection.data.builders import only, text

FEW = ("--threshold", 0, "--max-detections", 3)


def film(path, frames, size=(96, 64)):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, size)
    for number in range(frames):
        frame = np.zeros((*size[::-1], 3), np.uint8)
        frame[10:40, number % 60 : number % 60 + 30] = 255, 0, 0
        writer.write(frame)
    writer.release()
    return path


def frames_of(path):
    capture = cv2.VideoCapture(str(path))
    while (frame := capture.read()[1]) is not None:
        yield frame[..., ::-1]


@pytest.mark.parametrize("format_", ["coco", "csv", "voc", "yolo", "label-studio"])
def test_each_format_reads_back_with_the_same_boxes(detaug, trained, shapes, tmp_path, format_):
    result = detaug(
        "predict", trained, shapes / "val", "--out", tmp_path, *FEW, "--format", format_
    )
    assert result.code == 0, result.err
    dataset = read_dataset(tmp_path, shapes / "val")
    split = only(dataset)
    assert (dataset.format, len(split), len(split.boxes)) == (format_, 5, 15)
    for image, found in enumerate(Predictor.load(trained).predict(split.paths.tolist(), 0, 3)):
        rows = split.rows(image)
        assert split.boxes[rows] == pytest.approx(
            found.boxes, abs=0.5 if format_ == "voc" else 0.02
        )
        assert [split.classes[label] for label in split.labels[rows]] == found.names


def test_a_video_gives_each_frames_detections_and_a_drawn_video(detaug, trained, tmp_path):
    video, out = film(tmp_path / "clip.avi", 12), tmp_path / "out"
    broken = text(tmp_path / "broken.mp4", "no video")
    result = json.loads(detaug("predict", trained, video, broken, "--out", out, *FEW, "--json").out)
    assert (result["frames"], result["skipped"][0]["file"]) == (12, str(broken))
    with (out / "detections.csv").open() as file:
        rows = list(csv.DictReader(file))
    for number, found in enumerate(Predictor.load(trained).predict(frames_of(video), 0, 3)):
        own = [row for row in rows if row["frame"] == str(number)]
        assert [float(row["x1"]) for row in own] == pytest.approx(found.boxes[:, 2], abs=0.01)
        assert {(row["image"], float(row["seconds"])) for row in own} == {("clip.avi", number / 10)}
    drawn = list(frames_of(out / "drawn/clip.avi.mp4"))
    assert len(drawn) == 12 and drawn[0][..., 1].max() > 100
    assert drawn[11][10:40, 11:41].mean((0, 1)).argmax() == 2


def test_a_videos_pre_labels_come_with_their_frames(detaug, trained, tmp_path):
    words = film(tmp_path / "clip.avi", 4), "--format", "yolo", "--no-draw", *FEW
    assert detaug("predict", trained, *words, "--out", tmp_path / "out").code == 0
    split = only(read_dataset(tmp_path / "out"))
    assert (len(split), len(split.boxes), split.image(3).shape) == (4, 12, (64, 96, 3))


@pytest.mark.slow
def test_a_longer_video_takes_no_more_memory(detaug, trained, tmp_path):
    peaks = []
    for frames in (150, 450):
        video = film(tmp_path / f"{frames}.avi", frames, (320, 240))
        tracemalloc.start()
        words = video, "--out", tmp_path / str(frames), "--threshold", 1
        assert detaug("predict", trained, *words).code == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 0.2 * 300 * 320 * 240 * 3


def test_the_user_sets_the_tiles_and_the_overlap(detaug, trained, shapes, tmp_path):
    def run(name, *words):
        image = shapes / "val/val_00001.jpg"
        return detaug("predict", trained, image, "--out", tmp_path / name, "--json", *words)

    tiled = run("a", "--tile", 40)
    assert json.loads(tiled.out)["images_tiled"] == 1 and "overlapping tiles" in tiled.err
    strict, loose = (run(str(iou), "--threshold", 0, "--nms-iou", iou) for iou in (0.1, 0.9))
    assert json.loads(strict.out)["detections"] < json.loads(loose.out)["detections"] / 2
    assert [run("b", *w).code for w in (["--tile", "yes"], ["--size", 3], ["--nms-iou", 5])] == [
        2
    ] * 3
