"""CSV, LabelMe, CVAT's XML and Label Studio's JSON, as their tools write them."""

import pytest

from detaug.augment.errors import InputError
from detaug.detection import read_dataset
from tests.detection.data.builders import CAT, DOG, contents, found, only, picture, save, text

BOTH = {"a": [CAT, DOG], "b": [DOG]}
USUAL = "a.jpg,100,80,cat,10,20,50,60\nb.jpg,100,80,dog,40,8,90,40\na.jpg,100,80,dog,40,8,90,40\n"
HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax\n"


@pytest.fixture
def folder(tmp_path):
    for name in "ab":
        picture(tmp_path / f"{name}.jpg")
    return tmp_path


def rows(template):
    cells = (line.split(",") for line in USUAL.splitlines())
    return "".join(template.format(*c, int(c[6]) - int(c[4]), int(c[7]) - int(c[5])) for c in cells)


@pytest.mark.parametrize(
    "content",
    [
        HEADER + USUAL,
        USUAL,
        rows("{0},{4},{5},{6},{7},{3}\n"),
        rows("C:\\photos\\{0}\t{3}\t{4}\t{5}\t{6}\t{7}\n"),
        "\ufeffsep=;\r\n"
        + HEADER.replace(",", ";")
        + rows("{0};{1};{2};{3};{4},0;{5};{6};{7}\r\n"),
        "My labels,,,\n,,,\n" + HEADER + USUAL + ",,,,,,,\n\n" + HEADER,
        ",Y Max,Label,x_max,Image,X-Min,y_min\n" + rows('7,{7}," {3} ",{6},{0},{4},{5}\n'),
        "image,x1,y1,x2,y2,class\n" + rows("{0}, {4}, {5}, {6}, {7}, {3}\n"),
        "file,x,y,width,height,label\n" + rows("{0},{4},{5},{8},{9},{3}\n"),
    ],
)
def test_csv_as_people_save_it(folder, content):
    file = text(folder / "labels.csv", content)
    assert contents(only(read_dataset(folder))) == contents(only(read_dataset(file))) == BOTH


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (HEADER + "a.jpg,100,80,cat,ten,20,50,60", "line 2 has 'ten', .* where numbers belong"),
        ("a.jpg;cat;10;20;1.050;60", "line 1 has '1.050', which may be thousands or decimals"),
        (HEADER + "a.jpg,100,80,,10,20,50,60", "line 2 has no class"),
        (HEADER + USUAL + "a.jpg,40,40,cat,10,20,50,60", "line 5 gives a.jpg another size"),
        ("a.jpg,1,10,20,50,60", "cannot be told apart"),
        ("file,xmin,ymin,xmax,ymax\na.jpg,1,2,3,4", "no column names the class"),
        ("datei,klasse,links,oben,breite,hoehe\na.jpg,cat,1,2,30,40", "does not name a box's"),
        (HEADER + "a.jpg,100,80,cat,.1,.2,.5,.6", "fractions instead of pixels"),
    ],
)
def test_a_doubtful_csv_is_refused_with_its_cause(folder, content, said):
    text(folder / "labels.csv", content)
    with pytest.raises(InputError, match=said):
        read_dataset(folder)


@pytest.mark.parametrize(
    "row",
    ['a.jpg,cat,9.5,20,"1,050",60', "a.jpg;cat;9,5;20;1.050;60", "a.jpg;cat;9,5;20;1\xa0050;60"],
)
def test_thousands_as_a_spreadsheet_marks_them(tmp_path, row):
    picture(tmp_path / "a.jpg", (1100, 80))
    text(tmp_path / "labels.csv", row)
    assert contents(only(read_dataset(tmp_path))) == {"a": [("cat", (9.5, 20, 1050, 60))]}


def test_csv_gets_the_usual_repairs_and_splits(tmp_path):
    for name in "abc":
        picture(tmp_path / "images" / f"{name}.jpg")
    text(tmp_path / "data/train_labels.csv", HEADER + "a.jpg,,,cat,10,20,150,60\nb.jpg,,,,,,,")
    text(tmp_path / "data/test_labels.csv", HEADER + "c.jpg,100,80,dog,40,8,90,40")
    text(tmp_path / "data/guesses.csv", "image,class,score,x0,y0,x1,y1\nc.jpg,cat,0.5,1,1,9,9")
    for dataset in map(read_dataset, (tmp_path, tmp_path / "data")):
        assert {name: contents(split) for name, split in dataset.splits.items()} == {
            "train": {"a": [("cat", (10, 20, 100, 60))], "b": []},
            "test": {"c": [DOG]},
        }
        assert found(dataset, "box-outside")


