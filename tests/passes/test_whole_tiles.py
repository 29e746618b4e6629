import numpy as np
import pytest

import anytile.triton as triton
import anytile.triton.language as tl
from anytile import runtime


@triton.jit
def sum_rows(x, out, n, seed):
    total = tl.zeros((64,), tl.int32) + seed
    for start in range(0, n, 64):
        columns = start + tl.arange(0, 64)
        total += tl.load(x + tl.program_id(0) * n + columns, mask=columns < n, other=1)
        if start + 32 < n:
            total += tl.load(x + start + 32)
    tl.store(out + tl.program_id(0) * 64 + tl.arange(0, 64), total)


def launch(mode, n, seed=3):
    x, out = np.arange(2 * n + 16, dtype=np.int32), np.zeros((2, 64), np.int32)
    variants = []
    with (
        runtime.interpreting(mode),
        runtime.watching(lambda it, _, make: variants.append(it) or make()),
    ):
        sum_rows[(2,)](x, out, n, seed)
    return out, variants[-1].artifact


@pytest.mark.parametrize("sizes", [(256, 272, 320, 288, 257), (272, 256, 0, 16, 64)], ids=str)
def test_no_launch_gets_the_code_of_sizes_that_it_does_not_fit(sizes):
    for n in sizes:
        np.testing.assert_array_equal(launch("cuda", n)[0], launch("1", n)[0])


@pytest.mark.parametrize(("n", "is_whole"), [(256, True), (272, False)])
def test_only_whole_tiles_lose_their_bounds_and_branches(n, is_whole):
    source = launch("cuda", n)[1].binary.source
    names = {op.name for op in source.body.walk()}
    assert names.isdisjoint({"min", "if"}) == is_whole
