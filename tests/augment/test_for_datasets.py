"""A policy in other people's training loops. An object's colour says what its label must be."""

import copy

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import tv_tensors

from detaug.augment import AugmentedDataset, Pool, Sample, load
from detaug.augment.errors import InputError
from detaug.augment.for_datasets import ForTransformers
from detaug.augment.for_torchvision import TorchvisionTransform

PASTE = {"steps": [{"op": "paste", "count": 3, "rare_classes": 0.5}], "off_for_last": 0.5}


def painted(label):
    image = np.zeros((64, 96, 3), np.uint8)
    image[20:36, 10:30] = 40 * (label + 1)
    return Sample(image, np.array([[10, 20, 30, 36]], np.float32), np.array([label]))


SAMPLES = [painted(label) for label in range(6)]
POOL = Pool(SAMPLES.__getitem__, [sample.labels for sample in SAMPLES])


def shown(image, boxes):
    """The label that the middle of each box is painted with."""
    middles = np.asarray(boxes).reshape(-1, 2, 2).mean(1).astype(int)
    return [round(int(image[y, x, 0]) / 40) - 1 for x, y in middles]


def epochs_of(dataset, **options):
    loader = DataLoader(dataset, None, timeout=120 * bool(options), **options)
    return [[(image.numpy(), target) for image, target in loader] for _ in range(4)]


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_epochs_and_progress_need_no_call_and_do_not_depend_on_workers(context):
    def wrapped():
        return AugmentedDataset(SAMPLES, load(PASTE, 96), epochs=4)

    alone = epochs_of(wrapped())
    workers = {"multiprocessing_context": context, "persistent_workers": context == "spawn"}
    torch.testing.assert_close(epochs_of(wrapped(), num_workers=2, **workers), alone)
    counts = [sum(len(target["labels"]) for _, target in epoch) for epoch in alone]
    assert min(counts[:2]) > 12 and max(counts[2:]) <= 6
    assert not np.array_equal(alone[0][0][0], alone[1][0][0])
    for image, target in alone[0]:
        assert shown(image, target["boxes"]) == target["labels"].tolist()
    (resumed := copy.deepcopy(wrapped())).set_epoch(1)
    assert np.array_equal(resumed[4][0], alone[1][4][0])


