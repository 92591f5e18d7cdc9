"""Read CVAT's own XML, for images or for the frames of a video."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from xml.etree.ElementTree import Element

from detaug.detection.data.checks.findings import FileError, Findings
from detaug.detection.data.formats.listed import ListedFormat, Listing, add_object, bounds, start_of
from detaug.detection.data.formats.raw import ImageRecord, side
from detaug.detection.data.formats.turned import enclosing
from detaug.detection.data.formats.xml_files import parse_xml
from detaug.detection.data.names import class_name

MAX_BYTES = 500_000_000


def _recognises(file: Path) -> bool:
    return bool(re.search(r"(?s)<annotations[\s>].*<(meta|image|track)[\s>]", start_of(file)))


def _read(file: Path, findings: Findings) -> Listing:
    document, listing = parse_xml(file, MAX_BYTES), Listing()
    for image in document.iterfind("image"):
        if not (name := image.get("name")):
            raise FileError(file, f"image {image.get('id')} has no name.")
        listing.subsets[str(len(listing.records))] = image.get("subset", "")
        size = side(image.get("width")), side(image.get("height"))
        listing.records.append(record := ImageRecord(name, str(file), size))
        for shape in image:
            _add(listing, record, shape, shape.get("label"))
    frames: dict[int, ImageRecord] = {}
    width, height = (document.findtext(f"meta//original_size/{tag}") for tag in ("width", "height"))
    for track in document.iterfind("track"):
        for shape in (shape for shape in track if shape.get("outside") != "1"):
            frame = side(shape.get("frame"))
            new = ImageRecord(f"frame_{frame:06}.png", str(file), (side(width), side(height)))
            _add(listing, frames.setdefault(frame, new), shape, track.get("label"))
    listing.records += frames.values()
    used = {name for record in listing.records for name in record.names}
    declared = (class_name(name.text or "") for name in document.iterfind("meta//label/name"))
    listing.classes = [name for name in declared if name in used]
    return listing


def _add(listing: Listing, record: ImageRecord, shape: Element, label: str | None) -> None:
    where = f"a {shape.tag} of {record.image}"
    try:
        box = _box(shape)
    except (KeyError, ValueError) as error:
        lack = f"lacks {error}" if isinstance(error, KeyError) else f"is not numbers ({error})"
        raise FileError(record.source, f"{where} {lack}.") from None
    if box is not None:
        add_object(record, label, box, where)
    elif shape.tag != "tag":  # which speaks of the whole image
        listing.skipped[shape.tag] += 1


def _box(shape: Element) -> Iterable[float] | None:
    def numbers(*names: str) -> list[float]:
        return [float(shape.attrib[name]) for name in names]

    angle = math.radians(float(shape.get("rotation") or 0))
    if shape.tag == "box":
        x0, y0, x1, y1 = box = numbers("xtl", "ytl", "xbr", "ybr")
        centre = (x0 + x1) / 2, (y0 + y1) / 2
        return enclosing(centre, (x1 - x0, y1 - y0), angle).tolist() if angle else box
    if shape.tag == "polygon":
        return bounds(list(map(float, re.split("[,;]", shape.attrib["points"]))))
    if shape.tag == "mask":
        x, y, width, height = numbers("left", "top", "width", "height")
        return x, y, x + width, y + height
    if shape.tag == "ellipse":
        (x, y, a, b), cos, sin = numbers("cx", "cy", "rx", "ry"), math.cos(angle), math.sin(angle)
        across, down = math.hypot(a * cos, b * sin), math.hypot(a * sin, b * cos)
        return x - across, y - down, x + across, y + down
    return None


CVAT = ListedFormat("cvat", (".xml",), _recognises, _read)
