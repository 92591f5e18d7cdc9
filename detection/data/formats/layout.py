"""Recognise a data set's format from its files, and run that format's reader."""

import os
import re
from pathlib import Path

from detaug.augment.errors import InputError, existing
from detaug.detection.data.checks.findings import FileError, Findings
from detaug.detection.data.formats.coco.document import is_coco
from detaug.detection.data.formats.coco.reader import read_coco
from detaug.detection.data.formats.cvat import CVAT
from detaug.detection.data.formats.finder import ImageFinder
from detaug.detection.data.formats.label_studio import LABEL_STUDIO
from detaug.detection.data.formats.labelme import LABELME
from detaug.detection.data.formats.listed import ListedFormat, read_listed
from detaug.detection.data.formats.raw import RawSplit, choosing
from detaug.detection.data.formats.spreadsheet import CSV
from detaug.detection.data.formats.voc import is_voc, read_voc
from detaug.detection.data.formats.yolo.config import (
    YoloConfig,
    is_config,
    is_names_file,
    read_config,
)
from detaug.detection.data.formats.yolo.reader import read_yolo
from detaug.detection.data.names import role
from detaug.detection.data.tree import is_image, read_lines, scan, with_suffix

_CONFIGS = (".yaml", ".yml", ".data")
_ANNOTATION_FOLDER = re.compile(r"ann|label|gts?$|xml|json", re.IGNORECASE)
_FEW = 4  # sibling folders: one for each split, and one more
_LISTED = (LABELME, LABEL_STUDIO, CVAT, CSV)
_FORMATS = (
    "detaug reads COCO JSON, Pascal VOC XML, YOLO text files, CSV with one box a row, LabelMe, "
    "CVAT's XML and Label Studio's JSON"
)


def read_raw_splits(
    path: Path, images: Path | None, findings: Findings, voc_origin: int, outlines: bool
) -> tuple[str, list[RawSplit]]:
    """Return the format's name and the splits as written."""
    path = _absolute(path, "Data set")
    if images is not None and not (images := _absolute(images, "Image folder")).is_dir():
        raise FileError(images, "--images needs a folder.")
    if path.is_dir():
        files = scan(path)
        format_, raws = _read_folder(path, files, images, findings, voc_origin, outlines)
        _check_backgrounds(format_, raws, files, findings)
        return format_, raws
    if path.suffix.lower() in _CONFIGS:
        return "yolo", _read_configured(read_config(path), path.parent, images, findings, outlines)
    if not (path.suffix.lower() == ".json" and is_coco(path)) and (listed := _listed([str(path)])):
        files = [] if images else scan(path.parent, 4)
        return _read_listed(*listed, path.parent, files, images, findings, outlines)
    if path.suffix.lower() == ".json":
        finder = _finder(path.parent, [] if images else scan(path.parent, 4), images, beside=True)
        return "coco", read_coco([path], path.parent, finder, findings, outlines)
    archive = path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")
    if archive or path.suffix.lower() in (".xml", ".txt") or is_image(path.name):
        remedy = "unpack it, and give" if archive else "give"
        raise FileError(
            path, f"{remedy} the data set's folder, its annotation file or its data.yaml."
        )
    raise FileError(path, f"its format is unknown. {_FORMATS}.")


def _absolute(path: Path, what: str) -> Path:
    # Resolving links would part a linked folder from its siblings.
    return Path(os.path.abspath(existing(path.expanduser(), what)))  # noqa: PTH100


