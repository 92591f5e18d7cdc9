"""Recognise a data set's format from its files, and run that format's reader."""

import os
from pathlib import Path

from detaug.augment.errors import InputError, existing
from detaug.detection.data.coco import is_coco, read_coco
from detaug.detection.data.drafts import Draft
from detaug.detection.data.finder import ImageFinder
from detaug.detection.data.findings import FileError, Findings
from detaug.detection.data.tree import is_image, scan, with_suffix
from detaug.detection.data.voc import is_voc, read_voc
from detaug.detection.data.yolo import read_yolo
from detaug.detection.data.yolo_config import (
    YoloConfig,
    is_config,
    is_names_file,
    locate,
    read_config,
)

_CONFIGS = (".yaml", ".yml", ".data")
_TEXTS = (".txt", ".names", ".labels")
_FORMATS = "detaug reads COCO JSON, Pascal VOC XML (a file an image) and YOLO text files"


def read_drafts(
    path: Path, images: Path | None, findings: Findings, voc_origin: int
) -> tuple[str, list[Draft]]:
    """Return the format's name and the splits as written."""
    path = _absolute(existing(path.expanduser(), "Data set"))
    if images is not None:
        images = _absolute(existing(images.expanduser(), "Image folder"))
        if not images.is_dir():
            raise FileError(images, "--images needs a folder.")
    if path.is_dir():
        return _read_folder(path, images, findings, voc_origin)
    if path.suffix.lower() in _CONFIGS:
        return "yolo", _read_configured(read_config(path), images, findings)
    if path.suffix.lower() == ".json":
        finder = _finder(path.parent, scan(images or path.parent, 4), images, beside=True)
        return "coco", read_coco([path], path.parent, finder, findings)
    archive = path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")
    remedy = "Unpack it, and give" if archive else "Give"
    raise FileError(path, f"{remedy} the data set's folder, its COCO JSON file or its data.yaml.")


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (resolving links would part siblings)


def _read_folder(
    root: Path, images: Path | None, findings: Findings, voc_origin: int
) -> tuple[str, list[Draft]]:
    files = scan(root)
    others = [file for file in files if not is_image(file)]
    jsons = [file for file in with_suffix(others, ".json") if is_coco(file)]
    xmls = with_suffix(others, ".xml")
    homes = {file.parent: False for file in xmls}
    for file in xmls:  # one good file vouches for its folder, so that a damaged one is reported
        homes[file.parent] = homes[file.parent] or is_voc(file)
    xmls = [file for file in xmls if homes[file.parent]]
    texts = with_suffix(others, *_TEXTS)
    config = _config([file for file in with_suffix(others, *_CONFIGS) if is_config(file)])
    if (
        config
        and (len(texts) > 1 or not (jsons or xmls))
        and (config.parent == root or not (jsons or xmls))
    ):
        _passed_over(jsons + xmls, "YOLO", findings)
        return "yolo", _read_configured(read_config(config), images, findings)
    beside = any(file.parent == root for file in jsons + xmls + texts if not _is_prose(file))
    finder = _finder(root, scan(images) if images else files, images, beside=beside)
    lists = [file for file in texts if "imagesets" in map(str.lower, file.parts[-3:-1])]
    if jsons and not (xmls and lists):
        _passed_over(xmls, "COCO", findings)
        return "coco", read_coco(jsons, root, finder, findings)
    if xmls:
        _passed_over(jsons, "VOC", findings)
        return "voc", read_voc(xmls, texts, root, finder, findings, voc_origin)
    if texts := [file for file in texts if not _is_prose(file)]:
        if not any(map(is_names_file, texts)):  # a labels folder, with the class list beside it
            texts += [f for f in with_suffix(scan(root.parent, 0), *_TEXTS) if is_names_file(f)]
        return "yolo", read_yolo(texts, None, root, finder, findings)
    unread = with_suffix(others, ".json", ".xml", ".csv", ".zip", ".tfrecord")
    seen = f"; {unread[0].relative_to(root)} is none of these" if unread else ""
    raise InputError(f"{root}: no annotations found. {_FORMATS}{seen}.")


def _is_prose(file: Path) -> bool:
    return file.name.lower().startswith(("readme", "licen"))


def _passed_over(files: list[Path], chosen: str, findings: Findings) -> None:
    if files:
        message = f"the folder holds several formats, and {chosen} was read. To read this one, "
        findings.warn("other-format", files[0], message + "give its path, with --images.")


def _config(files: list[Path]) -> Path | None:
    """Choose the outermost YOLO description, by its usual name if there are several."""

    def rank(file: Path) -> tuple[int, bool, bool]:
        return len(file.parts), file.suffix == ".data", file.stem not in ("data", "dataset", "obj")

    best = [file for file in files if rank(file) == min(map(rank, files))]
    if len(best) > 1:
        raise InputError(f"{best[0]} and {best[1]} each describe a data set. Give the one to use.")
    return best[0] if best else None


def _finder(root: Path, files: list[str], images: Path | None, *, beside: bool) -> ImageFinder:
    """Index the images; with `beside`, a folder of annotations alone looks in its siblings."""
    finder = ImageFinder(images or root, files)
    if images and not finder.folders:
        raise FileError(images, "no images in this folder.")
    if finder.folders or not beside:
        return finder
    return ImageFinder(root.parent, scan(root.parent, 2))


def _read_configured(config: YoloConfig, images: Path | None, findings: Findings) -> list[Draft]:
    """Read the folder that holds the splits, which need not be the one that holds the file."""
    folder = config.file.parent
    entries = [entry for entries in config.splits.values() for entry in entries]
    places = [path for entry in entries if (path := locate(entry, folder, config.base)[0])]
    roots = {folder if path.is_relative_to(folder) else _home(path) for path in places} or {folder}
    roots = {root for root in roots if not any(other in root.parents for other in roots)}
    files = [file for root in sorted(roots) for file in scan(root)]
    root = Path(os.path.commonpath(list(roots)))
    texts = [file for file in with_suffix(files, *_TEXTS) if not _is_prose(file)]
    finder = _finder(root, scan(images) if images else files, images, beside=True)
    return read_yolo(texts, config, root, finder, findings)


def _home(path: Path) -> Path:
    """Return the folder that holds both a split's images and its labels."""
    if path.is_file():
        return path.parent
    return next((p.parent for p in (path, *path.parents) if p.name == "images"), path)
