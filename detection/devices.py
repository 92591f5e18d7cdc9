"""Choose the device and the precision, and set the process up for speed."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from detaug.augment.errors import InputError
from detaug.detection.settings import Precision

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Compute:
    device: torch.device
    precision: Precision  # never "auto"

    def autocast(self) -> torch.autocast:
        low = self.precision != "fp32"
        return torch.autocast(self.device.type, _DTYPES[self.precision] if low else None, low)


def choose_compute(device: str = "auto", precision: Precision = "auto", index: int = 0) -> Compute:
    if device == "cpu" or (device == "auto" and not torch.cuda.is_available()):
        _keep_freed_memory()
        native = torch.cpu._is_avx512_bf16_supported()
        default: Precision = "bf16" if native else "fp32"
        return Compute(torch.device("cpu"), default if precision == "auto" else precision)
    if index >= (count := torch.cuda.device_count()):
        raise InputError(
            f"this run needs CUDA device {index}, but the machine has {count}. "
            "Use fewer devices, or train.device=cpu."
        )
    torch.cuda.set_device(index)
    torch.backends.cudnn.benchmark = True
    default = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return Compute(torch.device("cuda", index), default if precision == "auto" else precision)


def inference_precision(trained_in: Precision) -> Precision:
    """One rule for validation and for loaded checkpoints, so that `eval` repeats a run's score."""
    return "fp32" if trained_in == "fp32" else "auto"


@contextmanager
def explaining_memory(remedy: str) -> Iterator[None]:
    """Turn running out of memory into a `MemoryError` that says which setting to lower."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        typed = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not typed and "can't allocate memory" not in str(error):
            raise
        raise MemoryError(f"out of memory. {remedy}") from error


def _keep_freed_memory() -> None:
    """glibc returns large blocks to the system, so each step would fault its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 2**30)
        libc.mallopt(trim_threshold, 2**31 - 1)
