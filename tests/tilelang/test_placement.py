"""Which buffers become SSA tiles, and which accesses become views."""

import pytest

import anytile.tilelang.language as T
from anytile import ir, tilelang


def operations(body, **configs):
    @T.prim_func
    def kernel(x: T.Tensor((100, 16), "float32"), n: T.int32):
        with T.Kernel(13) as block:
            a, b = T.alloc_fragment((8, 16), "float32"), T.alloc_shared((16, 8), "float32")
            T.copy(x[block * 8, 0], a)
            T.macro(body)(a, b, n)
            T.copy(T.reshape(b, (8, 16)), x[block * 8, 0])

    (launch,) = tilelang.compile(kernel, pass_configs=configs)._kernels.values()
    return list(launch.function().body.walk())


def permutation(a, b, n):
    for i, j in T.Parallel(8, 16):
        b[j, i] = a[i, j] * a[i, 0] + n


def constant_slice(a, b, n):
    T.copy(a[2:6, 8:], b[4:8, :])


def flat_index(a, b, n):
    for i in T.Parallel(128):
        b[i // 8, i % 8] = a[i // 16, i % 16]


def temporary(a, b, n):
    value = T.alloc_var("float32")
    for i, j in T.Parallel(8, 16):
        value = a[i, j]
        if value < 0:
            value = 0
        b[j, i] = value


def independent_serial_loop(a, b, n):
    for i in T.Parallel(8):
        for j in T.serial(16):
            b[j, i] = a[i, j]


def product(a, b, n):
    for _ in T.Pipelined(n, num_stages=2):
        T.gemm(a, a[:, :8], b, transpose_A=True)


def walk_through_rows(a, b, n):
    for i in T.serial(4):
        for j in T.serial(i):
            b[j, i] += a[i, j] * b[j + 1, j]


def double_buffer(a, b, n):
    for k in T.serial(n):
        for j in T.Parallel(8):
            b[k % 2, j] += b[(k + 1) & 1, j] + a[0, j]


def moving_index(a, b, n):
    T.copy(a[0, :8], b[n, :])


def index_from_data(a, b, n):
    for i in T.Parallel(8):
        b[T.cast(a[i, i], "int32"), i] = n


@pytest.mark.parametrize(
    "body",
    [
        permutation,
        constant_slice,
        flat_index,
        temporary,
        independent_serial_loop,
        product,
        walk_through_rows,
        double_buffer,
    ],
)
def test_tiles_and_views(body):
    found = operations(body)
    assert not any(op.name == "scratch" for op in found)
    accesses = [ir.Access.split(op.operands)[0] for op in found if op.name in ir.ACCESSES]
    assert [access.gathered_axes for access in accesses] == [set(), set()]


@pytest.mark.parametrize("body", [moving_index, index_from_data])
def test_only_the_irregular_buffer_is_scratch(body):
    assert sum(op.name == "scratch" for op in operations(body)) == 1


def test_the_switch_forces_scratch(monkeypatch):
    by_option = operations(permutation, **{"anytile.force_scratch": True})
    monkeypatch.setenv("ANYTILE_FORCE_SCRATCH", "1")
    for found in (by_option, operations(permutation)):
        assert sum(op.name == "scratch" for op in found) == 2


@pytest.mark.parametrize(("body", "count"), [(permutation, 2), (constant_slice, 3)])
def test_a_buffer_that_is_first_filled_is_not_cleared(body, count):
    found = operations(body, **{"anytile.force_scratch": True})
    assert sum(op.name == "store" and ir.is_scratch(op.operands[0]) for op in found) == count
