"""The cases and the reference of transpose."""

from anytile.judge.cases import TIMED, normal, row_case
from anytile.judge.catalog import DTYPES
from anytile.judge.tolerances import Expected


def _case(about, rows, cols, dtype="float32", **rest):
    return row_case(about, rows, cols, dtype, None, **rest)


def cases():
    return [
        _case("no rows", 0, 5),
        _case("no columns", 3, 0),
        _case("one element", 1, 1),
        _case("smaller than a tile", 3, 5),
        _case("a slice of a larger matrix", 3, 5, layout="sliced"),
        _case("a transposed matrix", 3, 5, layout="transposed"),
        _case("values beyond float16", 3, 5, "bfloat16", x=normal(0, 1e7)),
        _case("a slice of a larger matrix", 37, 70, "float16", layout="sliced"),
        _case("a tall matrix", 1_157, 3),
        _case("a wide matrix", 3, 1_157),
        _case("whole tiles", 128, 256),
        *(_case("a tail on both axes", 131, 261, dtype) for dtype in DTYPES),
    ]


def benchmark(on_gpu):
    return _case(TIMED, 8192 if on_gpu else 2048, 4096 if on_gpu else 2048)


def reference(dtype, x):
    return Expected(x.T)


def in_pytorch(torch, x):
    return x.t().contiguous()
