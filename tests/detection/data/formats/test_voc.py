import pytest

from detaug.augment.errors import InputError
from detaug.detection.data.formats import voc as reader
from detaug.detection.data.load import read_dataset
from detaug.detection.data.splits import choose_splits
from tests.detection.data.builders import (
    CAT,
    DOG,
    contents,
    found,
    objects,
    only,
    picture,
    text,
    voc,
    voc_text,
)


@pytest.fixture
def read(tmp_path):
    def read(content, encoding="utf-8", **options):
        picture(tmp_path / "a.jpg")
        text(tmp_path / "a.xml", content, encoding)
        return read_dataset(tmp_path, **options)

    return read


def test_fractional_coordinates_and_nothing_but_name_and_box(read):
    box = "<xmin> 45.7 </xmin><ymin>2</ymin><xmax>6e1</xmax><ymax>30.0</ymax>"
    content = f"<annotation><object><name>cat</name><bndbox>{box}</bndbox></object></annotation>"
    split = only(read(content))
    assert (objects(split), split.objects.difficult.tolist()) == (
        [("cat", (45.7, 2, 60, 30))],
        [False],
    )


@pytest.mark.parametrize(
    ("flag", "difficult", "warnings"),
    [("1", True, 0), ("0", False, 0), ("", False, 0), ("True", True, 0), ("Unspecified", False, 1)],
)
def test_difficult(flag, difficult, warnings, read):
    dataset = read(voc_text([CAT], extra=f"<difficult>{flag}</difficult>"))
    assert only(dataset).ignored.tolist() == [difficult]
    assert len(found(dataset, "odd-difficult")) == warnings


@pytest.mark.parametrize(("origin", "box"), [(0, (0, 5, 9, 9)), (1, (0, 4, 9, 9))])
def test_origin_is_a_setting_and_never_goes_below_zero(origin, box, read):
    dataset = read(voc_text([("cat", (0, 5, 9, 9))]), voc_origin=origin)
    assert objects(only(dataset)) == [("cat", box)]


def test_size_zero_for_a_jpeg_named_png(tmp_path):
    picture(tmp_path / "a.png", (120, 90), format="JPEG")
    voc(tmp_path / "a.xml", [CAT], size=(0, 0), filename="a.png")
    split = only(read_dataset(tmp_path))
    assert (split.sizes.tolist(), objects(split)) == ([[120, 90]], [CAT])


def test_parts_are_not_objects(read):
    head = voc_text([("head", (1, 1, 5, 5))]).split("\n")[2].replace("object>", "part>")
    assert objects(only(read(voc_text([CAT], extra=head)))) == [CAT]


def test_polygon_gives_its_bounds(read):
    points = "<x1>10</x1><y1>30</y1><x2>50</x2><y2>20</y2><x3>20</x3><y3>60</y3>"
    content = (
        f"<annotation><object><name>cat</name><polygon>{points}</polygon></object></annotation>"
    )
    assert objects(only(read(content))) == [CAT]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_bom_crlf_and_accents(encoding, read):
    content = voc_text([("chèvre", CAT[1]), (" che\u0300vre\n", DOG[1])]).replace("\n", "\r\n")
    assert read(content, encoding).classes == ("chèvre",)


def test_own_name_beats_a_stale_filename_and_filename_serves_otherwise(tmp_path):
    for name in ("a.JPG", "b.jpg", "c.jpeg"):
        picture(tmp_path / name)
    voc(tmp_path / "a.xml", [CAT], filename="b.jpg")
    voc(tmp_path / "renamed.xml", [DOG], filename="C:\\pets\\c.jpeg")
    dataset = read_dataset(tmp_path)
    assert contents(only(dataset)) == {"a": [CAT], "b": [], "c": [DOG]}
    assert found(dataset, "no-label-file")[0].file.endswith("b.jpg")