def test_labelme(folder):
    def shape(label, kind, *points, group=None):
        return {"label": label, "shape_type": kind, "points": points, "group_id": group}

    shapes = [
        shape("cat", "rectangle", (50, 60), (10, 20)),
        shape("dog", "polygon", (40, 8), (45, 9), (41, 20), group=1),
        shape("dog", "polygon", (90, 40), (80, 30), (85, 20), group=1),
        shape("ball", "circle", (20, 20), (23, 24)),
        shape("nose", "point", (5, 5)),
    ]
    sizes = {"imageWidth": 100, "imageHeight": 80, "imageData": None}
    save(folder / "a.json", {"version": "5", "shapes": shapes, "imagePath": "..\\old.jpg"} | sizes)
    text(folder / "labels.txt", "__ignore__\ncat\ndog")
    dataset = read_dataset(folder)
    assert contents(only(dataset)) == {"a": [CAT, DOG, ("ball", (15, 15, 25, 25))], "b": []}
    assert "'point'" in found(dataset, "shape-skipped")[0].message
    text(folder / "b.json", '{"version": "5", "sha')
    with pytest.raises(InputError, match=r"b\.json: not valid JSON"):
        read_dataset(folder)


def test_cvat(folder):
    text(
        folder / "annotations.xml",
        """<annotations><meta><task><labels>
        <label><name>dog</name></label><label><name>cat</name></label></labels></task></meta>
        <image name="x/a.jpg" subset="Train" width="100" height="80"><tag label="day"/>
          <box label="cat" xtl="10" ytl="20" xbr="50" ybr="60"/>
          <box label="dog" xtl="49" ytl="-1" xbr="81" ybr="49" rotation="90"/>
          <polyline label="cat" points="1,1;5,5"/></image>
        <image name="b.jpg" subset="Validation" width="100" height="80">
          <polygon label="dog" points="40,8;90,10;50,40"/>
          <ellipse label="cat" cx="30" cy="40" rx="20" ry="10" rotation="90"/>
          <mask label="cat" rle="1, 2" left="10" top="20" width="40" height="40"/></image>
        </annotations>""",
    )
    dataset = read_dataset(folder)
    assert dataset.classes == ("dog", "cat") and len(found(dataset, "shape-skipped")) == 1
    assert contents(dataset.split("train")) == {"a": [CAT, DOG]}
    assert contents(dataset.split("val")) == {"b": [DOG, ("cat", (20, 20, 40, 60)), CAT]}


def test_cvats_tracks(tmp_path):
    picture(tmp_path / "images/frame_000003.PNG", format="PNG")
    box = '<box frame="{}" outside="{}" xtl="10" ytl="20" xbr="50" ybr="60"/>'
    track = f'<track label="cat">{box.format(3, 0)}{box.format(4, 1)}</track>'
    text(tmp_path / "annotations.xml", f"<annotations>{track}</annotations>")
    assert contents(only(read_dataset(tmp_path))) == {"frame_000003": [CAT]}


SIZES = {"original_width": 100, "original_height": 80}
KITTEN = {"x": 10, "y": 25, "width": 40, "height": 50, "rectanglelabels": ["cat"]}
TURNED = {"x": 90, "y": 10, "width": 32, "height": 62.5, "rotation": 90}


def test_label_studio(folder):
    def answer(*values, **more):
        return {"result": [{"id": id_, "value": value} | SIZES for id_, value in values]} | more

    outline = {"points": [[40, 10], [90, 20], [50, 50]], "polygonlabels": ["dog"]}
    first = answer(("1", KITTEN), ("2", TURNED), ("2", {"labels": ["dog"]}), ground_truth=True)
    tasks = {
        "/data/upload/3/0a1b2c3d-a.jpg": [first, answer(("9", KITTEN))],
        "/data/local-files/?d=my%20photos/b.jpg": [answer(("1", outline)), answer(was_cancelled=1)],
        "s3://bucket/c.jpg": [],
    }
    guess = {"predictions": [answer(("7", KITTEN))]}
    listed = [{"data": {"img": url}, "annotations": own} | guess for url, own in tasks.items()]
    dataset = read_dataset(save(folder / "project-3-at-2025.json", listed))
    assert contents(only(dataset)) == BOTH and found(dataset, "not-labelled")


def test_label_studios_short_form(folder):
    regions = [KITTEN | SIZES, TURNED | SIZES | {"rectanglelabels": ["dog"]}]
    tasks = [{"image": "a.jpg", "label": regions}, {"image": "b.jpg", "annotation_id": 4}]
    save(folder / "export.json", tasks)
    assert contents(only(read_dataset(folder))) == {"a": [CAT, DOG], "b": []}


def test_real_files_agree_with_the_same_boxes_in_voc(real_data):
    voc = contents(only(read_dataset(real_data / "raccoon")))
    tables = read_dataset(real_data / "raccoon/data").splits
    assert {name: len(split) for name, split in tables.items()} == {"train": 160, "test": 40}
    assert contents(tables["train"]) | contents(tables["test"]) == voc
    home = real_data / "voc2012_100"
    cvat, voc = (
        contents(only(read_dataset(home / "gts" / name, home / "images")))
        for name in ("cvat_format", "pascalvoc_format")
    )
    assert {k: sorted(v) for k, v in cvat.items()} == {k: sorted(v) for k, v in voc.items()}