def test_a_rank_that_reads_half_of_each_epoch_still_reaches_the_end(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    dataset, rng = AugmentedDataset(SAMPLES, load(PASTE), epochs=4), np.random.default_rng(0)
    counts = [sum(len(dataset[i][1]["labels"]) for i in rng.permutation(6)[:3]) for _ in range(4)]
    assert min(counts[:2]) > 6 and counts[2:] == [3, 3]


@pytest.mark.parametrize(
    "item",
    [
        lambda s: (s.image, s.boxes.tolist(), s.labels.tolist()),
        lambda s: (Image.fromarray(s.image), {"boxes": s.boxes, "labels": s.labels, "id": 4}),
        lambda s: [torch.tensor(s.image).permute(2, 0, 1), *map(torch.tensor, (s.boxes, s.labels))],
    ],
)
def test_the_usual_kinds_of_item_give_one_result(item):
    ours, expected = (
        AugmentedDataset(items, load("mosaic", 64), epochs=9)[2]
        for items in (list(map(item, SAMPLES)), SAMPLES)
    )
    torch.testing.assert_close(ours, expected)


def test_what_cannot_work_is_refused_at_construction():
    wide = tv_tensors.BoundingBoxes([[1, 1, 9, 9]], format="XYWH", canvas_size=(64, 96))
    for said, build in {
        "pass epochs=": lambda: AugmentedDataset(SAMPLES, load("paste")),
        "Pass read=": lambda: AugmentedDataset([{"image": 1}], load("v0")),
        "XYWH": lambda: AugmentedDataset([(0, {"boxes": wide, "labels": [0]})], load("v0")),
        "has mosaic, which needs other": lambda: TorchvisionTransform(load("mosaic")),
        "others=Pool": lambda: TorchvisionTransform(load(PASTE), others=lambda _: SAMPLES[0]),
    }.items():
        with pytest.raises(InputError, match=said):
            build()


def test_the_torchvision_adapter_labels_what_it_pastes():
    progress = [0.0]
    ours = TorchvisionTransform(load(PASTE), others=POOL, progress=lambda: progress[0])
    boxes = tv_tensors.BoundingBoxes(SAMPLES[5].boxes, format="XYXY", canvas_size=(64, 96))
    target = {"boxes": boxes, "labels": torch.tensor([5]), "area": torch.tensor([7.0])}
    tensor = torch.tensor(SAMPLES[5].image).permute(2, 0, 1)
    image, result = ours(tensor, target | {"iscrowd": torch.tensor([1])})
    assert shown(image.permute(1, 2, 0), result["boxes"]) == result["labels"].tolist()
    assert result["iscrowd"].tolist() == [1, 0, 0, 0]
    assert result["area"][0] == 7 and result["area"][1:].min() > 100
    progress[0] = 0.9
    assert len(ours(tensor, target)[1]["boxes"]) == 1


@pytest.mark.parametrize("first_is_empty", [False, True])
def test_the_albumentations_adapter_labels_what_it_pastes(first_is_empty):
    library = pytest.importorskip("albumentations")
    from detaug.augment.for_albumentations import AlbumentationsTransform

    with pytest.raises(InputError, match="needs other samples"):
        AlbumentationsTransform(load(PASTE))
    fields = library.BboxParams("pascal_voc", ["labels"])
    compose = library.Compose([AlbumentationsTransform(load(PASTE), others=POOL)], fields, seed=0)
    empty = {"image": np.zeros((64, 96, 3), np.uint8), "bboxes": [], "labels": []}
    calls = [{"image": s.image, "bboxes": s.boxes, "labels": s.labels.tolist()} for s in SAMPLES]
    for call in [empty] * first_is_empty + calls[::-1] + [empty]:
        result = compose(**call)
        assert len(result["bboxes"]) > len(call["labels"])
        assert shown(result["image"], result["bboxes"]) == list(result["labels"])


def test_an_adapter_swaps_mirrored_labels_and_not_rows():
    pipeline = load({"flip": 1, "scale": 1}, 96, mirror_labels=[(0, 1)])
    boxes = tv_tensors.BoundingBoxes([[0, 0, 9, 9]] * 2, format="XYXY", canvas_size=(64, 96))
    target = {"boxes": boxes, "labels": torch.tensor([7, 1]), "iscrowd": torch.tensor([1, 0])}
    _, result = TorchvisionTransform(pipeline)(torch.zeros(3, 64, 96).byte(), target)
    assert (result["labels"].tolist(), result["iscrowd"].tolist()) == ([7, 0], [1, 0])


def test_a_hugging_face_trainer_gets_the_whole_policy(tmp_path):
    hub, _ = map(pytest.importorskip, ("transformers", "accelerate"))
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = hub.YolosForObjectDetection(hub.YolosConfig(**sizes, intermediate_size=8, num_labels=6))
    inputs, seen = ForTransformers(hub.YolosImageProcessor(do_resize=False)), []
    model.register_forward_pre_hook(lambda *given: seen.append(given[2]), with_kwargs=True)
    policy = PASTE | {"scale": 1, "flip": 0}
    dataset = AugmentedDataset(SAMPLES, load(policy, 96), epochs=2, finish=inputs)
    options = {"per_device_train_batch_size": 6, "save_strategy": "no", "report_to": "none"}
    settings = hub.TrainingArguments(tmp_path, num_train_epochs=2, use_cpu=True, **options)
    hub.Trainer(model, settings, inputs.collate, dataset).train()
    early, late = ([len(own["boxes"]) for own in batch["labels"]] for batch in seen)
    assert sum(early) > 12 and late == [1] * 6
    first = seen[0]["labels"][0]["boxes"][0]
    torch.testing.assert_close(96 * first, torch.tensor([20.0, 28, 20, 16]))
