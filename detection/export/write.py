"""A checkpoint in, a checked ONNX file out."""

import json
import logging
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from detaug.augment.errors import InputError
from detaug.detection.outputs import require_writable, write

log = logging.getLogger(__name__)

FORMAT = 1


class ExportError(OSError):
    """The model could not be converted faithfully, so no file was written."""


def export(
    checkpoint: Path, out: Path, threshold: float | None = None, limit: int | None = None
) -> dict[str, Any]:
    """Write `out` if onnxruntime finds what the checkpoint finds, and describe the result."""
    if missing := [name for name in ("onnx", "onnxruntime", "onnxscript") if not find_spec(name)]:
        raise InputError(f"export needs {' and '.join(missing)}: pip install {' '.join(missing)}")
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise InputError(f"--out {str(out)!r} must name an .onnx file, such as model.onnx.")
    if out.resolve() == checkpoint.resolve():
        raise InputError(f"--out {str(out)!r} is the checkpoint itself. Choose another name.")
    require_writable([out], "export")

    import onnx

    from detaug.detection.data.images.bands import to_rgb
    from detaug.detection.devices import choose_compute
    from detaug.detection.export import check, graph
    from detaug.detection.inference.predictor import Predictor

    predictor = replace(Predictor.load(checkpoint, "cpu"), compute=choose_compute("cpu", "fp32"))
    if predictor.passes.scale.long_side > predictor.passes.largest_pass:
        log.warning("predict runs this detector in tiles. The ONNX file runs each image whole.")
    threshold, size = predictor.checked_threshold(threshold), predictor.passes.scale.long_side
    # The graph makes one pass at this size, so that is what it is checked against.
    predictor = replace(predictor.at_size(size), tile="off")
    images, fitting_limit = check.trial_images(predictor)
    decoding = predictor.decoding
    stored = [check.as_stored(image, decoding) for image in images]
    images = [to_rgb(s[..., decoding.positions(s.shape[2])], decoding.pixel_range) for s in stored]
    limit = limit or fitting_limit
    expected = check.references(predictor, images, threshold, limit)
    if not any(len(found.scores) for found in expected.values()):
        raise InputError(f"{checkpoint}: it detects nothing at any threshold. Train it again.")

    facts = {"format": FORMAT, "classes": list(predictor.classes), "threshold": threshold}
    facts |= {"image_size": size, "max_detections": limit}
    facts |= {key: value for key, value in asdict(decoding).items() if isinstance(value, tuple)}
    try:
        traced = graph.trace(predictor.model, size, limit, decoding)
        texts = {key: json.dumps(value) for key, value in facts.items()}
        onnx.helper.set_model_props(traced, texts)
        found = [check.run_model(graph.with_threshold(traced, at), stored) for at in expected]
    except Exception as error:  # onnxruntime's errors have no base class of their own
        cause = str(error.__cause__ or error).partition("\n")[0][:300]
        raise ExportError(f"{checkpoint}: could not be converted to ONNX: {cause}") from error
    for agreement in map(check.agreement, expected.values(), found, expected):
        if not agreement.holds:
            raise ExportError(
                f"{checkpoint}: the ONNX model agrees on only {agreement.matched} of "
                f"{agreement.detections} detections, so {out} was not written."
            )
    write(out, graph.with_threshold(traced, threshold).SerializeToString(), "export")
    return {"out": str(out), **facts, "check": {"images": len(images), **asdict(agreement)}}
