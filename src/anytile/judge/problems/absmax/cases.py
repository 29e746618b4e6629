"""The cases and the reference of absmax."""

import numpy as np

from anytile.judge.cases import normal, row_benchmark, row_case, row_cases
from anytile.judge.catalog import DTYPES
from anytile.judge.tolerances import Expected

benchmark = row_benchmark


def _planted(*values):
    """Every other row gets them, at places that go from its first column to its last."""

    def make(random, shape):
        x, rows = random.standard_normal(shape), np.arange(0, shape[0], 2)
        cols = np.linspace(0, shape[1] - 1, len(rows)).astype(int)
        for shift, value in enumerate(values):
            x[rows, cols - shift] = value
        return x

    return make


def cases():
    return [
        *row_cases(),
        row_case("only NaNs", 2, 5, x=normal(np.nan)),
        row_case("tiny values", 2, 5, x=normal(0, 1e-20)),
        row_case("values beyond float16", 2, 5, "bfloat16", x=normal(0, 1e7)),
        row_case("infinities of both signs", 5, 7, x=_planted(np.inf, -np.inf)),
        row_case("a NaN beside an infinity", 5, 7, x=_planted(-np.nan, np.inf)),
        *(row_case("a NaN in some rows", 19, 301, dtype, x=_planted(np.nan)) for dtype in DTYPES),
    ]


def reference(dtype, x):
    return Expected(np.abs(x).max(1, initial=0))


def in_pytorch(torch, x):
    return torch.linalg.vector_norm(x, torch.inf, 1)
