import json

from detaug.augment import policy_document

CONFIG = "train_config { data_augmentation_options { random_adjust_hue { max_delta: 0.1 } } }"


def test_list_names_every_preset(detaug):
    names = {
        preset["name"] for preset in json.loads(detaug("policy", "list", "--json").out)["presets"]
    }
    assert names == {
        *("none", "baseline", "crop-patch", "v0", "v1", "v2", "v3", "some-of", "random-erasing"),
        *("randaugment", "trivial", "large-scale-jitter", "mosaic", "mixup", "overhead", "paste"),
        *("ultralytics", "copy-paste"),
    }
    assert "large-scale-jitter" in detaug("policy", "list").out


def test_ops_gives_parameters_and_magnitudes(detaug):
    ops = {op["name"]: op for op in json.loads(detaug("policy", "ops", "--json").out)["ops"]}
    assert sum(bool(op["alias"]) for op in ops.values()) == 25
    assert ops["rotate"]["magnitude"] == {"sets": "degrees", "range": [0, 30], "signed": True}
    assert ops["random_adjust_hue"]["parameters"] == {"max_delta": 0.02}
    text = detaug("policy", "ops").out
    assert "random_adjust_saturation" in text and "overlap_thresh=0.3" in text


def test_show_speaks_in_degrees_and_pixels(detaug):
    text = detaug("policy", "show", "v0").out
    assert "±30°" in text and "±100 px" in text and "20% of boxes" in text
    assert json.loads(detaug("policy", "show", "v0", "--json").out) == policy_document("v0")


def test_shown_yaml_is_the_same_policy(detaug, tmp_path):
    (tmp_path / "copy.yaml").write_text(detaug("policy", "show", "trivial", "--yaml").out)
    assert policy_document(tmp_path / "copy.yaml") == policy_document("trivial")


def test_an_unknown_policy_is_a_usage_error(detaug):
    result = detaug("policy", "show", "basline")
    assert (result.code, result.out) == (2, "") and "Did you mean 'baseline'" in result.err


def test_import_writes_a_policy_and_replaces_no_file(detaug, tmp_path):
    config, out = tmp_path / "pipeline.config", tmp_path / "hue.yaml"
    config.write_text(CONFIG)
    assert detaug("policy", "import", config, "--out", out).code == 0
    assert policy_document(out)["steps"][0]["max_delta"] == 0.1
    assert "random_adjust_hue" in detaug("policy", "import", config).out
    assert detaug("policy", "import", config, "--out", config).code == 2
    assert config.read_text() == CONFIG


def test_accents_and_other_scripts_are_kept_as_typed(detaug, tmp_path):
    (tmp_path / "policy.yaml").write_text("description: Légère rotation, 裂纹", "utf-8")
    assert (
        "Légère rotation, 裂纹" in detaug("policy", "show", tmp_path / "policy.yaml", "--yaml").out
    )