@pytest.mark.parametrize(
    ("name", "kind"), [("Cat", "class-case"), ("catt", "class-stray"), ("ww", "class-stray")]
)
def test_stray_class_names_its_file(name, kind, tmp_path):
    voc(tmp_path / "a.xml", [CAT] * 50 + [DOG] * 2)
    voc(tmp_path / "b.xml", [(name, CAT[1])])
    (finding,) = read_dataset(tmp_path).findings
    assert (finding.kind, finding.file) == (kind, str(tmp_path / "b.xml"))


def test_other_xml_among_the_annotations_is_passed_over(read, tmp_path):
    text(tmp_path / "project.xml", "<settings/>")
    assert contents(only(read(voc_text([CAT])))) == {"a": [CAT]}


@pytest.fixture
def devkit(tmp_path):
    years = {
        "2007": {"train": ["000001"], "val": ["000002"], "test": ["000003"]},
        "2012": {"train": ["2008_000001"], "val": ["2008_000002"], "test": []},
    }
    for year, splits in years.items():
        kit = tmp_path / f"VOCdevkit/VOC{year}"
        for stem in [stem for stems in splits.values() for stem in stems]:
            picture(kit / f"JPEGImages/{stem}.jpg")
            picture(kit / f"SegmentationClass/{stem}.png")
            voc(kit / f"Annotations/{stem}.xml", [CAT if year == "2007" else DOG])
        for name, stems in (splits | {"trainval": splits["train"] + splits["val"]}).items():
            text(kit / f"ImageSets/Main/{name}.txt", "\n".join(stems or ["2008_000009"]))
            text(kit / f"ImageSets/Main/train_{name}.txt", "\n".join(f"{s} -1" for s in stems))
            text(kit / f"ImageSets/Segmentation/{name}.txt", "\n".join(stems[:1]))
    return tmp_path


def test_years_together(devkit):
    dataset = read_dataset(devkit)
    assert dataset.classes == ("cat", "dog")
    assert len(dataset.splits) == 7  # VOC2012's test list has no annotations
    assert [split.name for split in choose_splits(dataset)] == [
        "2007/train+2012/train",
        "2007/val+2012/val",
    ]
    train, test = choose_splits(dataset, "2007/trainval+2012/trainval", "VOC2007/test")
    assert contents(train) == {
        "000001": [CAT],
        "000002": [CAT],
        "2008_000001": [DOG],
        "2008_000002": [DOG],
    }
    assert (test.image_ids.tolist(), test.category_ids) == ([3], (1, 2))


def test_one_year_answers_to_its_year_only(devkit):
    dataset = read_dataset(devkit / "VOCdevkit/VOC2007")
    assert dataset.split("2007/test").name == "test"
    with pytest.raises(InputError, match="no split named '2012/train'"):
        dataset.split("2012/train")


def test_listed_image_without_xml_is_background(devkit):
    kit = devkit / "VOCdevkit/VOC2007"
    picture(kit / "JPEGImages/bare.jpg")
    text(kit / "ImageSets/Main/train.txt", "000001.jpg\r\nbare\r\n\r\ngone\r\n", "utf-8-sig")
    dataset = read_dataset(kit)
    assert contents(dataset.split("train")) == {"000001": [CAT], "bare": []}
    assert "'gone'" in found(dataset, "listed-but-absent")[0].message


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (voc_text([CAT])[:-30], "not valid XML"),
        (voc_text([("", CAT[1])]), "object 1 has an empty <name>"),
        (voc_text([CAT, ("cat", (1, 2, "wide", 4))]), "object 2 needs a <bndbox>.*wide"),
        ('<!DOCTYPE annotation [<!ENTITY a "b">]>' + voc_text([CAT]), "declares an XML entity"),
        ("<annotation>" + "<a>" * 100, "nested deeper than the limit of 64"),
    ],
)
def test_bad_file_is_named(content, message, read):
    with pytest.raises(InputError, match=rf"a\.xml: {message}"):
        read(content)


def test_file_in_the_windows_encoding_is_refused(read):
    with pytest.raises(InputError, match="UTF-8"):
        read(voc_text([("chèvre", CAT[1])]), "cp1252")


def test_oversized_file_is_refused(read):
    with pytest.raises(InputError, match="larger than the limit"):
        read(voc_text([CAT]) + " " * reader.MAX_XML_BYTES)
