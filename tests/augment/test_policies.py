"""Policy files and documents."""

import json

import pytest

from detaug.augment import load, policy_document, policy_yaml, preset_names
from detaug.augment.errors import InputError
from detaug.augment.registry import find_op


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "mine.yaml").write_text(text, encoding="utf-8")
        return policy_document(tmp_path / "mine.yaml")

    return read


@pytest.mark.parametrize("name", preset_names())
def test_a_preset_survives_json_and_yaml(name, read):
    document = policy_document(name)
    assert (document["name"], document["format"]) == (name, 1)
    assert policy_document(json.loads(json.dumps(document))) == document
    assert read(policy_yaml(document)) == document


def test_every_op_survives_yaml(steps, read):
    document = policy_document({"steps": list(steps.values()), "provenance": {"trials": [1, 2]}})
    assert read(policy_yaml(document)) == document


def test_the_learned_tables_have_their_published_shape():
    tables = {name: policy_document(name)["sub_policies"] for name in ("v0", "v1", "v2", "v3")}
    assert [len(table) for table in tables.values()] == [5, 20, 15, 15]
    assert tables["v1"][:5] == tables["v0"]
    first = [(find_op(s["op"]).alias, s["probability"], s["magnitude"]) for s in tables["v0"][0]]
    assert first == [("TranslateX_BBox", 0.6, 4), ("Equalize", 0.8, 10)]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Color", [0.1, 0.46, 0.82, 1.18, 1.54, 1.9]),
        ("Posterize", [0, 0, 1, 2, 3, 4]),
        ("Solarize", [0, 51, 102, 153, 204, 256]),
        ("SolarizeAdd", [0, 22, 44, 66, 88, 110]),
        ("Cutout", [0, 20, 40, 60, 80, 100]),
        ("Cutout_Only_BBoxes", [0, 10, 20, 30, 40, 50]),
        ("BBox_Cutout", [0, 0.15, 0.3, 0.45, 0.6, 0.75]),
        ("TranslateY_BBox", [0, 50, 100, 150, 200, 250]),
        ("TranslateY_Only_BBoxes", [0, 24, 48, 72, 96, 120]),
    ],
)
def test_magnitudes_give_the_published_amounts(name, values):
    assert [find_op(name).at(magnitude) for magnitude in range(0, 11, 2)] == values


def test_short_forms_mean_the_same_as_long_ones(read):
    short = read("\ufeffsteps:\r\n- Equalize\r\n- {op: color, factor: 1e-1}\r\nscale: 1\r\n")
    steps = [{"op": "equalize", "probability": 1}, {"op": "color", "factor": 0.1}]
    assert short == policy_document({"name": "mine", "steps": steps, "scale": [1, 1]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected a policy"),
        ("- op: rotate", "expected a policy"),
        ("format: 2\nnovelty: 1", "needs a newer detaug"),
        ("step: []", "unknown setting 'step'. Did you mean 'steps'"),
        ("sub_policies: [[], [{op: rotat}]]", "sub-policy 2, step 1: unknown op 'rotat'.*'rotate'"),
        ("sub_policies: [{op: equalize}]", "valid list"),
        ("steps: [{rotate: 3}]", "names no op"),
        ("steps: [rotate]", "give a magnitude from 0 to 10, or degrees"),
        ("steps: [{op: rotate, degree: 3}]", "Did you mean 'degrees'"),
        ("steps: [{op: equalize, probabilty: 1}]", "Did you mean 'probability'"),
        ("steps: [{op: rotate, degrees: 3, magnitude: 1}]", "not both"),
        ("steps: [{op: rotate, degrees: .nan}]", "finite"),
        ("steps: [{op: rotate, magnitude: 50}]", "magnitude is 50"),
        ("steps: [{op: equalize, probability: 80}]", "probability is 80, but it should be less"),
        ("steps: [{op: equalize, magnitude: 3}]", "takes no magnitude"),
        ("steps: [{op: random_crop_image, min_area: 0.8, max_area: 0.5}]", "above max_area"),
        ("steps: [{op: random_pad_image, min_image_height: 9}]", "together"),
        ("steps: [{op: affine_choice, matrices: [[[1, 1, 0], [1, 1, 0]]]}]", "every direction"),
        ("steps: [{op: affine_choice}]", "matrices is required"),
        ("steps: [{op: some_of, count: 3, steps: [equalize]}]", "of only 1 steps"),
        ("steps: [{op: one_of, steps: []}]", "at least 1"),
        ("scale: [2, 1]", "lower end must come first"),
        ("box_rule: oval", "'corners', 'ellipse' or 'outline'"),
        ("steps: [" + "equalize," * 2001 + "]", "limit of 2,000 steps"),
        ("steps: [{op: os.system}]", "unknown op"),
        ("steps: !!python/object/apply:os.getcwd []", "not valid YAML"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_gets_one_line_with_its_name_and_cause(read, text, message):
    with pytest.raises(InputError, match=rf"^[^\n]*mine.yaml[^\n]*{message}[^\n]*$"):
        read(text)


def test_flip_true_means_half_of_the_time(read):
    assert [read(f"flip: {word}")["flip"] for word in ("true", "no", "1")] == [0.5, 0, 1]


def test_an_unknown_name_gets_the_nearest_preset():
    with pytest.raises(InputError, match="Did you mean 'crop-patch'"):
        load("crop_patch")
    with pytest.raises(InputError, match="does not exist"):
        load("absent.yaml")
