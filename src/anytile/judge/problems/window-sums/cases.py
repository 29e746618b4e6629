"""The cases and the reference of window-sums."""

import numpy as np

from anytile.judge.cases import TIMED, uniform, vector_case
from anytile.judge.catalog import DTYPES
from anytile.judge.tolerances import Expected, sum_error

_WIDTH, _STEP = 64, 16


def _case(about, n, dtype="float32", **rest):
    return vector_case(about, n, dtype, None, **rest)


def output_sizes(n):
    return {"windows": -(-n // _STEP)}


def cases():
    return [
        _case("no elements", 0),
        _case("one element", 1),
        _case("a slice of a longer vector", 5, layout="sliced"),
        _case("a total beyond float16", 5, "float16", x=uniform(3e4, 6e4)),
        _case("values beyond float16", 5, "bfloat16", x=uniform(1e6, 1e7)),
        _case("exactly one step", 16),
        _case("one element more than a step", 17),
        _case("exactly one whole window", 64),
        _case("a slice of a longer vector", 171, "float16", layout="sliced"),
        _case("many windows", 70_001),
        *(_case("sums of one sign", 2_501, dtype, x=uniform(0.5, 1.5)) for dtype in DTYPES),
    ]


def benchmark(on_gpu):
    return _case(TIMED, 1 << (24 if on_gpu else 22))


def _sums(x):
    return np.lib.stride_tricks.sliding_window_view(np.pad(x, (0, _WIDTH)), _WIDTH)[:-1:_STEP].sum(
        1
    )


def reference(dtype, x):
    return Expected(_sums(x), sum_error(_WIDTH) * _sums(np.abs(x)))


def in_pytorch(torch, x):
    padded = torch.nn.functional.pad(x, (0, _WIDTH - 1))
    return padded.unfold(0, _WIDTH, _STEP).sum(1, dtype=torch.float32)
