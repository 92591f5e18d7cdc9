"""Read Pascal VOC: one XML file an image, split by ImageSets lists or else by folder."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from xml.etree.ElementTree import Element

from detaug.detection.data.checks.findings import FileError, Findings, counted
from detaug.detection.data.formats.finder import ImageFinder, stem
from detaug.detection.data.formats.raw import (
    ImageRecord,
    RawSplit,
    background,
    by_folder,
    by_image,
    check_crowding,
    raw_split,
    side,
)
from detaug.detection.data.formats.turned import enclosing
from detaug.detection.data.formats.xml_files import parse_xml
from detaug.detection.data.names import class_name, folded, plainness, split_name
from detaug.detection.data.tree import is_image, read_lines

MAX_XML_BYTES = 16_000_000

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_TURNED = ("cx", "cy", "w", "h", "angle")  # roLabelImg's, in radians
_FLAGS = {"": False, "0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}


def is_voc(path: Path) -> bool:
    """Tell a VOC file, even a damaged one, from other XML."""
    with path.open("rb") as file:
        start = file.read(4096).replace(b"\0", b"")  # UTF-16 is valid XML
    return bool(re.search(rb"<annotation[\s>/]|<bndbox>|<!DOCTYPE annotation\b", start))


def read_voc(
    files: Sequence[Path],
    lists: Sequence[Path],
    root: Path,
    finder: ImageFinder,
    findings: Findings,
    origin: int,
) -> list[RawSplit]:
    """Read XML `files`; `lists` are the text files that may define splits."""
    records = {}
    for file in files:
        try:
            records[file] = _record(file, root, finder, findings, origin)
        except FileError as error:
            if finder.folders and not finder.knows(file.stem) and not is_voc(file):
                findings.note("file-passed-over", file, "passed over: it is other XML.")
            else:
                findings.error("unreadable-annotations", error.file, error.cause)
    files = _join_class_folders(files, records)
    labelled = by_image(records.values())
    names = sorted({name for record in records.values() for name in record.names})
    categories = {name: id_ for id_, name in enumerate(names, 1)}
    raws = []
    loose = dict(records)
    for kit, kit_lists in _kits(lists).items():
        inside = {file: records.get(file) for file in files if file.is_relative_to(kit)}
        if groups := dict(_listed(kit, kit_lists, inside, finder, findings)):
            for path, group in groups.items():
                raw = raw_split(path.stem, path, group, categories)
                devkit = not origin and "imagesets" in map(str.lower, path.parts[-3:-1])
                raws.append(replace(raw, split=replace(raw.split, inclusive=devkit)))
            used = {record.source for group in groups.values() for record in group}
            if rest := [f for f in inside if loose.pop(f, None) and str(f) not in used]:
                message = f"{counted(len(rest), 'XML file')} in no list, such as {rest[0].name}."
                findings.note("not-in-a-split", kit, message, len(rest))
    failed = {file.stem for file in files if file not in records}
    for name, images in by_folder(
        {r.image: r.source for r in loose.values()}, root, finder
    ).items():
        group = [
            labelled.get(image) or background(image, findings)
            for image in images
            if image in labelled or Path(image).stem not in failed
        ]
        raws.append(raw_split(name, root, group, categories))
    return raws


def _join_class_folders(files: Sequence[Path], records: dict[Path, ImageRecord]) -> list[Path]:
    """Where folders with no class in common label one image, its first file takes all the boxes."""
    classes: dict[Path, set[str]] = {}
    for file, record in records.items():
        classes.setdefault(file.parent, set()).update(record.names)
    by_image: dict[str, list[Path]] = {}
    for file, record in records.items():
        by_image.setdefault(record.image, []).append(file)
    joined = set()
    for first, *others in by_image.values():
        folders = [file.parent for file in (first, *others)]
        if all(a != b and classes[a].isdisjoint(classes[b]) for a, b in combinations(folders, 2)):
            for other in map(records.pop, others):
                records[first].boxes += other.boxes
                records[first].names += other.names
                records[first].difficult += other.difficult
            joined.update(others)
    return [file for file in files if file not in joined]


def _kits(lists: Sequence[Path]) -> dict[Path, list[Path]]:
    """Group split lists by the folder that they describe, such as VOC2007."""
    main: dict[Path, list[Path]] = {}
    other: dict[Path, list[Path]] = {}
    for path in lists:
        folders = [part.lower() for part in path.parts[-3:-1]]
        if folders == ["imagesets", "main"]:
            main.setdefault(path.parents[2], []).append(path)
        elif folders[-1:] == ["imagesets"]:
            other.setdefault(path.parents[1], []).append(path)
        elif "imagesets" not in folders and plainness(path.stem.removesuffix("_list")):
            other.setdefault(path.parent, []).append(path)
    return main | {
        kit: paths for kit, paths in other.items() if not any(m.is_relative_to(kit) for m in main)
    }


def _listed(
    kit: Path,
    lists: list[Path],
    records: dict[Path, ImageRecord | None],
    finder: ImageFinder,
    findings: Findings,
) -> Iterator[tuple[Path, list[ImageRecord]]]:
    """Yield each list with its records; a record of None is a file that could not be read."""
    by_stem: dict[str, list[Path]] = {}
    for file in records:
        by_stem.setdefault(folded(file.stem), []).append(file)
    for path in lists:
        lines = list(dict.fromkeys(filter(None, read_lines(path))))
        if "_" in path.stem and all(re.search(r"\s(-1|0|1)$", line) for line in lines):
            continue  # which images show one class, for the classification task
        group, absent = {}, []
        for line in lines:
            entry = stem(re.sub(r"\.xml$", "", line.replace("\\", "/")))
            files = by_stem.get(folded(entry.rpartition("/")[2]), [])
            if len(files) > 1:
                files = [f for f in files if f.as_posix().endswith(f"/{entry}.xml")] or files
            if len(files) > 1:
                raise FileError(path, f"{line!r} could be {files[0]} or {files[1]}.")
            if not files:
                absent.append(entry)
            elif record := records[files[0]]:
                group[record.image] = record
        if not group:
            findings.note("file-passed-over", path, "passed over: it lists no annotated image.")
            continue
        for entry in absent:
            if image := finder.find(entry, str(kit / "Annotations")):
                group[image] = group.get(image) or background(image, findings)
            else:
                findings.warn("listed-but-absent", path, f"no annotation or image for {entry!r}.")
        yield path, list(group.values())


def _record(
    file: Path, root: Path, finder: ImageFinder, findings: Findings, origin: int
) -> ImageRecord:
    document = parse_xml(file, MAX_XML_BYTES)
    if document.tag != "annotation":
        raise FileError(file, f"not Pascal VOC: it starts with <{document.tag}>, not <annotation>.")
    size = (side(document.findtext("size/width")), side(document.findtext("size/height")))
    record = ImageRecord(_image(file, document, root, finder), str(file), size)
    objects = document.findall("object") + document.findall("objects/object")
    check_crowding(len(objects), file)
    for number, element in enumerate(objects, 1):
        if not (name := class_name(element.findtext("name") or "")):
            lack = "no <name>" if element.find("name") is None else "an empty <name>"
            raise FileError(file, f"object {number} has {lack}. Give it its class.")
        if "\ufffd" in name:
            cause = f"the name of object {number} is not in UTF-8, nor in a declared encoding."
            raise FileError(file, f"{cause} Save the file as UTF-8.")
        x0, y0, x1, y1 = _box(element, file, number)
        flag = (element.findtext("difficult") or "").strip()
        if flag.lower() not in _FLAGS:
            message = f"<difficult> holds {flag!r}, not 0 or 1; read as 0."
            findings.warn("odd-difficult", file, message)
        record.boxes.append((x0 - origin, y0 - origin, x1, y1))
        record.names.append(name)
        record.difficult.append(_FLAGS.get(flag.lower(), False))
    return record


def _image(file: Path, document: Element, root: Path, finder: ImageFinder) -> str:
    """Trust the XML file's own name before <filename>, which goes stale when files are renamed."""
    written = (document.findtext("filename") or "").strip().replace("\\", "/").rpartition("/")[2]
    suffix = Path(written).suffix if is_image(written) else ".jpg"
    own = file.stem if is_image(file.stem) else file.stem + suffix
    near, split = str(file.parent), split_name(file.parent, root)
    found = finder.find(own, near, split) or (written and finder.find(written, near, split))
    return found or str(file.with_name(own))


