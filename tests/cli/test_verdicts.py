"""Seeds are added while a row is undecided, and folds score every image once."""

import json

import numpy as np
import pytest

from detaug.augment import load_plugins
from detaug.augment.errors import InputError
from detaug.detection import compare
from detaug.detection.data.synthetic import make_shapes
from detaug.detection.reports import comparison as words
from tests.detection.data.builders import text

# It finds each object with the chance that its policy's `flip` says.
TRAINER = """
import json
import numpy as np
from detaug.detection import trainer
from detaug.detection.evaluation.detections import Detections
from detaug.detection.trainers.interface import Cost

@trainer("chance")
class Chance:
    def __init__(self, model):
        self.luck = model

    def try_out(self, job):
        return Cost(0, 1.0)

    def train(self, job, folder, start):
        sides = {side: getattr(job.data, side).paths.tolist() for side in ("train", "val")}
        facts = {"seed": job.config.seed, "chance": job.config.augment["flip"]}
        (folder / "facts").write_text(json.dumps(facts | sides))
        return {"steps": 1}

    def detect(self, folder, split, read):
        facts = json.loads((folder / "facts").read_text())
        seed = facts["seed"] * (self.luck != "images")
        rng = np.random.default_rng([seed, round(1000 * facts["chance"])])
        found = Detections(split.owners, split.boxes, np.ones(len(split.boxes)), split.labels)
        return found[rng.random(len(found)) < facts["chance"]]
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return make_shapes(tmp_path_factory.mktemp("data"), train=12, val=30, size=64)


@pytest.fixture
def compared(own_registry, data, tmp_path):
    load_plugins([text(tmp_path / "chance.py", TRAINER)])

    def run(*chances, overrides=(), trainer="chance", **options):
        policies = [
            str(text(tmp_path / f"{n}.yaml", f"name: p{n}\nflip: {chance}"))
            for n, chance in enumerate(chances)
        ]
        given = [f"data.path={data}", *overrides]
        return compare("demo", given, augments=policies, out=tmp_path, trainer=trainer, **options)

    return run


def facts(folder):
    return json.loads((folder / "facts").read_text())


def test_only_undecided_rows_get_more_seeds(compared, tmp_path):
    result = compared(0.1, 1, 0.101)
    assert [len(row.runs) for row in result.rows] == [10, 3, 10]
    assert len(list(tmp_path.glob("*/facts"))) == 23
    reference, clear, close = result.to_json()["rows"]
    assert (clear["verdict"], close["verdict"]) == ("better", "no clear difference")
    assert clear["gain"] == pytest.approx(1 - np.mean(reference["seeds"][:3]))
    low, high = (f"{100 * abs(end):.1f}" for end in close["gain_interval"])
    assert f"Any gain is below {high}, and any loss below {low}." in words.verdicts(result)[1]
    assert [row[1] for row in words.summary_table(result).rows] == ["10", "3", "10"]
    assert compared(0.1, 1, 0.101).to_json() == result.to_json()
    fixed = compared(0.1, 1, 0.101, seeds=3).to_json()["rows"]
    assert [len(row["seeds"]) for row in fixed] == [3, 3, 3]
    assert fixed[1]["gain_interval"][0] > clear["gain_interval"][0]


def test_a_gain_that_every_seed_repeats_may_still_be_the_images_luck(compared):
    result = compared(0.5, 0.55, seeds=3, trainer="chance:images")
    row = result.to_json()["rows"][1]
    assert row["spread"] == pytest.approx(0) and abs(row["gain"]) > 0.02
    assert row["verdict"] == "no clear difference"
    assert row["settled_by"]["images"] > 30 and row["settled_by"]["seeds"] == 3


def test_images_of_one_source_count_as_one(compared):
    def groups(*overrides):
        run = compared(0.5, 0.6, seeds=2, overrides=overrides).rows[0].runs[0]
        return len(run.left_out["map"][""])

    assert (groups("data.group=none"), groups(r"data.group=(.*)\d\.jpg")) == (30, 4)


def test_one_gain_has_one_interval(compared):
    result = compared(0.5, 0.6, 0.7, seeds=3, overrides=["eval.metric=voc12"])
    overall, at_half = (result.gain(result.rows[1], *key) for key in ((), ("by_iou", "0.50")))
    assert at_half.interval == pytest.approx(overall.interval)


def test_folds_score_every_image_once_and_never_its_source(compared):
    result = compared(1, 0.5, seeds=2, folds=3, overrides=[r"data.group=(.*)\d\.jpg"])
    folds = [facts(folder) for folder in result.rows[1].runs[0].folders]
    scored = [path for fold in folds for path in fold["val"]]
    assert len(folds) == 3 and len(scored) == len(set(scored)) == len(result.val) == 42
    for fold in folds:
        assert {*fold["train"], *fold["val"]} == set(scored)
        assert {path[:-5] for path in fold["train"]}.isdisjoint(path[:-5] for path in fold["val"])
    assert result.rows[0].maps == pytest.approx([1, 1])
    assert result.rows[1].maps == pytest.approx([0.5, 0.5], abs=0.15)


@pytest.mark.parametrize(
    ("override", "message"),
    [("data.train_size=4", "uses all the images"), (r"data.group=(.*)_", "has 2")],
)
def test_folds_that_cannot_be_cut_are_refused(compared, override, message):
    with pytest.raises(InputError, match=message):
        compared(1, 0.5, folds=3, overrides=[override])
