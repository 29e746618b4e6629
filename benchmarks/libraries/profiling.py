"""Times each kernel of a call on the GPU, so that PyTorch's kernels and the host dilute nothing."""

import functools
import math
from collections.abc import Sequence

import torch
from torch.autograd import DeviceType, profiler

from benchmarks.case import Call

CALLS = 8
_ATTEMPTS = 3
_FILLER_BYTES, _SLEEP_CYCLES = 1 << 26, 400_000
_PYTORCH_KERNELS = ("nvjet", "sm90_", "sm80_", "cutlass", "cudnn")  # the rest have C++ names

Times = list[tuple[str, float]]  # a kernel's name and microseconds, for each launch in its order


def spans_of(call: Call, count: int) -> Times:
    # `torch.profiler` wraps this one, and takes seconds to import Inductor.
    with profiler.profile(use_cpu=False, use_device="cuda", use_kineto=True) as profile:
        for _ in range(count):
            call()
        torch.cuda.synchronize()
    events = [x for x in profile.function_events if x.device_type == DeviceType.CUDA]
    return [
        (x.name, x.time_range.elapsed_us())
        for x in sorted(events, key=lambda x: x.time_range.start)
        if x.name.isidentifier() and not x.name.startswith(_PYTORCH_KERNELS)
    ]


def least(spans: Sequence[tuple[str, float]]) -> Times:
    """Each launch's least time. Calls are counted from the end, as the first spans may be lost."""
    each = math.ceil(len(spans) / CALLS)
    calls = [spans[end - each : end] for end in range(len(spans), each - 1, -each)]
    names = [name for name, _ in calls[0]]
    whole = [call for call in calls if [name for name, _ in call] == names]
    return [(name, min(call[i][1] for call in whole)) for i, name in enumerate(names)]


def launch_times(call: Call) -> Times:
    for _ in range(_ATTEMPTS):
        spans = spans_of(call, CALLS)
        if spans and not len(spans) % CALLS:
            break
    if not spans:
        raise RuntimeError("the profiler saw no kernel")
    return least(spans)


@functools.cache
def _filler() -> torch.Tensor:
    return torch.empty(_FILLER_BYTES, dtype=torch.uint8, device="cuda")


def cold_times(calls: Sequence[Call]) -> list[float]:
    """Each call's least microseconds between two events, when L2 is full of something else."""
    spans = []
    for call in [*calls] * CALLS:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        _filler().zero_()
        torch.cuda._sleep(_SLEEP_CYCLES)  # so that the launch is queued before the first event
        start.record()
        call()
        end.record()
        end.synchronize()
        spans.append(1e3 * start.elapsed_time(end))
    return [min(spans[i :: len(calls)]) for i in range(len(calls))]
