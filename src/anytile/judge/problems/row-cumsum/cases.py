"""The cases and the reference of row-cumsum."""

import numpy as np

from anytile.judge.cases import row_benchmark, row_case, row_cases, uniform
from anytile.judge.tolerances import Expected, sum_error

benchmark = row_benchmark


def cases():
    return [
        *row_cases(),
        row_case("totals beyond float16", 2, 5, "float16", x=uniform(3e4, 6e4)),
        row_case("values beyond float16", 2, 5, "bfloat16", x=uniform(1e6, 1e7)),
        row_case("a long sum of one sign", 2, 2_501, "float16", x=uniform(0.5, 1.5)),
        row_case("a long sum of one sign", 2, 2_501, "bfloat16", x=uniform(0.5, 1.5)),
    ]


def reference(dtype, x):
    return Expected(x.cumsum(1), sum_error(x.shape[1]) * np.abs(x).cumsum(1))


def in_pytorch(torch, x):
    return x.cumsum(1, dtype=torch.float32)
