"""Self-contained HTML pages: every picture is inside the file, and names stay text."""

import base64
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import jinja2
import numpy as np
from numpy.typing import NDArray

from detaug.detection.terminal import printable


def render(template: str, **context: Any) -> str:
    """Fill a page from `templates/`. One that extends `base.html` needs a `title`."""
    return _environment().get_template(template).render(**context)


def image_uri(image: NDArray[np.uint8]) -> str:
    """Turn an RGB image into a JPEG for the `src` of an `<img>`."""
    bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    _, encoded = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 88])
    return data_uri(encoded.tobytes(), "image/jpeg")


def data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # Only plain strings: a macro's output is already markup, and has line breaks.
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
