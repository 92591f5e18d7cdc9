from urllib.error import URLError

import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn
from torch.testing import assert_close

from detaug.augment.errors import InputError
from detaug.detection.models.bodies import create_body
from detaug.detection.models.build import build_detector, resolve
from detaug.detection.models.freezing import FoldedConv, freeze
from detaug.detection.settings import ModelSettings

STRIDES = [8, 16, 32]
WITH_BATCH_NORM = [
    "resnet10t",
    "densenet121",
    "inception_v3",
    "inception_resnet_v2",
    "xception",
    "mobilenetv3_small_050",
    "efficientnet_b0",
    "googlenet",
]
FAMILIES = [*WITH_BATCH_NORM, "vgg11", "convnext_atto", "alexnet", "zfnet", "mambaout_femto"]
FAMILIES += ["swin_tiny_patch4_window7_224", "test_vit"]


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """Fail every download as a missing network does; the list records the attempts."""
    attempts = []

    def download(source, *_, **__):
        attempts.append(source)
        raise URLError("no route")

    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", download)
    monkeypatch.setattr("torch.hub.load_state_dict_from_url", download)
    torch.manual_seed(0)
    return attempts


def shaken(network):
    """Move BatchNorm away from its start, at which it does nothing or lets nothing through."""
    for name, value in network.state_dict().items():
        if name.endswith("running_var") or (name.endswith("weight") and value.ndim == 1):
            value.uniform_(0.6, 1.2)
        elif name.endswith(("running_mean", "bias")):
            value.normal_(0, 0.1)
    return network.eval()


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_trains_on_the_smallest_canvas(random_batch, name):
    arch = ("retinanet", "faster_rcnn", "ssd", "yolo")[FAMILIES.index(name) % 4]
    head = {"channels": 16, "retinanet": {"convs": 0}, "faster_rcnn": {"hidden": 16}}
    settings = ModelSettings(arch=arch, backbone=name, pretrained=False, frozen_stages=1, **head)
    detector = build_detector(resolve(settings, np.empty((0, 2))), 3, load_backbone=True)
    body = shaken(detector.backbone.body).train()
    batch = random_batch(3)
    batch = batch._replace(images=batch.images[:, :64, :64], boxes=batch.boxes / 2)
    levels = detector.backbone(batch.images)
    assert [level.shape[2] for level in levels][: len(detector.backbone.strides)] == [
        64 // stride for stride in detector.backbone.strides
    ]

    loss = sum(detector(batch).values())
    loss.backward()
    # Several devices wait for each other's gradients, so no trained parameter may go without.
    trained = [weight for weight in detector.parameters() if weight.requires_grad]
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in trained)
    kernels = [w for name, w in body.named_parameters() if w.ndim > 1 and "weight" in name]
    assert not kernels[0].requires_grad
    assert next(weight for weight in kernels if weight.requires_grad).grad.any()
    assert sum(weight.requires_grad for weight in kernels) >= len(kernels) / 2

    torch.nn.utils.clip_grad_norm_(trained, 1)
    torch.optim.SGD(trained, 1e-4).step()
    with torch.no_grad():
        assert sum(detector(batch).values()) < loss


@pytest.mark.parametrize("name", WITH_BATCH_NORM)
def test_freezing_batch_norm_leaves_the_maps_unchanged(name):
    body = create_body(name, False, STRIDES)
    network, pixels = shaken(body.network), torch.randn(1, 3, 96, 128)
    names = {key for key in network.state_dict() if not key.endswith("num_batches_tracked")}
    with torch.no_grad():
        expected = network(pixels)
        freeze(network, None, [body.strides.index(s) for s in STRIDES], all_norms=True)
        for after, before in zip(network.train()(pixels), expected, strict=True):
            assert (after - before).norm() < 1e-4 * before.norm()
    assert any(isinstance(module, FoldedConv) for module in network.modules())
    assert not any(isinstance(module, nn.BatchNorm2d) for module in network.modules())
    assert set(network.state_dict()) == names


@pytest.mark.parametrize("outputs", [1, 2])
def test_a_convolution_whose_output_is_a_map_is_not_folded(outputs):
    class Tapped(nn.Sequential):
        def forward(self, x):
            return [x := self[0](x), self[1](x)][:outputs]

    network, pixels = shaken(Tapped(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4))), torch.randn(1, 3, 4, 4)
    expected = network(pixels)
    freeze(network, None, [0], all_norms=True)
    assert_close(network(pixels), expected)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("mixer_s32_224", "224 x 224 images only"),
        ("zfnet", "no published weights"),
        ("convmixer_768_32", "no feature map at stride 8, only at 7|cannot take feature maps"),
        ("resnet10t.nonsense", "Did you mean|Choose from"),
        ("resnet32ts_", "Did you mean 'resnet32ts'"),
        ("alexnt", "Did you mean 'alexnet'"),
        ("hf-hub:timm/resnet18.a1_in1k", "unknown backbone"),
        ("mobilenetv3_large_075", "no published weights"),
    ],
)
def test_an_unsuitable_backbone_is_refused_before_any_download(offline, name, reason):
    with pytest.raises(InputError, match=reason) as refusal:
        create_body(name, True, STRIDES)
    assert "\n" not in str(refusal.value)
    assert not offline


