"""What the readers of CSV, LabelMe, CVAT and Label Studio share: records become splits."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from detaug.augment.outlines import from_polygons
from detaug.detection.data.checks.findings import FileError, Findings, counted
from detaug.detection.data.formats.coco.document import parse
from detaug.detection.data.formats.finder import ImageFinder
from detaug.detection.data.formats.raw import (
    Box,
    ImageRecord,
    RawSplit,
    background,
    by_folder,
    by_image,
    check_crowding,
    raw_split,
)
from detaug.detection.data.names import WHOLE, class_name, role, split_name


@dataclass
class Listing:
    """One annotation file. Until it is resolved, a record's image is its name as written."""

    records: list[ImageRecord] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)  # in the tool's order, if it has one
    subsets: dict[str, str] = field(default_factory=dict)  # the split that it gives an image
    skipped: Counter[str] = field(default_factory=Counter)  # by the kind of shape
    scored: bool = False
    polygons: dict[tuple[int, int], list[ArrayLike]] = field(default_factory=dict)  # record, row


@dataclass(frozen=True)
class ListedFormat:
    name: str
    suffixes: tuple[str, ...]
    recognises: Callable[[Path], bool]
    read: Callable[[Path, Findings], Listing]
    relative: bool = False  # boxes are fractions of the image's size
    file_an_image: bool = False


def read_listed(
    format_: ListedFormat,
    files: Sequence[Path],
    root: Path,
    finder: ImageFinder,
    findings: Findings,
    outlines: bool,
) -> list[RawSplit]:
    listings, failed = {}, set()
    for file in files:
        try:
            listing = format_.read(file, findings)
            _resolve(listing, file, root, finder, format_.file_an_image)
            for (number, row), parts in listing.polygons.items() if outlines else ():
                record = listing.records[number]
                record.outlines = record.outlines or {}
                with suppress(ValueError):  # a point that is no number, for which its box goes too
                    record.outlines[row] = from_polygons(parts)
            listing.polygons.clear()
            listings[file] = listing
        except FileError as error:
            findings.error("unreadable-annotations", error.file, error.cause)
            failed.add(file.stem)
    if not all(listing.scored for listing in listings.values()):
        for file in [file for file, listing in listings.items() if listing.scored]:
            findings.note("file-passed-over", file, "passed over: it holds scored detections.")
            del listings[file]
    for file, listing in listings.items():
        for kind, count in listing.skipped.items():
            message = f"{counted(count, 'shape')} of the kind {kind!r} give no box; left out."
            findings.warn("shape-skipped", file, message, count)
    records = [record for listing in listings.values() for record in listing.records]
    names = [name for listing in listings.values() for name in listing.classes]
    names += sorted({name for record in records for name in record.names})
    categories = {name: id_ for id_, name in enumerate(dict.fromkeys(names), 1)}

    groups: dict[tuple[str, Path], list[ImageRecord]] = {}
    if format_.file_an_image:
        labelled = by_image(records)
        sources = {image: record.source for image, record in labelled.items()}
        for name, images in by_folder(sources, root, finder).items():
            kept = (
                image for image in images if image in labelled or Path(image).stem not in failed
            )
            groups[name, root] = [labelled.get(i) or background(i, findings) for i in kept]
    for file, listing in () if format_.file_an_image else listings.items():
        own = split_name(file.with_suffix(""), root)
        for record in by_image(listing.records).values():
            name = own if own != WHOLE else split_name(Path(record.image).parent, finder.root)
            groups.setdefault((listing.subsets.get(record.image, name), file), []).append(record)
    return [
        raw_split(name, origin, group, categories, relative=format_.relative)
        for (name, origin), group in groups.items()
    ]


def _resolve(listing: Listing, file: Path, root: Path, finder: ImageFinder, own: bool) -> None:
    """Find each image. As in VOC, a file for one image trusts its `own` name first."""
    subsets, listing.subsets, near = listing.subsets, {}, str(file.parent)
    usual = split_name(file.with_suffix(""), root)
    for number, record in enumerate(listing.records):
        written, subset = record.image, subsets.get(str(number), "")
        check_crowding(len(record.boxes), file, written)
        names = [file.stem + Path(written).suffix] * own + [written]
        found = (finder.find(name, near, subset or usual) for name in names)
        record.image = next(filter(None, found), str(file.parent / written.replace("\\", "/")))
        if role(subset):
            listing.subsets[record.image] = subset.lower()


def add_object(record: ImageRecord, name: Any, box: Iterable[float], where: str) -> None:
    if name is None or not (name := class_name(str(name))):
        raise FileError(record.source, f"{where} has no class. Give it one.")
    x0, y0, x1, y1 = box
    record.boxes.append((x0, y0, x1, y1))
    record.names.append(name)
    record.difficult.append(False)


def bounds(points: ArrayLike) -> Box:
    corners = np.asarray(points, np.float64).reshape(-1, 2)
    (x0, y0), (x1, y1) = corners.min(0).tolist(), corners.max(0).tolist()
    return x0, y0, x1, y1


def start_of(file: Path, length: int = 65_536) -> str:
    """Enough of a file to recognise it by, even in an encoding that will then be refused."""
    with file.open("rb") as opened:
        return opened.read(length).replace(b"\0", b"").decode("utf-8-sig", "ignore")


def read_json(file: Path, shape: Any, tool: str) -> Any:
    try:
        return parse(file.read_text("utf-8-sig").encode(), shape)
    except UnicodeDecodeError:
        raise FileError(file, "not a text file in UTF-8. Save it as UTF-8.") from None
    except msgspec.ValidationError as error:
        raise FileError(file, f"not as {tool} writes it: {error}.") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise FileError(file, f"not valid JSON: {error}.") from None
    except OSError as error:
        raise FileError(file, f"cannot be read ({error.strerror}).") from None
