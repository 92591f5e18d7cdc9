import pytest
import torch
from torch.testing import assert_close

from detaug.detection.data.loader import Batch
from detaug.detection.devices import choose_compute
from detaug.detection.training import run
from detaug.detection.training.ranks import Ranks
from detaug.detection.training.replay import Replay
from detaug.detection.training.starting import open_data, starting_model
from detaug.detection.training.state import TrainState

pytestmark = pytest.mark.gpu
STEPS = 14


def started(config, **changes):
    usual = {"train.device": "cuda", "train.max_steps": STEPS, "train.cuda_graphs": True}
    config = config.updated(usual | changes)
    data, compute = open_data(config), choose_compute("cuda", config.train.precision)
    state = TrainState(starting_model(config, data)[1], config, STEPS, compute, Ranks())
    batches = list(run.batch_loader(config, data, compute, Ranks()).batches(0, 0, compute.device))
    # Two shapes take turns, and so share the graphs' memory.
    batches[::2] = [
        [part._replace(images=part.images.repeat(1, 1, 2, 1))] for [part] in batches[::2]
    ]
    return state, batches


def weights(state):
    return torch.cat([values.detach().flatten() for values in state.parameters])


@pytest.mark.parametrize(
    ("arch", "optimizer"),
    [("yolo", "adamw"), *((arch, "sgd") for arch in ("yolo", "retinanet", "ssd", "faster_rcnn"))],
)
def test_replayed_steps_learn_what_plain_ones_do(config, arch, optimizer):
    moves, losses = [], []
    for graphs in (False, True):
        changes = {"model.arch": arch, "train.optimizer": optimizer, "train.cuda_graphs": graphs}
        state, batches = started(config, **changes, **{"train.lr": 3e-4})
        for parts in batches[:4]:
            state.learn(parts)
        before = weights(state)
        losses.append(torch.stack([state.learn(parts).values for parts in batches[4:]]).sum(1))
        moves.append(weights(state) - before)
    assert len(state.replay.recordings) == 2
    assert_close(*losses, rtol=0.05, atol=0)
    # A rate that stayed as it was recorded would move the weights twice as far.
    assert (moves[0] - moves[1]).norm() < 0.3 * moves[0].norm()


def test_a_replayed_step_skips_a_batch_that_is_not_finite(config):
    state, batches = started(config, **{"model.arch": "yolo"})
    for parts in batches[:8]:
        state.learn(parts)
    before, mean = weights(state), state.model.backbone.mean
    mean.fill_(torch.nan)
    assert state.learn(batches[8]).values[-1] == 1
    assert torch.equal(weights(state), before)
    assert torch.cat(state.statistics).isfinite().all()


def test_a_replayed_run_goes_on_on_a_cpu(config):
    state, batches = started(config)
    for parts in batches[:8]:
        state.learn(parts)
    data, cpu = open_data(config), choose_compute("cpu", "fp32")
    other = TrainState(starting_model(config, data)[1], config, STEPS, cpu, Ranks())
    other.restore(8, state.model.state_dict(), state.state_dict())
    part = Batch._make(v if v is None else v.cpu() for v in batches[8][0])
    assert_close(
        other.learn([part]).values, state.learn(batches[8]).values.cpu(), rtol=0.05, atol=0
    )


def test_a_step_that_waits_for_the_device_is_not_recorded():
    replay = Replay(torch.device("cuda", 0))
    for number in range(5):
        batch = Batch(*[torch.full((1,), number, device="cuda")] * 4)
        assert replay(lambda batch: batch.seeds * batch.seeds.item(), batch) == number**2
    assert not replay.recordings
