"""The cases and the reference of histogram."""

import numpy as np

from anytile.judge.cases import TIMED, normal, uniform, vector_case, vector_cases
from anytile.judge.tolerances import Expected

_BINS = 16
_SPREAD = uniform(-2, _BINS + 2)


def _edges(random, shape):
    return random.integers(-1, _BINS + 2, shape) - random.choice([0, 2e-6], shape)


def output_sizes(n):
    return {"bins": _BINS}


def cases():
    return [
        *vector_cases(x=_SPREAD),
        vector_case("values far outside", 11, x=normal(0, 1e30)),
        vector_case("values on the edges and just below", 301, x=_edges),
        vector_case("one bin has them all", 70_001, "float16", x=uniform(3, 3.5)),
    ]


def benchmark(on_gpu):
    return vector_case(TIMED, 1 << (24 if on_gpu else 22), tile_size=1024, x=_SPREAD)


def reference(dtype, x):
    return Expected(np.bincount(x[(x >= 0) & (x < _BINS)].astype(int), minlength=_BINS))


def in_pytorch(torch, x):
    return torch.histc(x, _BINS, 0, _BINS)  # which differs only for exactly 16
