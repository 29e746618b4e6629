"""The cases and the reference of saturating-cast."""

from dataclasses import replace

import numpy as np

from anytile.judge.cases import normal, vector_benchmark, vector_case, vector_cases
from anytile.judge.tolerances import Expected

_WIDE = normal(0, 100)


def _whole_numbers(random, shape):
    return np.arange(shape[0]) - shape[0] // 2


def _nearly_whole_numbers(random, shape):
    return _whole_numbers(random, shape) * (1 - 1e-6)


def cases():
    return [
        *vector_cases(x=_WIDE),
        vector_case("values beyond int32", 11, x=normal(0, 1e30)),
        vector_case("values beyond float16", 11, "bfloat16", x=normal(0, 1e7)),
        vector_case("every whole number", 301, x=_whole_numbers),
        vector_case("values just short of whole numbers", 301, x=_nearly_whole_numbers),
    ]


def benchmark(on_gpu):
    return replace(vector_benchmark(on_gpu), values={"x": _WIDE})


def reference(dtype, x):
    return Expected(np.trunc(np.clip(x, -128, 127)))


def in_pytorch(torch, x):
    return x.clamp(-128, 127).to(torch.int8)
