"""Read CSV with one box a row, as scripts write it and spreadsheets save it."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

from detaug.detection.data.checks.findings import FileError, Findings
from detaug.detection.data.formats.listed import ListedFormat, Listing, add_object, start_of
from detaug.detection.data.formats.raw import ImageRecord, side
from detaug.detection.data.tree import is_image, read_lines

Columns = dict[str, int]
Table = dict[int, dict[str, str]]  # each line's cells, by what they mean

# By a header's letters and digits. The first spelling that a file has is taken.
_NAMES = {
    "image": "filename file imagename imagepath imagefile filepath image path img frame imageid",
    "class": "class classname label labelname category categoryname name classid",
    "score": "score confidence",
    "subset": "split subset",
    "width": "imagewidth imgwidth width",
    "height": "imageheight imgheight height",
}
_CORNERS = ("xmin ymin xmax ymax", "x0 y0 x1 y1", "x1 y1 x2 y2", "left top right bottom")
_SIDES = ("bboxx bboxy bboxwidth bboxheight", "x y w h", "xmin ymin w h", "x y width height")
_BOX, _SIZED = ("x0", "y0", "x1", "y1"), ("x0", "y0", "across", "down")
_HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax"
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,\s]*(e[-+]?\d+)?", re.IGNORECASE)
_ROWS_BEFORE_THE_TABLE = 20


def _recognises(file: Path) -> bool:
    try:
        return _start(start_of(file).splitlines()) is not None
    except csv.Error:
        return False


def _start(lines: Sequence[str]) -> tuple[str, int] | None:
    """The delimiter, and the line of the header or else of the first box."""
    for number, line in enumerate(lines[:_ROWS_BEFORE_THE_TABLE]):
        for delimiter in ",;\t|":
            cells = _cells(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
            numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
            if _box_columns(cells) or (numbers >= 4 and any(map(is_image, cells))):
                return delimiter, number
    return None


def _cells(row: Sequence[str]) -> list[str]:
    """Without the mark by which a spreadsheet keeps a formula as text."""
    return [re.sub(r"^'(?=[-+=@])", "", cell.strip()) for cell in row]


def _plain(header: Sequence[str]) -> list[str]:
    return [re.sub(r"[\W_]", "", cell.lower()) for cell in header]


def _box_columns(header: Sequence[str]) -> Columns:
    names = _plain(header)
    for spelling in (*_CORNERS, *_SIDES):
        if set(own := spelling.split()) <= set(names):
            keys = _BOX if spelling in _CORNERS else _SIZED
            return dict(zip(keys, map(names.index, own), strict=True))
    return {}


def _named(header: Sequence[str], file: Path) -> Columns:
    names, columns = _plain(header), _box_columns(header)
    for key, spellings in _NAMES.items():
        places = (names.index(name) for name in spellings.split() if name in names)
        if (place := next((p for p in places if p not in columns.values()), None)) is not None:
            columns[key] = place
    if twice := [header[place] for place in columns.values() if names.count(names[place]) > 1]:
        raise FileError(file, f"two columns are called {twice[0]!r}. Remove one.")
    if missing := [key for key in ("image", "class") if key not in columns]:
        raise FileError(file, f"no column names the {missing[0]}. The usual header is {_HEADER}.")
    return columns


def _unnamed(row: Sequence[str], file: Path) -> Columns:
    """The three layouts that tools write with no header, told apart by where their text is."""
    kinds = "".join("n" if _NUMBER.fullmatch(cell) else "t" for cell in filter(None, row))
    layouts = {
        "tnn[tn]nnnn": ("image", "width", "height", "class", *_BOX),
        "tnnnnt": ("image", *_BOX, "class"),
        "ttnnnn": ("image", "class", *_BOX),
    }
    for pattern, keys in layouts.items():
        if re.fullmatch(pattern, kinds):
            return {
                key: place for place, key in enumerate(keys, row.index(next(filter(None, row))))
            }
    raise FileError(file, f"the columns cannot be told apart. Add a header such as {_HEADER}.")


def _read(file: Path, findings: Findings) -> Listing:
    lines = read_lines(file, strip=False)
    if not (start := _start(lines)):
        raise FileError(file, f"no table of boxes. The usual header is {_HEADER}.")
    delimiter, first = start
    reader = csv.reader(lines[first:], delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(first + reader.line_num, _cells(row)) for row in reader]
    except csv.Error as error:
        raise FileError(file, f"line {first + reader.line_num}: {error}.") from None
    header = rows[0][1] if _box_columns(rows[0][1]) else None
    columns = _named(header, file) if header else _unnamed(rows[0][1], file)
    above = lines[first - 1].split(delimiter) if first and not header else []
    if sum(bool(cell.strip()) for cell in above) >= len(columns):
        raise FileError(file, f"line {first} does not name a box's columns. Call them {_HEADER}.")
    table = {
        line: {key: row[place] if place < len(row) else "" for key, place in columns.items()}
        for line, row in rows
        if any(row) and row != header  # joined files repeat it
    }
    return _listing(table, _thousands_mark(table, delimiter, file), file, "score" in columns)


def _listing(table: Table, thousands: str, file: Path, scored: bool) -> Listing:
    def numbers(line: int, *keys: str) -> list[float]:
        texts = [table[line][key] for key in keys]
        plain = ["".join(text.replace(thousands, "").split()).replace(",", ".") for text in texts]
        try:
            return list(map(float, plain))
        except ValueError:
            raise FileError(
                file, f"line {line} has {', '.join(map(repr, texts))} where numbers belong."
            ) from None

    listing, records = Listing(scored=scored), dict[str, ImageRecord]()
    for line, cells in table.items():
        if not cells["image"]:
            raise FileError(file, f"line {line} names no image.")
        if (record := records.get(cells["image"])) is None:
            listing.subsets[str(len(records))] = cells.get("subset", "")
            record = records[cells["image"]] = ImageRecord(cells["image"], str(file))
        if cells.get("width") and cells.get("height"):
            width, height = map(side, numbers(line, "width", "height"))
            if any(record.size) and (width, height) != record.size:
                cause = f"line {line} gives {record.image} another size. If width and height are"
                raise FileError(file, f"{cause} a box's, call them w and h.")
            record.size = width, height
        if any(cells.get(key) for key in ("class", *_BOX)):  # else an image with no objects
            x, y, a, b = numbers(line, *_BOX if "x1" in cells else _SIZED)
            box = (x, y, a, b) if "x1" in cells else (x, y, x + a, y + b)
            add_object(record, cells["class"], box, f"line {line}")
    listing.records = list(records.values())
    return listing


def _thousands_mark(table: Table, delimiter: str, file: Path) -> str:
    """The mark that stands only where thousands would end. Any other is a decimal mark."""
    keys = "width", "height", *_BOX, *_SIZED
    texts = {row[key]: line for line, row in table.items() for key in keys if key in row}
    for mark, other in [(",", "."), (".", ",")][: 1 if delimiter == "," else 2]:
        marked = [text for text in texts if mark in text]
        if marked and all(
            re.fullmatch(rf"[1-9]\d?[{mark}]\d{{3}}([{other}]\d*)?", t) for t in marked
        ):
            if delimiter == "," or any(other in text for text in texts):
                return mark
            cause = (
                f"line {texts[marked[0]]} has {marked[0]!r}, which may be thousands or decimals."
            )
            raise FileError(file, f"{cause} Save the numbers with no thousands separator.")
    return " "


CSV = ListedFormat("csv", (".csv", ".tsv"), _recognises, _read)
