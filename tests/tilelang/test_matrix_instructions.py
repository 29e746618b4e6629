"""The sparse `gemm`, and the emitter of `mma.sync`, against NumPy."""

import numpy as np
import pytest

import anytile.tilelang.language as T
from anytile import runtime, tilelang
from anytile.errors import CompileError
from anytile.tilelang._language import tree
from anytile.tilelang.cuda.intrinsics import TensorCoreIntrinEmitter, get_swizzle_layout
from anytile.tilelang.cuda.intrinsics.sparse_layout import get_e_factor


def _long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def _integers(shape, kind):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(kind)


def _turned(x, is_transposed):
    return np.ascontiguousarray(x.T) if is_transposed else x


def _total(kind):
    return "int32" if kind == "int8" else "float32"


def _compressed(rows, depth, kind, meta):
    """A dense matrix, its kept elements and their metadata."""
    size = 2 if kind == "float32" else 4
    order = np.random.default_rng(0).random((rows, depth // size, size)).argsort()
    places, dense = np.sort(order[..., : size // 2]), np.zeros(order.shape, kind)
    np.put_along_axis(dense, places, kept := _integers(places.shape, kind), -1)
    codes = places[..., 0] | places[..., 1] << 2 if size == 4 else 4 + 10 * places[..., 0]
    packed = (codes[:, ::2] | codes[:, 1::2] << 4).astype(np.uint8)
    return dense.reshape(rows, depth), kept.reshape(rows, -1), packed.view(meta)


def sparse(a, e, b, c, transposed):
    @T.prim_func
    def main(
        A: T.Tensor(a.shape, a.dtype),
        E: T.Tensor(e.shape, e.dtype),
        B: T.Tensor(b.shape, b.dtype),
        C: T.Tensor(c.shape, c.dtype),
    ):
        with T.Kernel(1):
            kept, codes = T.alloc_shared(a.shape, a.dtype), T.alloc_shared(e.shape, e.dtype)
            right, total = T.alloc_shared(b.shape, b.dtype), T.alloc_fragment(c.shape, c.dtype)
            for source, target in (A, kept), (E, codes), (B, right), (C, total):
                T.copy(source, target)
            T.gemm_sp(kept, codes, right, total, transposed, transposed, transposed)
            T.copy(total, C)

    return main


@pytest.mark.parametrize(
    ("kind", "meta", "transposed"),
    [
        ("float16", "int16", False),
        _long("float16", "int8", True),
        _long("int8", "int32", True),
        _long("float32", "int16", False),
    ],
)
def test_a_sparse_product(run, kind, meta, transposed):
    dense, kept, codes = _compressed(16, 32, kind, meta)
    assert codes.shape[1] * get_e_factor(kind, meta) == 32
    b, c = _integers((32, 8), kind), _integers((16, 8), _total(kind))
    expected = c + dense.astype(c.dtype) @ b.astype(c.dtype)
    arrays = [*(_turned(x, transposed) for x in (kept, codes, b)), c]
    assert np.array_equal(run(sparse(*arrays, transposed), *arrays), expected)


def test_metadata_of_the_wrong_shape_is_refused():
    _, kept, codes = _compressed(16, 32, "float16", "int16")
    with pytest.raises(CompileError, match=r"`E` must have the shape \[16, 2\], not \[16, 1\]"):
        sparse(kept, codes[:, :1], np.zeros((32, 8), "f2"), np.zeros((16, 8), "f4"), False)


BRANCHES = "in a branch", "in a fragment", "in an atomic"


def emitted(kind, columns, transposed, sees=None):
    """Two blocks of 32 rows, of which each has 2 x 2 warps. It `sees` its threads in some way."""
    depth = 2 * 256 // T.dtype(kind).bits
    a, b = (64, depth), (depth, 2 * columns)
    a, b = (a[::-1], b[::-1]) if transposed else (a, b)
    types = kind, kind, _total(kind)
    emitter = TensorCoreIntrinEmitter(
        *types, transposed, transposed, 2, 2, 16, columns, depth, is_m_first=transposed
    )

    @T.prim_func
    def main(A: T.Tensor(a, kind), B: T.Tensor(b, kind), C: T.Tensor((64, 2 * columns), types[2])):
        with T.Kernel(2, threads=emitter.threads) as block:
            rows = A[:, block * 32 : block * 32 + 32] if transposed else A[block * 32 :, :]
            left = T.alloc_local(emitter.local_size_a, kind)
            right = T.alloc_local(emitter.warp_cols * emitter.local_size_b, kind)
            total = T.alloc_local(emitter.warp_cols * emitter.local_size_out, types[2])
            warp = T.get_thread_binding() // 32
            T.fill(total, 3)
            is_left = warp < 2
            if sees == "in a fragment":
                own = T.alloc_fragment(1, "int32")
                own[0] = warp
                is_left = own[0] < 2
            if sees == "in an atomic":  # on a CPU, the threads come in their order
                tickets = T.alloc_shared(1, "int32")
                is_left = T.atomic_add(tickets[0], 1, return_prev=True) < 64
            for step in T.serial(2):
                k = (step + warp) % 2 if sees == "in an index" else step
                emitter.ldmatrix_a(left, rows, k)
                emitter.ldmatrix_b(right, B, k)
                if sees == "in an array":
                    for i in T.serial(emitter.local_size_a):
                        left[i] = -left[i]
                if sees not in BRANCHES or is_left:
                    emitter.mma(left, right, total)
            emitter.stmatrix(total, C, pid_m=block, pid_n=0)

    x, y = _integers((64, depth), kind), _integers((depth, 2 * columns), kind)
    arrays = _turned(x, transposed), _turned(y, transposed), np.zeros((64, 2 * columns), types[2])
    product = x.astype(types[2]) @ y.astype(types[2]) * (-1 if sees == "in an array" else 1)
    if sees in BRANCHES:  # the last two warps have the last columns
        product[:, columns:] = 0
    return main, arrays, product + 3


@pytest.mark.parametrize("sees", [None, _long("in an array")])
@pytest.mark.parametrize(
    ("kind", "columns", "transposed"),
    [("float16", 32, False), ("int8", 8, True), _long("float32", 24, False)],
)
def test_an_emitted_product(run, kind, columns, transposed, sees):
    main, arrays, expected = emitted(kind, columns, transposed, sees)
    assert np.array_equal(run(main, *arrays), expected)


@pytest.mark.parametrize("sees", [None, "in an array", "in an index", *BRANCHES])
def test_the_arrays_become_fragments_unless_the_kernel_could_tell(sees):
    main, arrays, expected = emitted("float16", 16, False, sees)
    scopes = {x.scope() for x in tree.buffers(main._body)}
    assert scopes - {"global", "shared.dyn"} == {"local" if sees else "local.fragment"}
    tilelang.compile(main)(*arrays)
    assert np.array_equal(arrays[2], expected)


def test_an_array_that_is_too_short_is_refused():
    emitter = TensorCoreIntrinEmitter("float16", "float16", "float32", False, False, 1, 1, 16, 8)
    with pytest.raises(CompileError, match="`a` has 4 elements, but the emitter needs 8"):

        @T.prim_func
        def main(x: T.Tensor((16, 16), "float16")):
            with T.Kernel(1, threads=32):
                a = T.alloc_local(4, "float16")
                emitter.ldmatrix_a(a, x, 0)


@pytest.mark.parametrize("sees", [None, "in an array"])
def test_an_emitted_product_has_no_findings(sees):
    main, arrays, expected = emitted("float16", 16, True, sees)
    with runtime.checking() as record:
        tilelang.compile(main)(*arrays)
    assert np.array_equal(arrays[2], expected) and not record.findings, str(record.findings)


def test_the_fragments_are_those_of_ptx():
    emitter = TensorCoreIntrinEmitter("float16", "float16", "float32", False, False, 1, 1, 16, 8)

    @T.prim_func
    def main(x: T.Tensor((16, 16), "float16"), held: T.Tensor((32, 12), "float16")):
        with T.Kernel(1, threads=32):
            a, b, c = (T.alloc_local(n, "float16") for n in (8, 4, 4))
            emitter.ldmatrix_a(a, x, 0)
            emitter.ldmatrix_b(b, x, 0)
            lane = T.get_thread_binding()
            T.copy(a, held[lane, :8])
            T.copy(b, held[lane, 8:])
            for i in T.serial(4):
                c[i] = lane * 4 + i
            T.sync_warp()
            emitter.stmatrix(c, x)

    x, held = np.arange(256, dtype=np.float16).reshape(16, 16), np.zeros((32, 12), np.float16)
    tilelang.compile(main)(x, held)
    # Lane 5 is the second thread of the second group of four.
    assert held[5].tolist() == [18, 19, 146, 147, 26, 27, 154, 155, 33, 49, 161, 177]
    assert x[[1, 1, 9, 9], [2, 3, 2, 3]].tolist() == [20, 21, 22, 23]


def test_a_swizzle_exchanges_pieces_of_16_bytes():
    assert [get_swizzle_layout(3, j, 128, "float16") for j in (1, 72)] == [(0, 3, 25), (1, 3, 16)]
