"""The cases and the reference of vector-add."""

from anytile.judge.cases import normal, vector_benchmark, vector_case, vector_cases
from anytile.judge.tolerances import Expected

benchmark = vector_benchmark


def cases():
    return [
        *vector_cases(),
        vector_case("values beyond float16", 11, "bfloat16", x=normal(0, 1e7)),
        vector_case("tiny values", 11, x=normal(0, 1e-20), y=normal(0, 1e-20)),
    ]


def reference(dtype, x, y):
    return Expected(x + y)


def in_pytorch(torch, x, y):
    return x + y
