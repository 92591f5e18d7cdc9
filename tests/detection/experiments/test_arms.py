from detaug.detection.config import load_config
from detaug.detection.experiments.arms import plan_arms


def test_an_arm_has_the_settings_that_train_would_use():
    arms = plan_arms("demo", ["train.lr=0.5"], vary=["train.batch_size=4,8"])
    assert [arm.name for arm in arms] == [f"baseline, train.batch_size={n}" for n in (4, 8)]
    assert arms[1].config == load_config("demo", ["train.lr=0.5", "train.batch_size=8"])


def test_a_varied_value_can_be_a_list():
    arms = plan_arms("demo", vary=["train.milestones=[0.5, 0.75], [0.9]"])
    assert [arm.config.train.milestones for arm in arms] == [(0.5, 0.75), (0.9,)]


def test_policies_with_one_name_are_told_apart_by_their_files(tmp_path):
    files = [tmp_path / "a" / "policy.yaml", tmp_path / "b" / "policy.yaml"]
    for flip, file in enumerate(files):
        file.parent.mkdir()
        file.write_text(f"flip: {flip}")
    arms = plan_arms("demo", augments=list(map(str, files)), vary=["augment=none"])
    assert [arm.name for arm in arms] == [*map(str, files), "none"]