@pytest.mark.parametrize("name", ["test_resnet", "googlenet"])
def test_a_missing_network_names_the_way_round(name):
    with pytest.raises(InputError, match=r"could not fetch .*no route.*set model\.pretrained"):
        create_body(name, True, STRIDES)


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("test_resnet", "model.safetensors"),
        ("test_convnext", "model.pth"),
        ("mobilenetv3_small_050", "model.bin"),
    ],
)
@torch.no_grad()
def test_a_local_file_gives_the_classifiers_features(tmp_path, name, file):
    classifier = shaken(timm.create_model(name, num_classes=7))
    (save_file if "safe" in file else torch.save)(classifier.state_dict(), tmp_path / file)
    pixels = torch.randn(1, 3, 64, 64)
    ours = create_body(name, tmp_path / file, STRIDES).network.eval()
    assert_close(ours(pixels)[-1], classifier.forward_intermediates(pixels)[1][-1])


@pytest.mark.parametrize(
    ("name", "size"), [("test_vit", (160, 160)), ("swin_tiny_patch4_window7_224", (224, 224))]
)
@torch.no_grad()
def test_a_transformer_at_its_own_size_gives_the_classifiers_features(tmp_path, name, size):
    classifier, pixels = timm.create_model(name).eval(), torch.randn(1, 3, *size)
    torch.save(classifier.state_dict(), tmp_path / "weights.pth")
    ours = create_body(name, tmp_path / "weights.pth", STRIDES).network.eval()(pixels)
    if name == "test_vit":
        assert_close(ours[2].flatten(2).mT, classifier.forward_features(pixels)[:, 1:])
    else:
        assert_close(classifier.norm(ours[3].movedim(1, 3)), classifier.forward_features(pixels))


@torch.no_grad()
def test_patches_of_14_pixels_lie_on_the_detectors_grid():
    network = create_body("vit_small_patch14_dinov2", False, STRIDES).network.eval()
    plain, marked = torch.zeros(2, 1, 3, 96, 320)
    marked[..., 64:80, 288:304] = 5
    for stride, before, after in zip([4, *STRIDES], network(plain), network(marked), strict=True):
        row, column = divmod(int((after - before).norm(dim=1).argmax()), 320 // stride)
        assert 64 <= row * stride < 80 and 288 <= column * stride < 304


@pytest.mark.parametrize("source", ["file", "download"])
@torch.no_grad()
def test_googlenet_reads_pixels_as_torchvisions_trained_one_does(tmp_path, monkeypatch, source):
    classifier = shaken(torchvision.models.GoogLeNet(transform_input=True, init_weights=False))
    torch.save(classifier.state_dict(), tmp_path / "googlenet.pth")
    monkeypatch.setattr(
        "torch.hub.load_state_dict_from_url", lambda *_, **__: classifier.state_dict()
    )
    body = create_body("googlenet", source == "download" or tmp_path / "googlenet.pth", STRIDES)
    pixels, seen = torch.rand(1, 3, 64, 64), []
    classifier.inception5b.register_forward_hook(lambda _, x, y: seen.append(y))
    normalise = torchvision.transforms.functional.normalize
    classifier(normalise(pixels, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
    assert_close(body.network.eval()(normalise(pixels, body.mean, body.std))[-1], seen[0])


@pytest.mark.parametrize(
    ("saved", "reason"),
    [
        (lambda: timm.create_model("test_efficientnet").state_dict(), "lacks 'conv1.0.weight'"),
        (lambda: timm.create_model("test_resnet", layers=(1, 1, 2, 1)).state_dict(), "layer3.1"),
        (lambda: timm.create_model("test_resnet"), "not a file of weights"),
    ],
    ids=["another family", "a deeper relative", "pickled code"],
)
def test_the_wrong_file_is_refused(tmp_path, saved, reason):
    torch.save(saved(), tmp_path / "weights.pth")
    with pytest.raises(InputError, match=reason):
        create_body("test_resnet", tmp_path / "weights.pth", STRIDES)
