"""The cases and the reference of masked-gelu."""

import numpy as np

from anytile.judge.cases import normal, vector_benchmark, vector_case, vector_cases
from anytile.judge.tolerances import EPSILON, Expected

benchmark = vector_benchmark


def cases():
    return [
        *vector_cases(x=normal(0, 2)),
        vector_case("large values", 11, x=normal(0, 1e6)),
        vector_case("large values", 71, "float16", x=normal(0, 1e3)),
        vector_case("tiny values", 11, x=normal(0, 1e-20)),
    ]


def reference(dtype, x):
    inner = np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)
    return Expected(0.5 * x * (1 + np.tanh(inner)), 64 * EPSILON * np.abs(x))


def in_pytorch(torch, x):
    return torch.nn.functional.gelu(x, approximate="tanh")
