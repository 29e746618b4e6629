"""A program to export. It saves what `caller.c` must get, in the folder that it is given."""

import sys
from pathlib import Path

import cuda.tile as ct
import numpy as np
import tilelang
import tilelang.language as T
import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": n}) for n in (3, 256, 512)], ["n"])
@triton.jit
def softplus(x, out, n, scale, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK > 3)
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.log(1 + tl.exp(tl.load(x + i, i < n) * scale)), i < n)


@ct.kernel
def row_sums(x, out, WIDTH: ct.Constant[int]):
    ct.store(out, (ct.bid(0),), ct.sum(ct.load(x, (ct.bid(0), 0), (1, WIDTH)), axis=1))


@tilelang.jit
def matmul(a, b, c):
    a: T.Tensor[(64, 32), T.float32]
    b: T.Tensor[(32, 64), T.float32]
    c: T.Tensor[(64, 64), T.float32]
    with T.Kernel(2) as at:
        rows, sums = T.alloc_shared((32, 32), T.float32), T.alloc_fragment((32, 64), T.float32)
        columns = T.alloc_shared((32, 64), T.float32)
        T.copy(a[at * 32, 0], rows)
        T.copy(b, columns)
        T.clear(sums)
        T.gemm(rows, columns, sums)
        T.copy(sums, c[at * 32, 0])


def aligned(count):
    memory = np.zeros(count + 4, np.float32)
    return memory[-memory.ctypes.data % 16 // 4 :][:count]


N = 100_001
x, first, second, third = map(aligned, (N, N, 64, 64 * 64))
x[:] = np.random.default_rng(0).standard_normal(N)
softplus[lambda chosen: (triton.cdiv(N, chosen["BLOCK"]),)](x, first, N, 0.5)
ct.launch(None, (64,), row_sums, (x[: 64 * 32].reshape(64, 32), second, 32))
matmul(x[:2048].reshape(64, 32), x[2048:4096].reshape(32, 64), third.reshape(64, 64))
Path(sys.argv[1], "input").write_bytes(x.tobytes())
Path(sys.argv[1], "expected").write_bytes(np.concatenate([first, second, third]).tobytes())
