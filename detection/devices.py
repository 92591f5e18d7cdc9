"""Choose the device and the precision."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import torch

from detaug.augment.errors import InputError
from detaug.detection.settings import Precision

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Compute:
    device: torch.device
    precision: Precision  # never "auto"

    @contextmanager
    def autocast(self) -> Iterator[None]:
        low, kind = self.precision != "fp32", self.device.type
        with (
            torch.cuda.device(self.device) if kind == "cuda" else nullcontext(),
            torch.autocast(kind, _DTYPES[self.precision] if low else None, low),
        ):
            yield

    @property
    def steps_between_looks(self) -> int:
        """On a GPU, reading a loss waits for the device."""
        return 1 if self.device.type == "cpu" else 10

    @property
    def optimiser_guards_itself(self) -> bool:
        """Whether a fused optimiser can be left to scale gradients and to skip a bad step."""
        return self.device.type != "mps"

    def seed(self, seed: int) -> None:
        """Seed this device's generator, and no other."""
        if self.device.type == "mps":
            torch.mps.manual_seed(seed)
        elif self.device.type == "cuda":
            torch.cuda.default_generators[self.device.index].manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)

    def make_current(self) -> None:
        """For a process that trains: choosing a device alone changes nothing."""
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
            torch.backends.cudnn.benchmark = True


def choose_compute(device: str = "auto", precision: Precision = "auto", index: int = 0) -> Compute:
    """`device` is auto, cpu, mps, cuda or cuda:N; `index` is the GPU where it names none."""
    if not (named := re.fullmatch(r"auto|cpu|mps|cuda(?::(\d+))?", device)):
        raise InputError(f"unknown device {device!r}. Choose auto, cpu, mps, cuda or cuda:N.")
    if device == "mps" or (device == "auto" and torch.mps.is_available()):
        if not torch.mps.is_available():
            raise InputError("this machine has no Apple GPU. Set train.device=auto.")
        return Compute(torch.device("mps"), "fp32" if precision == "auto" else precision)
    if device == "cpu" or (device == "auto" and not torch.cuda.is_available()):
        default: Precision = "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"
        return Compute(torch.device("cpu"), default if precision == "auto" else precision)
    if (index := int(named[1] or index)) >= (count := torch.cuda.device_count()):
        raise InputError(
            f"this run needs CUDA device {index}, but the machine has {count}. "
            "Use fewer devices, or train.device=cpu."
        )
    major, minor = torch.cuda.get_device_capability(index)
    _require_kernels(major, minor)
    default = "bf16" if major >= 8 else "fp16"
    return Compute(torch.device("cuda", index), default if precision == "auto" else precision)


def inference_precision(trained_in: Precision) -> Precision:
    """One rule for validation and for loaded checkpoints, so that `eval` repeats a run's score."""
    return "fp32" if trained_in == "fp32" else "auto"


@contextmanager
def untuned_kernels() -> Iterator[None]:
    """cuDNN times its kernels for every new shape, which pays only if the shape keeps coming."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


@contextmanager
def explaining_memory(remedy: str) -> Iterator[None]:
    """Turn running out of memory into a `MemoryError` that says which setting to lower."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        typed = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not (typed or re.search("can't allocate memory|backend out of memory", str(error))):
            raise
        raise MemoryError(f"out of memory. {remedy}") from error


def _require_kernels(major: int, minor: int) -> None:
    """A binary serves later GPUs of its own generation, and PTX serves all later ones."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    older = [(kind, int(a)) for kind, a, b in built if (int(a), int(b)) <= (major, minor)]
    if built and not any(kind == "compute" or generation == major for kind, generation in older):
        raise InputError(
            f"this build of torch, for CUDA {torch.version.cuda}, has no kernels for a GPU of "
            f"compute capability {major}.{minor}. Install the build for "
            f"{'a newer' if older else 'an older'} CUDA from pytorch.org, or set train.device=cpu."
        )
