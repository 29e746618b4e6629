"""Tunes a kernel of each language on CuPy's arrays, in a process that never imports PyTorch."""

import sys

import cupy

import anytile.cutile as ct
import anytile.tilelang as tilelang
import anytile.tilelang.language as T
import anytile.triton as triton
import anytile.triton.language as tl
from anytile.cutile.tune import exhaustive_search

# One block for the whole array is far slower than many, though it is as quick to launch.
SIZE = 1 << 22
SPANS = [SIZE, 1024, SIZE // 2]


@triton.autotune(
    [triton.Config({"SPAN": span}) for span in SPANS], [], reset_to_zero=["x"], restore_value=["y"]
)
@triton.jit
def in_triton(x, y, SPAN: tl.constexpr):
    for start in range(0, SPAN, 1024):
        i = tl.program_id(0) * SPAN + start + tl.arange(0, 1024)
        tl.store(x + i, tl.load(x + i) + 1)
        tl.store(y + i, tl.load(y + i) + 1)


@ct.kernel
def in_cutile(x, SPAN: ct.Constant[int]):
    for step in range(SPAN // 1024):
        ct.store(x, (ct.bid(0) * (SPAN // 1024) + step,), ct.full((1024,), 1, ct.float32))


@tilelang.autotune(configs=[{"span": span} for span in SPANS])
@tilelang.jit
def in_tilelang(span=1024):
    @T.prim_func
    def increment(x: T.Tensor((SIZE,), "float32")):
        with T.Kernel(SIZE // span) as block:
            for step in T.serial(span // 1024):
                for i in T.Parallel(1024):
                    x[block * span + step * 1024 + i] += 1

    return increment


with cupy.cuda.Stream(non_blocking=True) as stream:
    x, y = cupy.zeros(SIZE, "float32"), cupy.full(SIZE, 5, "float32")
    in_triton[lambda chosen: (SIZE // chosen["SPAN"],)](x, y)
    assert (x == 1).all() and (y == 6).all()
    assert in_triton.best_config.kwargs == {"SPAN": 1024}

    found = exhaustive_search(SPANS, stream, lambda n: (SIZE // n,), in_cutile, lambda n: (x, n))
    assert found.best.config == 1024

    with tilelang.autotuner.set_autotune_inputs(y):
        kernel = in_tilelang()
    assert kernel.config == {"span": 1024} and (y == 6).all()

assert "torch" not in sys.modules
print("tuned")
