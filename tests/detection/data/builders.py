"""Write small data sets the way labelling tools do."""

import json
import zlib

import numpy as np
from PIL import Image

SIZE = (100, 80)
CAT = ("cat", (10, 20, 50, 60))
DOG = ("dog", (40, 8, 90, 40))
CLASSES = ["cat", "dog"]


def text(path, content, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode(encoding))
    return path


def picture(path, size=SIZE, orientation=None, format=None):
    """Save an image that no other path gets."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(zlib.crc32("/".join(path.parts[-3:]).encode()))
    image = Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8)).resize(size)
    image.save(path, format, **exif(orientation))
    return path


def exif(orientation):
    if orientation is None:
        return {}
    tags = Image.Exif()
    tags[0x0112] = orientation
    return {"exif": tags}


def coco_document(images, categories=None, size=SIZE):
    """`images` maps file names to lists of (class, xyxy); `categories` maps classes to ids."""
    categories = categories or {"cat": 1, "dog": 2}
    objects = [(id_, *box) for id_, boxes in enumerate(images.values(), 1) for box in boxes]
    return {
        "images": [
            {"id": id_, "file_name": name, "width": size[0], "height": size[1]}
            for id_, name in enumerate(images, 1)
        ],
        "annotations": [
            {
                "id": id_,
                "image_id": image,
                "category_id": categories[name],
                "bbox": [x0, y0, x1 - x0, y1 - y0],
            }
            for id_, (image, name, (x0, y0, x1, y1)) in enumerate(objects, 1)
        ],
        "categories": [{"id": id_, "name": name} for name, id_ in categories.items()],
    }


def save(path, document):
    return text(path, json.dumps(document, ensure_ascii=False))


def coco(path, images, categories=None, size=SIZE):
    return save(path, coco_document(images, categories, size))


def voc_text(objects, size=SIZE, filename="", extra=""):
    tags = ("xmin", "ymin", "xmax", "ymax")
    body = "".join(
        f"<object><name>{name}</name>{extra}<bndbox>"
        + "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(tags, box, strict=True))
        + "</bndbox></object>\n"
        for name, box in objects
    )
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>\n<filename>{filename}</filename>{sides}\n{body}</annotation>\n"


def voc(path, objects, **options):
    return text(path, voc_text(objects, **options))


def yolo(path, objects):
    width, height = SIZE
    rows = (
        f"{CLASSES.index(name)} {(x0 + x1) / 2 / width} {(y0 + y1) / 2 / height} "
        f"{(x1 - x0) / width} {(y1 - y0) / height}\n"
        for name, (x0, y0, x1, y1) in objects
    )
    return text(path, "".join(rows))


def objects(split, image=0):
    rows = split.rows(image)
    return [
        (split.classes[label], tuple(box.round(4).tolist()))
        for label, box in zip(split.labels[rows], split.boxes[rows], strict=True)
    ]


def contents(split):
    """Map each image's stem to its objects."""
    return {split.path(image).stem: objects(split, image) for image in range(len(split))}


def only(dataset):
    (split,) = dataset.splits.values()
    return split


def found(dataset, kind):
    return [finding for finding in dataset.findings if finding.kind == kind]


def scene(seed, size=(160, 120)):
    """A picture with detail at every scale, as an RGB array."""
    rng = np.random.default_rng(seed)
    layers = (Image.fromarray(rng.integers(0, 256, (n, n, 3), np.uint8)) for n in (3, 8, 24))
    smooth = [np.asarray(layer.resize(size, Image.Resampling.BICUBIC)) for layer in layers]
    return np.average(smooth, 0, [3, 2, 1]).astype(np.uint8)


def labelled(path, pixels, boxes=((0, 0.2, 0.2, 0.6, 0.7),), **options):
    """Save pixels, and beside them YOLO labels from (class, x0, y0, x1, y1) in fractions."""
    rows = (f"{c} {(a + x) / 2} {(b + y) / 2} {x - a} {y - b}\n" for c, a, b, x, y in boxes)
    text(path.with_suffix(".txt"), "".join(rows))
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def stems(split):
    return {split.path(image).stem for image in range(len(split))}
