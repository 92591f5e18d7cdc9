import cv2
import numpy as np
import pytest
import torch

from detaug.augment import Sample, load
from detaug.detection.experiments.robustness.manifold import Manifold, matrix
from detaug.detection.experiments.robustness.probe import Probe
from detaug.detection.experiments.robustness.search import smallest_fooling
from detaug.detection.models.build import DETECTORS, build_detector, resolve
from detaug.detection.settings import ModelSettings
from tests.detection.blobs import Blobs, blob_predictor, with_white

BOX = (30, 20, 60, 44)


def probe_of(model, image=None, boxes=(BOX,), threshold=0.5):
    image = with_white((96, 64), *boxes) if image is None else image
    sample = Sample(image, np.array(boxes, np.float32), np.zeros(len(boxes), np.int64))
    return Probe(blob_predictor(model), sample, threshold, 100)


def short_sighted():
    """Its score is 0.5 when the white area has shrunk to 0.8 of BOX's."""
    return Blobs(lambda white: 0.625 * white.sum() / (30 * 24))


def test_a_perfect_detector_is_never_fooled():
    # A diagonal bar's box is far from its moved corners' hull, and the patch soon leaves the frame.
    image = cv2.line(with_white((96, 64), (76, 4, 96, 24)), (24, 14), (56, 46), (255,) * 3, 7)
    probe = probe_of(Blobs(), image, [(20, 10, 61, 51), (76, 4, 96, 24)])
    assert len(probe.labels) == 2
    turned, pushed = probe.look([np.array([-0.78, 0, 0, 0, 0, 0]), np.array([0, 0.3, 0, 0, 0, 0])])
    assert turned.scores[0] == 0.75 and pushed.scores.tolist() == [0.75, np.inf]
    assert smallest_fooling(probe, Manifold(image), np.random.default_rng(0), 2, 10) is None


def test_only_objects_found_at_first_are_followed():
    image = with_white((96, 64), BOX, (4, 4, 20, 20), (70, 40, 90, 60))
    boxes = np.array([BOX, (4, 40, 20, 60), (4, 4, 20, 20), (70, 40, 90, 60)], np.float32)
    probe = Probe(blob_predictor(), Sample(image, boxes, np.array([0, 0, 1, -1])), 0.5, 100)
    assert probe.boxes.tolist() == [list(BOX)]


def test_the_search_comes_near_the_known_answer_and_beats_chance():
    probe, rng = probe_of(short_sighted()), np.random.default_rng(0)
    manifold = Manifold(probe.image)
    fooling = smallest_fooling(probe, manifold, rng, 3, 8)
    assert np.linalg.det(matrix(fooling.sighting.change)[:, :2]) == pytest.approx(0.8, abs=0.03)
    assert fooling.distance < 1.15 * manifold.distance(np.array([0, 0, 0, np.log(0.8) / 2, 0, 0]))
    by_chance = probe.look([manifold.random(rng, fooling.distance) for _ in range(100)])
    assert sum(sighting.lost.any() for sighting in by_chance) <= 3


def test_the_result_is_never_larger_than_a_known_success():
    probe, rng = probe_of(short_sighted()), np.random.default_rng(0)
    manifold, known = Manifold(probe.image), probe.look([np.array([0, 0, 0, -0.3, 0, 0])])
    fooling = smallest_fooling(probe, manifold, rng, 3, 0, known)
    assert fooling.sighting.change[3] == pytest.approx(np.log(0.8) / 2, abs=0.02)
    assert smallest_fooling(probe, manifold, rng, 0.05, 1, known) is None


def test_a_policy_replays_the_pixels_that_the_search_saw():
    probe, change = probe_of(Blobs()), np.array([0.2, 0.1, -0.05, 0.1, -0.2, 0.15])
    policy = load({"steps": [{"op": "affine_choice", "matrices": [matrix(change).tolist()]}]})
    assert np.array_equal(policy(probe.image, [], [], seed=0).image, probe.changed(change))


@pytest.mark.parametrize("arch", sorted(DETECTORS.all().keys() - {"transformers"}))
def test_every_detector_can_be_searched(arch):
    small = {"channels": 16, "faster_rcnn": {"eval_proposals": 10, "hidden": 16}}
    settings = ModelSettings(arch=arch, backbone="test_resnet", pretrained=False, **small)
    torch.manual_seed(0)
    model = build_detector(resolve(settings, np.empty((0, 2))), 1, load_backbone=False).eval()
    image = np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype=np.uint8)
    found = blob_predictor(model)(image, threshold=0)
    probe = probe_of(model, image, found.boxes[:1], threshold=found.scores[0] - 1e-6)
    fooling = smallest_fooling(probe, Manifold(image), np.random.default_rng(0), 2, 1)
    again = blob_predictor(model)(probe.changed(fooling.sighting.change), found.scores[0] - 1e-6)
    assert fooling.sighting.lost.any()
    assert again.boxes == pytest.approx(fooling.sighting.found.boxes, abs=0.01)
