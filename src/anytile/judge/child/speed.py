"""Times calls, and measures what the machine can do."""

from collections.abc import Callable, Sequence

import torch

from anytile.runtime.timing import time_calls

_ROUNDS = 3
_TURN_MILLISECONDS = 35
_GPU_STREAM_BYTES = 1 << 30  # A shorter stream does not reach a GPU's full speed.
_MATRIX_SIZES = {False: 1024, True: 4096}  # off a GPU and on one


def milliseconds(calls: Sequence[Callable[[], object]], on_gpu: bool) -> list[float]:
    """The best time of each. They take turns, so that a busy spell of the machine favours none."""
    rounds = [
        [min(time_calls(call, on_gpu, 0, _TURN_MILLISECONDS)) for call in calls]
        for _ in range(_ROUNDS)
    ]
    return list(map(min, *rounds))


def bytes_each_second(size: int, on_gpu: bool) -> float:
    """The best of PyTorch's copy and sum. On a CPU they span `size` bytes, to get as much cache."""
    data = torch.ones(2, (_GPU_STREAM_BYTES if on_gpu else size) // 8, device="cuda")
    streams = (lambda: data[0].copy_(data[1]), data.sum)
    return 1e3 * data.nbytes / min(milliseconds(streams, on_gpu))


def operations_each_second(dtype: torch.dtype, on_gpu: bool) -> float:
    """By PyTorch's product of large matrices."""
    size = _MATRIX_SIZES[on_gpu]
    a, b, out = torch.randn(3, size, size, dtype=dtype, device="cuda")
    return 1e3 * 2 * size**3 / milliseconds([lambda: torch.mm(a, b, out=out)], on_gpu)[0]