def _read_folder(
    root: Path,
    files: list[str],
    images: Path | None,
    findings: Findings,
    voc_origin: int,
    outlines: bool,
) -> tuple[str, list[RawSplit]]:
    """Prefer a data.yaml at the top, then a VOC devkit, COCO, loose VOC and loose YOLO files."""
    jsons = [file for file in with_suffix(files, ".json") if is_coco(file)]
    xmls, texts = _voc_files(files), _texts(files)
    config = _config([file for file in with_suffix(files, *_CONFIGS) if is_config(file)])
    labels = [file for file in texts if "labels" in file.relative_to(root).parts[:-1]]
    if config and ((config.parent == root and labels) or not (jsons or xmls)):
        _passed_over(jsons + xmls, "YOLO", findings)
        return "yolo", _read_configured(read_config(config), root, images, findings, outlines)
    beside = any(file.parent == root for file in jsons or xmls or texts)
    finder = _finder(root, files, images, beside=beside)
    yolo = [config] if config else labels
    devkit = any("imagesets" in map(str.lower, file.parts[-3:-1]) for file in texts)
    if jsons and not (xmls and devkit):
        own = Findings()
        raws = read_coco(jsons, root, finder, own, outlines)
        labelled = xmls or any(finder.knows(file.stem) for file in texts)
        if not (labelled and raws and all(raw.scored for raw in raws)):
            _passed_over(xmls + yolo, "COCO", findings)
            findings += own
            return "coco", raws
        for file in jsons:
            findings.note("file-passed-over", file, "passed over: it holds scored detections.")
        jsons = []
    if not (config or xmls or any(finder.knows(file.stem) for file in texts)) and (
        listed := _listed(files)
    ):
        return _read_listed(*listed, root, files, images, findings, outlines)
    if config and not (jsons or xmls):
        return "yolo", _read_configured(read_config(config), root, images, findings, outlines)
    if xmls:
        _passed_over(jsons + yolo, "VOC", findings)
        if tables := [f for f in with_suffix(files, ".csv") if role(f.stem) and CSV.recognises(f)]:
            message = "passed over, as the folder also holds VOC files. For its splits, give "
            findings.note("file-passed-over", tables[0], message + choosing(tables[0].parent))
        if root.name == "Annotations" and (root.parent / "ImageSets").is_dir():
            texts += _texts(scan(root.parent / "ImageSets"))
        return "voc", read_voc(xmls, texts, root, finder, findings, voc_origin)
    if texts:
        if not any(map(is_names_file, texts)):  # a labels folder, with the class list beside it
            texts += filter(is_names_file, _texts(scan(root.parent, 0))) if beside else []
        return "yolo", read_yolo(texts, None, root, finder, findings, outlines)
    unread = with_suffix(files, ".json", ".jsonl", ".xml", ".csv", ".xlsx", ".zip", ".tfrecord")
    verdict = "is in an unknown format" if unread and unread[0].stat().st_size else "is empty"
    seen = f"{unread[0].relative_to(root)} {verdict}. " if unread else ""
    raise InputError(f"{root}: no annotations found. {seen}{_FORMATS}.")


def _listed(files: list[str]) -> tuple[ListedFormat, list[Path], list[Path]] | None:
    """The first of the other formats that is here, its files, and those of the rest."""
    found = {
        format_: [
            file for file in with_suffix(files, *format_.suffixes) if format_.recognises(file)
        ]
        for format_ in _LISTED
    }
    if not (chosen := next((format_ for format_ in _LISTED if found[format_]), None)):
        return None
    own = found.pop(chosen)
    if chosen.file_an_image:  # a damaged file beside its image must not make that a background
        homes, pictures = (
            {file.parent for file in own},
            {Path(f).stem for f in files if is_image(f)},
        )
        near = (f for f in with_suffix(files, ".json") if f.parent in homes and f.stem in pictures)
        own = sorted({*own, *near})
    return chosen, own, [file for others in found.values() for file in others]


def _read_listed(
    format_: ListedFormat,
    own: list[Path],
    others: list[Path],
    root: Path,
    files: list[str],
    images: Path | None,
    findings: Findings,
    outlines: bool,
) -> tuple[str, list[RawSplit]]:
    finder = _finder(root, files, images, beside=True)
    if not finder.folders and (sibling := root.parent / "images").is_dir():
        finder = ImageFinder(sibling, scan(sibling))
    _passed_over(others, format_.name, findings)
    return format_.name, read_listed(format_, own, root, finder, findings, outlines)


def _voc_files(files: list[str]) -> list[Path]:
    """One good file vouches for the XML in its folder, so that a damaged one is reported."""
    xmls = with_suffix(files, ".xml")
    homes: set[Path] = set()
    for file in xmls:
        if file.parent not in homes and is_voc(file):
            homes.add(file.parent)
    return [file for file in xmls if file.parent in homes]


