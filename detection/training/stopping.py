"""The two ways a run ends early: somebody asks, or it diverges."""

import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from detaug.detection.data.index import Split
from detaug.detection.data.sampler import BatchSampler

BAD_STEPS, WITHIN_STEPS = 5, 50
_SAME_STOP_SECONDS = 1


def check_divergence(skipped: Sequence[int], sampler: BatchSampler, split: Split) -> None:
    """Raise if too many recent steps (counted from 1) were skipped, and name their images."""
    recent = skipped[-BAD_STEPS:]
    if len(recent) < BAD_STEPS or recent[-1] - recent[0] >= WITHIN_STEPS:
        return
    batches = [set(sampler[step - 1].images.tolist()) for step in recent]
    common = set.intersection(*batches)
    names = [split.path(image).name for image in sorted(common or batches[0])]
    raise FloatingPointError(
        f"the loss or its gradient was not finite in steps {', '.join(map(str, recent))}. "
        f"Images in {'every one' if common else 'the first'}: {', '.join(names)}. "
        "Check them, lower train.lr, or set train.precision=fp32."
    )


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Let Ctrl-C and SIGTERM wait for the step to end and be saved. A second one does not wait."""
    requested, times = threading.Event(), []

    def handle(*_: object) -> None:
        # One stop can arrive twice: from the terminal, and passed on by a launcher.
        times.append(time.monotonic())
        if times[-1] - times[0] > _SAME_STOP_SECONDS:
            raise KeyboardInterrupt
        requested.set()

    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield requested
    except RuntimeError:
        if not requested.is_set():
            raise
        raise KeyboardInterrupt from None  # the same signal ended a worker or another rank
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