def _box(element: Element, file: Path, number: int) -> list[float]:
    """Read the object's own box, not its parts'; a polygon or a turned box gives its bounds."""
    if (turned := element.find("robndbox")) is not None:
        try:
            x, y, width, height, angle = (float(turned.findtext(tag, "")) for tag in _TURNED)
        except ValueError:
            cause = f"object {number} needs a <robndbox> of numbers {', '.join(_TURNED)}."
            raise FileError(file, cause) from None
        return list(enclosing((x, y), (width, height), angle).tolist())
    box = element.find("bndbox")
    points = [] if box is not None else element.findall("polygon//*")
    try:
        if box is not None:
            x0, y0, x1, y1 = (float(box.findtext(corner, "")) for corner in _CORNERS)
            if not (angle := _cvat_rotation(element)):
                return [x0, y0, x1, y1]
            centre = (x0 + x1) / 2, (y0 + y1) / 2
            return list(enclosing(centre, (x1 - x0, y1 - y0), math.radians(angle)).tolist())
        xs, ys = ([float(p.text or "") for p in points if p.tag[0] == axis] for axis in "xy")
        return [min(xs), min(ys), max(xs), max(ys)]
    except ValueError:
        found = "none" if box is None else [box.findtext(corner) for corner in _CORNERS]
        cause = f"object {number} needs a <bndbox> of numbers {', '.join(_CORNERS)}; found {found}."
        raise FileError(file, cause) from None


def _cvat_rotation(element: Element) -> float:
    """CVAT writes a box as it was before it was turned about its centre by so many degrees."""
    for attribute in element.iterfind("attributes/attribute"):
        if attribute.findtext("name") == "rotation":
            with suppress(ValueError):  # a user's own attribute may have this name
                return float(attribute.findtext("value", ""))
    return 0
