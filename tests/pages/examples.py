import numpy as np

import anytile.tilelang as tilelang
import anytile.tilelang.language as T
import anytile.triton as triton
import anytile.triton.language as tl


@triton.jit
def scale(x, out, M, N, NOTE: tl.constexpr):
    m = tl.program_id(0) * 8 + tl.arange(0, 8)[:, None]
    n = tl.program_id(1) * 8 + tl.arange(0, 8)[None, :]
    tile = tl.load(x + m * N + n, mask=(m < M) & (n < N))  # </script><img src=x onerror=alert(1)>
    tl.store(out + m * N + n, 2 * tile, mask=m < M)


def launch_with_a_missing_mask():
    """The columns past the end of each row fall in the next, and at last outside the array."""
    x, out = np.ones((14, 20), np.float32), np.zeros((15, 20), np.float32)[:14]
    scale[(2, 3)](x, out, 14, 20, "<script>alert(2)</script>")


@triton.jit
def lookup(table, ids, out, NUMBER: tl.constexpr):
    i = tl.program_id(0) * 2048 + tl.arange(0, 2048)
    tl.store(out + tl.load(ids + i), tl.load(table + tl.load(ids + i)))


def launch_random_gathers(count):
    ids = np.random.default_rng(0).permutation(1 << 21).astype(np.int32)
    table, out = np.ones(1 << 21, np.float32), np.ones(1 << 21, np.float32)
    for number in range(count):
        lookup[(1024,)](table, ids, out, number)


def launch_two_called_main():
    @T.prim_func
    def main(out: T.Tensor((2,), "int32")):
        with T.Kernel(2, threads=1) as block:
            out[block] = block

    tilelang.compile(main)(np.zeros(2, np.int32))

    @T.prim_func
    def main(out: T.Tensor((2,), "int32")):
        with T.Kernel(2, threads=1) as block:
            out[0] = block

    tilelang.compile(main)(np.zeros(2, np.int32))
