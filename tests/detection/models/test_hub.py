"""transformers' detectors in our loop. D-FINE and RT-DETRv2 are small and have random weights."""

import json
import shutil
import socket
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from detaug.augment.errors import InputError
from detaug.augment.steps import MEAN_COLOUR
from detaug.detection import Predictor, load_config, read_dataset
from detaug.detection.data.index import IGNORED
from detaug.detection.inference.checkpoints import Checkpoint
from detaug.detection.models.from_hub import from_hub
from detaug.detection.training.identity import config_identity
from detaug.detection.training.starting import open_data, starting_model

hub = pytest.importorskip("transformers")

NAMES = ["dog", "Triangle", "cat", "circle"]
KINDS = ["detr", "d_fine", "rt_detr_v2"]


def small(kind):
    sizes = {"d_model": 32, "decoder_layers": 2, "encoder_layers": 1, "num_queries": 20}
    sizes |= {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "id2label": dict(enumerate(NAMES))}
    body = {"embedding_size": 8, "hidden_sizes": [8, 16, 16, 16], "depths": [1] * 4}
    if kind == "detr":
        body = hub.ResNetConfig(**body, out_indices=[4])
        return hub.DetrConfig(backbone_config=body, **sizes), hub.DetrImageProcessor(
            do_resize=False
        )
    sizes |= {"encoder_in_channels": [16] * 3, "decoder_in_channels": [32] * 3, "num_denoising": 4}
    sizes |= {"encoder_hidden_dim": 32, "anchor_image_size": [96, 96]}
    body = hub.RTDetrResNetConfig(**body, out_indices=[2, 3, 4])
    config = hub.AutoConfig.for_model(kind, backbone_config=body, **sizes)
    return config, hub.RTDetrImageProcessor(size={"height": 96, "width": 96})


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A folder of each kind, as `save_pretrained` writes it."""
    root = tmp_path_factory.mktemp("hub")
    for kind in KINDS:
        torch.manual_seed(0)
        config, processor = small(kind)
        model = hub.AutoModelForObjectDetection.from_config(config)
        for name, weight in model.named_parameters():  # far from a start at which all queries tie
            if weight.ndim > 1:
                torch.nn.init.kaiming_normal_(weight, nonlinearity="linear")
            elif "class_embed" in name:
                torch.nn.init.normal_(weight)
        model.save_pretrained(root / kind)
        processor.save_pretrained(root / kind)
    return root


def the_librarys(folder, image, **options):
    processor = hub.AutoImageProcessor.from_pretrained(folder, **options)
    model = hub.AutoModelForObjectDetection.from_pretrained(folder).eval()
    with torch.no_grad():
        outputs = model(**processor(images=image, return_tensors="pt"))
    (found,) = processor.post_process_object_detection(outputs, 0.05, [image.shape[:2]])
    best = found["scores"].argsort(descending=True)
    boxes = found["boxes"][best].clamp(min=0).minimum(torch.tensor(image.shape[1::-1] * 2))
    return boxes, found["scores"][best], found["labels"][best]


@torch.no_grad()
def ours(name, image, side):
    canvas = torch.full((1, side, side, 3), 99, dtype=torch.uint8)
    canvas[0, : image.shape[0], : image.shape[1]] = torch.tensor(image)
    size = torch.tensor([image.shape[1::-1]]).float()
    return tuple(from_hub(name, side).model.eval().detect(canvas, size, 0.05, 300)[0])


@pytest.mark.parametrize("kind", KINDS)
def test_the_detections_equal_the_librarys(saved, kind):
    # Rows of one colour are stretched to the same pixels by any filter.
    image = np.random.default_rng(0).integers(256, size=(1, 96, 3), dtype=np.uint8).repeat(70, 0)
    expected = the_librarys(saved / kind, image)
    assert len(expected[0]) >= 5
    assert_close(ours(str(saved / kind), image, 96), expected, atol=2e-3, rtol=1e-3)


def test_published_weights_give_the_librarys_detections(real_data):
    image = read_dataset(real_data / "voc07_small").split("val").image(0)
    try:
        found = ours("facebook/detr-resnet-50", image, 320)
    except InputError as error:
        if "could not fetch" not in str(error):
            raise
        pytest.skip(str(error))
    assert found[1][0] > 0.9
    expected = the_librarys("facebook/detr-resnet-50", image, do_resize=False)
    assert_close(found, expected, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_classes_of_the_same_name_keep_their_outputs(saved, tiny, kind):
    config = load_config("demo", tiny, start_from=f"hf:{saved / kind}")
    data = open_data(config)
    assert data.train.classes == ("circle", "square", "triangle")
    before = hub.AutoModelForObjectDetection.from_pretrained(saved / kind).state_dict()
    after, heads = starting_model(config, data)[1].network.state_dict(), 0
    for name, weight in after.items():
        if weight.shape == before[name].shape:
            assert_close(weight, before[name])
            continue
        heads += 1
        assert_close(weight[[0, 2]], before[name][[3, 1]])
        assert_close(weight[3:], before[name][4:])  # "no object", where there is one
    assert heads >= 2


@pytest.mark.parametrize("kind", KINDS)
def test_it_trains_and_then_works_with_no_network_and_no_source(
    detaug, saved, tiny, tmp_path, monkeypatch, kind
):
    source, run = shutil.copytree(saved / kind, tmp_path / "source"), tmp_path / "run"
    words = [*tiny, "data.image_size=96", "train.max_steps=2", "train.precision=bf16"]
    result = detaug("train", "demo", *words, "--from", f"hf:{source}", "--out", run, "--json")
    assert result.code == 0 and "carry over by name: 2 of 3" in result.err, result.err
    assert json.loads(result.out)["skipped_steps"] == 0
    assert str(source) not in Checkpoint.load(run).architecture.model_dump_json()
    shutil.rmtree(source)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it used the network"))
    assert len(Predictor.load(run)(np.zeros((50, 80, 3), np.uint8), 0).scores)
    assert detaug("eval", run).code == 0


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_it_exports(detaug, saved, tiny, tmp_path, kind):
    pytest.importorskip("onnxruntime")
    words = [*tiny, "data.image_size=96", "train.max_steps=2", "train.precision=bf16"]
    words += ["--from", f"hf:{saved / kind}"]
    assert detaug("train", "demo", *words, "--out", tmp_path).code == 0
    result = detaug("export", tmp_path, "--out", tmp_path / "model.onnx")
    assert result.code == 0, result.err


def test_the_rates_suit_the_model_unless_the_user_sets_them(saved, trained, tmp_path):
    def rates(recipe, *words, start=f"hf:{saved / 'detr'}"):
        train = load_config(recipe, words, start_from=start).train
        return train.optimizer, train.lr, train.clip_norm

    assert rates("quick") == rates("coco-retinanet") == ("adamw", 5e-5, 0.1)
    assert rates("quick", "train.lr=0.3") == ("adamw", 0.3, 0.1)
    assert rates("quick", "train.batch_size=32")[1] == pytest.approx(1e-4)
    assert rates("finetune") == ("adamw", 1e-4, 0.1)
    assert rates("quick", start=trained) == ("adamw", 0.002, 10)
    architecture = from_hub(str(saved / "detr"), 96).architecture
    replace(Checkpoint.load(trained), architecture=architecture).save(tmp_path / "last.pt")
    assert rates("quick", start=tmp_path) == rates("quick")
    (tmp_path / "mine.yaml").write_text("start_from: hf:a/b\ntrain: {lr: 0.2}")
    assert rates(tmp_path / "mine.yaml", start=None) == ("adamw", 0.2, 0.1)


def test_a_runs_identity_is_the_models_content(saved, tmp_path):
    def identity(folder):
        return config_identity(load_config("quick", start_from=f"hf:{folder}"))

    copy = shutil.copytree(saved / "detr", tmp_path / "copy")
    assert identity(copy) == identity(saved / "detr")
    shutil.copy(saved / "d_fine" / "model.safetensors", copy)
    assert identity(copy) != identity(saved / "detr")


def test_a_search_goes_on_from_a_fine_tuned_start(detaug, saved, tiny, tmp_path):
    words = [*tiny, "train.max_steps=8", "--budget", 5, "--from", f"hf:{saved / 'detr'}"]
    result = detaug("search", "demo", *words, "--out", tmp_path, "--json")
    assert result.code == 0, result.err
    assert json.loads(result.out)["policy"]["provenance"]["model"] == "from hf:detr"


def test_padding_is_masked_and_boxes_are_shares_of_the_rest(saved, random_batch):
    model, seen = from_hub(str(saved / "detr"), 96).model, []
    model.network.register_forward_pre_hook(lambda *given: seen.append(given[2]), with_kwargs=True)
    batch = random_batch(1)._replace(boxes=torch.tensor([[[0.0, 0, 50, 40]]]))
    batch.images[0, 80:] = batch.images[0, :, 100:] = torch.tensor(MEAN_COLOUR)
    model(batch)
    assert seen[0]["pixel_mask"].sum() == seen[0]["pixel_mask"][0, :80, :100].sum() == 8000
    assert seen[0]["labels"][0]["boxes"].tolist() == [[0.25, 0.25, 0.5, 0.5]]


def test_an_ignored_region_is_hidden_but_not_an_object_in_it(saved, random_batch):
    model, seen = from_hub(str(saved / "detr"), 96).model, []
    model.network.register_forward_pre_hook(lambda *given: seen.append(given[2]), with_kwargs=True)
    boxes = torch.tensor([[[0.0, 0, 80, 64], [16, 16, 48, 32]]])
    batch = random_batch(2)._replace(boxes=boxes, labels=torch.tensor([[IGNORED, 1]]))
    model(batch)
    expected = batch.images.clone()
    expected[0, :64, :80] = torch.tensor(MEAN_COLOUR)
    expected[0, 16:32, 16:48] = batch.images[0, 16:32, 16:48]
    inputs = model.processor(images=expected[0].numpy(), return_tensors="pt")
    assert_close(seen[0]["pixel_values"], inputs["pixel_values"])
    assert_close(seen[0]["labels"][0]["boxes"], torch.tensor([[0.2, 0.1875, 0.2, 0.125]]))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"model_type": "resnet"}, "not an object detector"),
        ({"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}, "does not run"),
        ({"decoder_layers": 3}, "its weights lack"),
    ],
)
def test_an_unusable_model_is_refused(saved, tmp_path, change, said):
    path = shutil.copytree(saved / "detr", tmp_path / "model") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    (path.parent / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match=said):
        from_hub(str(path.parent), 96)
    assert not (tmp_path / "ran").exists()
