"""A tree from the disk cache must be the traced one. `runtime/test_traces.py` tests the edits."""

import numpy as np
import pytest

import anytile.tilelang.language as T
from anytile import tilelang
from anytile.errors import KernelAssertionError
from anytile.tilelang._host.fingerprints import fingerprint_of
from anytile.tilelang._language import functions


@pytest.fixture(autouse=True)
def traces(monkeypatch, tmp_path):
    monkeypatch.setenv("ANYTILE_CACHE_DIR", str(tmp_path / "cache"))
    seen, trace = [], functions._trace
    monkeypatch.setattr(functions, "_trace", lambda *xs: seen.append(1) or trace(*xs))
    return seen


def products(rows):
    @T.prim_func
    def main(x: T.Tensor((rows, 16), "float32"), y: T.Tensor((rows,), "float32")):
        with T.Kernel(T.ceildiv(rows, 16)) as block:
            tile, product = (
                T.alloc_shared((16, 16), "float32"),
                T.alloc_fragment((16, 16), "float32"),
            )
            sums = T.alloc_fragment((16,), "float32")
            T.copy(x[block * 16, 0], tile)
            T.gemm(tile, tile, product, transpose_B=True, clear_accum=True)
            T.reduce_sum(product, sums, dim=1)
            for i in T.Parallel(16):
                T.atomic_add(y[block * 16 + i], T.ldexp(sums[i], 1))

    return main


def test_a_saved_tree_is_the_same_and_takes_the_programs_own_symbols(traces):
    symbols = [T.dynamic("rows") for _ in range(2)]
    traced, saved = map(products, symbols)
    assert len(traces) == 1
    assert fingerprint_of(traced._body) == fingerprint_of(saved._body)
    assert all(x.shape[0] is symbols[1] for x in saved.buffer_map.values())
    assert saved._body[0].grid[0] is T.ceildiv(symbols[1], 16)
    x, y = np.arange(160, dtype=np.float32).reshape(10, 16) % 5, np.zeros(10, np.float32)
    tilelang.compile(saved)(x, y)
    assert y.tolist() == (2 * x @ x.T).sum(1).tolist()


SCALE = [2]


@T.macro
def scaled(x):
    return x * SCALE[0]


def scaling(x):
    size = T.const("size")
    x: T.Tensor[(size,), T.int32]
    y = T.empty((size,), T.int32)
    with T.Kernel(1):
        for i in T.Parallel(size):
            assert x[i] > 0, "not positive"
            y[i] = scaled(x[i])
    return y


def test_a_saved_tree_is_guarded_in_memory(traces, monkeypatch):
    def reused():
        tilelang.jit(scaling)(ones)
        traces.clear()
        (kernel := tilelang.jit(scaling))(ones)
        assert not traces
        return kernel

    ones = np.ones(2, np.int32)
    kernel = reused()
    monkeypatch.setitem(globals(), "SCALE", table := [3])
    assert kernel(ones).tolist() == [3, 3]
    kernel = reused()
    table[0] = 4
    assert kernel(ones).tolist() == [4, 4]
    kernel = reused()
    monkeypatch.setitem(globals(), "scaled", T.macro(lambda x: -x))
    assert kernel(ones).tolist() == [-1, -1]


def test_a_saved_assertion_fails_at_its_line(traces):
    for _ in range(2):
        traces.clear()
        with pytest.raises(KernelAssertionError, match=r"trees.py:\d+.*not positive"):
            tilelang.jit(scaling)(np.zeros(2, np.int32))
    assert not traces


def test_a_functions_print_happens_each_time(capsys):
    for _ in range(2):

        @T.prim_func
        def main(x: T.Tensor((1,), "int32")):
            print("traced")

    assert capsys.readouterr().out.split() == ["traced"] * 2