def _texts(files: list[str]) -> list[Path]:
    """Return the text files that may hold labels, classes or lists of images."""
    predictions = f"{os.sep}runs{os.sep}detect{os.sep}"  # where Ultralytics saves them
    texts = with_suffix([f for f in files if predictions not in f], ".txt", ".names", ".labels")
    prose = ("readme", "license", "licence", "requirements")
    return [file for file in texts if file.name.lower().partition(".")[0] not in prose]


def _passed_over(files: list[Path], chosen: str, findings: Findings) -> None:
    if files:
        message = f"passed over, as the folder also holds {chosen} annotations, which were read."
        findings.warn("other-format", files[0], f"{message} To read these, give their path.")


def _check_backgrounds(
    format_: str, raws: list[RawSplit], files: list[str], findings: Findings
) -> None:
    """labelImg changes format at one click; an image saved in the other is not an empty one."""
    bare = {
        str(Path(image).with_suffix(""))
        for raw in raws
        for image, source in zip(raw.split.paths.tolist(), raw.sources, strict=True)
        if image == source
    }
    foreign = {"voc": (".txt", ".json"), "yolo": (".xml", ".json")}.get(format_, ())
    for file in with_suffix(files, *foreign) if bare else ():
        if str(file.with_suffix("")) in bare and file.stat().st_size:
            message = f"its image has no {format_.upper()} file, as the others have. Convert it."
            findings.error("mixed-formats", file, message)


def _config(files: list[Path]) -> Path | None:
    """Choose the outermost YOLO description, by its usual name if there are several."""

    def rank(file: Path) -> tuple[int, bool, bool]:
        return len(file.parts), file.suffix == ".data", file.stem not in ("data", "dataset", "obj")

    best = sorted(files, key=rank)[:2]
    if best[1:] and rank(best[0]) == rank(best[1]):
        raise InputError(
            f"{best[0]} and {best[1]} each describe a data set. Give {choosing(best[0])}"
        )
    return best[0] if best else None


def _finder(root: Path, files: list[str], images: Path | None, *, beside: bool) -> ImageFinder:
    """Index the images; with `beside`, a folder of annotations looks in its siblings."""
    finder = ImageFinder(images, scan(images)) if images else ImageFinder(root, files)
    if images and not finder.folders:
        raise FileError(images, "no images in this folder.")
    if images or not beside or (finder.folders and root.name.lower() != "annotations"):
        return finder
    if _ANNOTATION_FOLDER.match(root.name) and root.parent.name:
        return ImageFinder(root.parent, scan(root.parent, 2))
    # Under any other name this may be a data set among others, whose images are not its own.
    siblings = [path for path in root.parent.glob("[!.]*/") if path != root]
    near = [f for path in siblings for f in scan(path, 1)] if len(siblings) <= _FEW else []
    if near and not with_suffix(near, ".json", ".xml", ".txt"):
        return ImageFinder(root.parent, near)
    return finder


def _read_configured(
    config: YoloConfig, given: Path, images: Path | None, findings: Findings, outlines: bool
) -> list[RawSplit]:
    """Read the folders that hold the splits, which need not be the one that holds the file."""
    found = _existing(config, [entry for entries in config.splits.values() for entry in entries])
    for listed in [path for path in found if path.is_file()]:
        lines = filter(is_image, read_lines(listed))
        folders = {line.replace("\\", "/").rpartition("/")[0] for line in lines}
        found += _existing(config, sorted(filter(None, folders)))
    folder = config.file.parent
    roots = {folder if path.is_relative_to(folder) else _home(path) for path in found} or {given}
    roots = {root for root in roots if roots.isdisjoint(root.parents)}
    files = [file for root in sorted(roots) for file in scan(root)]
    root = Path(os.path.commonpath(list(roots)))
    finder = _finder(root, files, images, beside=False)
    return read_yolo(_texts(files), config, root, finder, findings, outlines)


def _existing(config: YoloConfig, entries: list[str]) -> list[Path]:
    firsts = (next(filter(os.path.exists, config.places(entry)), None) for entry in entries)
    return [path for path in firsts if path]


def _home(path: Path) -> Path:
    """Return the folder that holds both a split's images and its labels."""
    if path.is_file():
        return path.parent
    mirrored = (
        folder for folder in (path, *path.parents) if folder.name in ("images", "JPEGImages")
    )
    return next((folder.parent for folder in mirrored), path)
