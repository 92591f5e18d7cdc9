"""The device asked for and no other, and no more of the machine than is ours."""

import ctypes
import os
import shutil
from types import SimpleNamespace

import pytest
import torch

from detaug.augment.errors import InputError
from detaug.detection.config import load_config
from detaug.detection.devices import Compute, choose_compute
from detaug.detection.inference import Predictor
from detaug.detection.machine import usable_cores, usable_memory
from detaug.detection.training.ranks import Ranks
from detaug.detection.training.run import check_devices, worker_count
from tests.detection.data.builders import text

GPU = Compute(torch.device("cuda", 0), "bf16")


@pytest.fixture
def gpus(monkeypatch):
    """Pretend that there are GPUs of some compute capabilities. Selecting one fails the test."""

    def pretend(*capabilities, built=("sm_75", "sm_80", "sm_90")):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built)
        monkeypatch.setattr(torch.cuda, "set_device", lambda _: pytest.fail("a GPU was selected"))

    return pretend


@pytest.mark.parametrize(("native", "expected"), [(True, "bf16"), (False, "fp32")])
def test_a_cpu_uses_bf16_only_where_it_is_native(monkeypatch, native, expected):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    assert choose_compute("cpu").precision == expected


def test_each_gpu_has_its_own_precision_and_choosing_selects_none(gpus):
    gpus((8, 6), (7, 5))
    assert choose_compute() == GPU
    assert choose_compute("cuda:1") == Compute(torch.device("cuda", 1), "fp16")
    assert check_devices(load_config("demo"), Ranks(count=2, local_rank=1)).device.index == 1
    with pytest.raises(InputError, match="needs CUDA device 2, but the machine has 2"):
        choose_compute("cuda:2")


def test_a_predictor_goes_to_the_gpu_that_is_named(gpus, trained, monkeypatch):
    gpus((8, 0), (8, 0))
    moves = []
    monkeypatch.setattr(torch.nn.Module, "to", lambda model, *to, **_: moves.extend(to) or model)
    assert Predictor.load(trained, "cuda:1").compute.device == torch.device("cuda:1")
    assert moves == [torch.device("cuda:1")]


@pytest.mark.parametrize(("capability", "build"), [((6, 1), "an older"), ((12, 0), "a newer")])
def test_a_gpu_without_kernels_names_the_build_to_install(gpus, capability, build):
    gpus(capability)
    with pytest.raises(InputError, match=f"Install the build for {build} CUDA"):
        choose_compute()
    gpus(capability, built=["sm_50", "compute_50"])
    assert choose_compute().device.type == "cuda"


def test_only_the_command_line_changes_malloc(detaug, trained, monkeypatch):
    calls = []
    monkeypatch.setattr(
        ctypes, "CDLL", lambda _: SimpleNamespace(mallopt=lambda *a: calls.append(a))
    )
    Predictor.load(trained, "cpu")
    assert not calls
    detaug("policy", "list")
    assert calls


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 16),
        ({"cpu.max": "max 100000", "memory.max": "max"}, 16),
        ({"cpu.max": "400000 100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_loaders_are_counted_from_the_affinity_and_the_container(
    tmp_path, monkeypatch, files, cores
):
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    monkeypatch.setattr("detaug.detection.machine.CGROUP", tmp_path)
    for name, content in files.items():
        text(tmp_path / name, content)
    assert usable_cores() == cores
    assert worker_count(load_config("demo"), GPU, Ranks()) == min(12, cores - 1)
    text(tmp_path / "memory.max", str(2**31))
    assert usable_memory() < 2**31


def test_dockers_small_shared_memory_is_explained(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=64 * 2**20))
    config = load_config("demo", ["data.image_size=640", "train.batch_size=32"])
    assert worker_count(config, GPU, Ranks()) == 0
    with pytest.raises(InputError, match="--shm-size"):
        worker_count(config.updated({"train.workers": 4}), GPU, Ranks())


def test_an_absurd_batch_is_refused():
    with pytest.raises(InputError, match=r"train\.batch_size cannot be 100000000"):
        load_config("demo", ["train.batch_size=100000000"])


def test_apples_gpu_is_taken_where_there_is_one(monkeypatch):
    monkeypatch.setattr(torch.mps, "is_available", lambda: False)
    with pytest.raises(InputError, match="no Apple GPU"):
        choose_compute("mps")
    monkeypatch.setattr(torch.mps, "is_available", lambda: True)
    assert choose_compute() == Compute(torch.device("mps"), "fp32")
    assert choose_compute("cpu").device.type == "cpu"
    with pytest.raises(InputError, match="one device"):
        check_devices(load_config("demo", ["train.device=auto"]), Ranks(count=2))


def test_detecting_tunes_no_kernels_and_leaves_trainings_setting(trained, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    predictor, during = Predictor.load(trained), []
    note = lambda *_: during.append(torch.backends.cudnn.benchmark)  # noqa: E731
    predictor.model.backbone.register_forward_pre_hook(note)
    predictor(torch.zeros(64, 64, 3, dtype=torch.uint8).numpy())
    assert during == [False] and torch.backends.cudnn.benchmark
