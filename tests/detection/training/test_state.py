import copy

import pytest
import torch
from torch.testing import assert_close

from detaug.detection.data.training_data import TrainingData
from detaug.detection.devices import Compute, choose_compute
from detaug.detection.training.optimizer import learning_rate
from detaug.detection.training.ranks import Ranks
from detaug.detection.training.run import batch_loader
from detaug.detection.training.starting import starting_model
from detaug.detection.training.state import TrainState


def setup(config):
    data, compute = TrainingData.open(config.data), choose_compute("cpu", config.train.precision)
    steps = batch_loader(config, data, compute, Ranks())
    learner = TrainState(starting_model(config, data)[1], config, steps.total, compute, Ranks())
    return learner, list(steps.batches(0, 0, compute.device))


def poisoned(parts):
    return [part._replace(images=part.images * torch.nan) for part in parts]


@pytest.fixture(params=[True, False], ids=["in the kernel", "as on Apple's GPU"])
def either_guard(request, monkeypatch):
    monkeypatch.setattr(Compute, "optimiser_guards_itself", request.param)


@pytest.mark.parametrize("name", ["sgd", "adamw"])
def test_steps_equal_a_plain_loop_with_clipping_and_averaging(config, name, either_guard):
    changes = {"optimizer": name, "clip_norm": 0.5, "ema": 0.2, "lr": 1e-3, "weight_decay": 0.1}
    learner, batches = setup(config.updated({f"train.{k}": v for k, v in changes.items()}))
    plain = copy.deepcopy(learner.model)
    average = copy.deepcopy(plain.state_dict())
    trained = [parameter for parameter in plain.parameters() if parameter.requires_grad]
    groups = [
        {"params": [p for p in trained if p.ndim > 1], "weight_decay": 0.1},
        {"params": [p for p in trained if p.ndim == 1], "weight_decay": 0},
    ]
    optimizer = (
        torch.optim.SGD(groups, momentum=0.9) if name == "sgd" else torch.optim.AdamW(groups)
    )
    for parts, decay in zip(batches[:3], (1 / 10, 2 / 11, 0.2), strict=True):
        rate = learner.learn(parts).rate
        for group in optimizer.param_groups:
            group["lr"] = rate
        optimizer.zero_grad()
        sum(plain(parts[0]).values()).backward()
        assert torch.nn.utils.clip_grad_norm_(trained, 0.5) > 0.5
        optimizer.step()
        average = {k: decay * average[k] + (1 - decay) * v for k, v in plain.state_dict().items()}
    tolerance = {"rtol": 1e-3, "atol": 1e-7 if name == "sgd" else 1e-4}
    assert_close(learner.model.state_dict(), plain.state_dict(), **tolerance)
    for key, value in learner.scored.state_dict().items():
        if value.is_floating_point():
            assert_close(value, average[key], **tolerance)


def test_accumulation_equals_one_large_batch(config):
    config = config.updated({"model.norm": "frozen", "train.optimizer": "sgd"})
    weights = []
    for size in (None, 3):
        learner, batches = setup(config.updated({"train.micro_batch_size": size}))
        assert len(batches[0]) == (2 if size else 1)
        for parts in batches:
            learner.learn(parts)
        weights.append(learner.model.state_dict())
    assert_close(*weights)


@pytest.mark.parametrize("changes", [{"train.optimizer": "sgd"}, {}, {"train.precision": "fp16"}])
def test_a_non_finite_step_is_flagged_and_leaves_no_trace(config, changes, either_guard):
    learner, batches = setup(config.updated(changes))
    before = copy.deepcopy(learner.model.state_dict())
    assert learner.learn(poisoned(batches[0])).values[-1] == 1
    for key, value in learner.model.state_dict().items():
        assert value.equal(before[key]) or key.endswith("num_batches_tracked"), key
    assert learner.learn(batches[1]).values[-1] == 0
    assert all(value.isfinite().all() for value in learner.model.state_dict().values())


def test_fp16_overflow_lowers_the_scale_until_steps_apply(config):
    learner, batches = setup(config.updated({"train.precision": "fp16", "train.max_steps": 40}))
    learner.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**30, backoff_factor=2**-6)
    start = copy.deepcopy(learner.parameters)
    assert learner.learn(batches[0]).values[-1] == 0  # overflow is not divergence
    assert_close(learner.parameters, start, rtol=0, atol=0)
    for parts in batches[1:6]:
        learner.learn(parts)
    assert 1 < learner.state_dict()["scaler"]["scale"] < 2**20
    assert not learner.parameters[0].equal(start[0])


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("arch", ["retinanet", "faster_rcnn"])
def test_low_precision_losses_are_fp32_and_close_to_it(config, arch, precision):
    values = []
    for chosen in ("fp32", precision):
        learner, batches = setup(config.updated({"train.precision": chosen, "model.arch": arch}))
        values.append(learner.learn(batches[0]).values)
    assert not values[0].equal(values[1])
    assert_close(*values, rtol=0.05, atol=0.05)


def test_schedules(config):
    cosine = config.updated({"train.lr": 1.2, "train.warmup_steps": 100}).train
    rates = [learning_rate(cosine, step, 1100) for step in (0, 50, 100, 600, 1099)]
    assert rates == pytest.approx([0.1, 0.65, 1.2, 0.6, 0], abs=1e-5)
    stepped = cosine.model_copy(update={"schedule": "step", "milestones": (0.5, 0.9)})
    rates = [learning_rate(stepped, step, 1000) for step in (499, 500, 900)]
    assert rates == pytest.approx([1.2, 0.12, 0.012])


def test_compiling_is_honoured(config, monkeypatch):
    compiled = []
    real = torch.compile

    def backend(graph, _):
        compiled.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda model, **_: real(model, backend=backend))
    learner, batches = setup(config.updated({"train.compile": True}))
    expected = setup(config)[0].learn(batches[0]).values
    assert_close(learner.learn(batches[0]).values, expected)
    assert len(compiled) == 1
