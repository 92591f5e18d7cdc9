"""The published operations against outputs of the paper's own code."""

import json

import numpy as np
import pytest

from detaug.augment import load, operations
from detaug.augment.registry import find_op


def test_outputs_match_the_tensorflow_reference(real_data):
    folder = real_data / "reference_ops"
    images, listing = (
        np.load(folder / "images.npz"),
        json.loads((folder / "cases.json").read_text()),
    )
    for case in listing["cases"]:
        op = find_op(case["op"])
        step = {"op": case["op"]} | ({op.strength: case["argument"]} if op.strength else {})
        step |= {"divisor": 1} if "Only" in case["op"] else {}
        pipeline = load({"steps": [step], "pixels": "absolute", "interpolation": "nearest"})
        result = pipeline(images["input"], listing["input_boxes"], [0, 1], seed=0)
        error = np.abs(result.image.astype(int) - images[case["key"]]).max(axis=2)
        ties = 0.025 if case["op"].startswith(("Rotate", "Shear")) else 0
        assert (error > (0 if "Equalize" in case["op"] else 1)).mean() <= ties, case["key"]
        assert result.boxes == pytest.approx(np.array(case["boxes"]), abs=2), case["key"]
        if case["magnitude"] is not None:
            assert op.at(case["magnitude"]) == pytest.approx(abs(case["argument"]))
    published = {op.alias for op in operations().values() if op.alias}
    unchecked = published - {case["op"] for case in listing["cases"]}
    assert unchecked == {"Cutout", "BBox_Cutout", "Cutout_Only_BBoxes"}
