import ml_dtypes
import numpy as np
import pytest

from anytile import ir, passes
from anytile.errors import CompileError
from tests.support.building import named


@pytest.mark.parametrize(
    ("dtype", "update", "precision", "takes_the_total"),
    [
        (np.float16, "total + tl.dot(a, a)", "ieee", True),
        (ml_dtypes.float8_e4m3fn, "total + tl.dot(a, a)", "tf32", False),
        (ml_dtypes.float8_e4m3fn, "tl.dot(a, a, total)", "tf32", True),
        (ml_dtypes.float8_e4m3fn, "tl.dot(a, a, total, max_num_imprecise_acc=32)", "ieee", True),
        (ml_dtypes.float8_e4m3fn, "tl.dot(a, a, total, max_num_imprecise_acc=64)", "tf32", True),
    ],
)
def test_a_total_loses_bits_only_where_the_kernel_allows(
    kernel_of, dtype, update, precision, takes_the_total
):
    body = f"""
        at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
        a, total = tl.load(x + at), tl.load(out + at)
        tl.store(out + at, {update})
    """
    out = np.full((32, 32), 1 << 20, np.float32)
    kernel = kernel_of("x, out", body)
    compiled = kernel[(1,)](np.ones((32, 32), dtype), out)
    np.testing.assert_array_equal(out, (1 << 20) + 32)
    (dot,) = named(passes.prepare(compiled._code._variant.function)[0], "dot")
    assert dot.attrs["precision"] == precision
    assert ir.equals(dot.operands[2], 0) != takes_the_total


@pytest.mark.parametrize(
    ("operands", "total"), [(np.int8, np.float32), (np.int8, np.int64), (np.float32, np.float64)]
)
def test_an_accumulator_is_never_narrowed(evaluate, operands, total):
    x = np.ones((2, 2), operands)
    with pytest.raises(CompileError, match=r"kernel0.py:11: the accumulator .* cannot hold"):
        evaluate("tl.dot(x, y, z)", x, x, x.astype(total))


def test_the_default_precision_overrides_allow_tf32(kernel_of, monkeypatch):
    monkeypatch.setenv("TRITON_F32_DEFAULT", "ieee")
    body = """
        at = x + tl.arange(0, 4).reshape(2, 2)
        tl.store(at, tl.dot(tl.load(at), tl.load(at), allow_tf32=True))
    """
    compiled = kernel_of("x", body)[(1,)](np.ones(4, np.float32))
    (dot,) = named(compiled._code._variant.function, "dot")
    assert dot.attrs["precision"] == "ieee"
