"""`T.annotate_layout` of a global tensor says where its elements lie in the array."""

import numpy as np
import pytest

import anytile.tilelang.language as T
from anytile import tilelang
from anytile.errors import CompileError, KernelAssertionError

X = np.arange(16, dtype=np.int32).reshape(4, 4)


def in_blocks(i, j):
    return [i // 2, j % 2, 2 * (i % 2) + j // 2]


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        (in_blocks, [0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15]),
        (lambda i, j: (j, i), [0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15]),
        (lambda i, j: [i, i ^ j], [0, 1, 2, 3, 5, 4, 7, 6, 10, 11, 8, 9, 15, 14, 13, 12]),
        (lambda i, j: 15 - 4 * i - j, [15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0]),
    ],
)
def test_a_layout_holds_for_the_whole_of_its_kernel_alone(run, forward, expected):
    tensor = T.Tensor((4, 4), "int32")

    @T.prim_func
    def kernel(x: tensor, laid: tensor, out: T.Tensor((3, 4, 4), "int32")):
        with T.Kernel(2) as block:
            for i, j in T.Parallel(2, 4):
                T.atomic_add(laid[block * 2 + i, j], x[block * 2 + i, j])
            T.annotate_layout({laid: T.Layout(laid.shape, forward)})
        with T.Kernel(1):
            T.annotate_layout({laid: forward})
            T.copy(laid, out[0, :, :])
            T.copy(T.reshape(laid, (2, 8))[1, 4:], out[1, 0, :])
            for j in T.Parallel(4):
                out[1, 1, j] = laid[1, j + 2]
        with T.Kernel(1):
            T.copy(laid, out[2, :, :])

    laid = np.zeros((4, 4), np.int32)
    out = run(kernel, X, laid, np.zeros((3, 4, 4), np.int32))
    assert laid.ravel().tolist() == out[2].ravel().tolist() == expected
    assert out[0].tolist() == X.tolist()
    assert out[1, :2].tolist() == [[12, 13, 14, 15], [6, 7, 0, 0]]


def copy_of(rows, layout):
    @T.prim_func
    def kernel(x: T.Tensor((rows, 4), "int32"), out: T.Tensor((rows, 4), "int32")):
        with T.Kernel(T.ceildiv(rows, 4)) as block:
            T.annotate_layout({out: layout})
            T.copy(x[block * 4 : block * 4 + 4, :], out[block * 4 : block * 4 + 4, :])

    return kernel


def test_the_output_shape_follows_a_dynamic_size(run):
    kernel = copy_of(T.dynamic("rows"), lambda i, j: [j, i // 2, i % 2])
    out = run(kernel, X[:2], np.zeros((2, 4), np.int32))
    assert out.ravel().tolist() == [0, 4, 1, 5, 2, 6, 3, 7]


def test_a_layout_must_fit_in_its_tensor():
    with pytest.raises(CompileError, match=r"shape \[2, 2, 4\], which is larger"):
        copy_of(3, in_blocks)
    kernel = tilelang.compile(copy_of(T.dynamic("rows"), in_blocks))
    with pytest.raises(KernelAssertionError, match="larger than the tensor"):
        kernel(X[:3], np.zeros((3, 4), np.int32))


def test_a_layout_for_the_chip_is_not_ignored_on_a_global_tensor():
    with pytest.raises(CompileError, match=r"needs a `T\.Layout`"):
        copy_of(4, tilelang.layout.make_swizzled_layout(None))


def test_the_layout_of_a_product_s_fragments(run):
    """On a GPU, each thread holds several elements, at fixed distances from its first."""

    @T.prim_func
    def kernel(x: T.Tensor((30, 24), "float32"), out: T.Tensor((32, 24), "float32")):
        with T.Kernel(2) as block:
            T.annotate_layout({out: lambda i, j: [i // 8, j // 8, j % 2, i % 8 * 4 + j % 8 // 2]})
            for i, j in T.Parallel(16, 24):
                T.atomic_add(out[block * 16 + i, j], x[block * 16 + i, j])

    x = np.arange(30 * 24, dtype=np.float32).reshape(30, 24)
    expected = np.pad(x, ((0, 2), (0, 0))).reshape(4, 8, 3, 4, 2).transpose(0, 2, 4, 1, 3)
    assert run(kernel, x, np.zeros((32, 24), np.float32)).ravel().tolist() == [*expected.flat]
