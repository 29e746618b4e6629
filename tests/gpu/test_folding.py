"""A reduction of indices is a constant, and one of a mask takes one instruction in a warp."""

import numpy as np
import pytest

from anytile import ir
from anytile.cuda import ThreadMapping
from anytile.gpu.tiles.folding import fold_reductions
from tests.cuda.harness import build, whole

REDUCTIONS = {
    "any": (lambda i, n: ir.reduce_all("or", ir.equal(i, 37)), True),
    "none": (lambda i, n: ir.reduce_all("or", (i > 9) & (i < 5)), True),
    "all": (lambda i, n: ir.reduce_all("and", (i >= 0) & (i < 63)), True),
    "with a scalar": (lambda i, n: ir.reduce_all("or", ir.equal(i, 0) & (n > 1)), True),
    "a sum that wraps": (lambda i, n: ir.reduce_all("add", i * 0x7654321), True),
    "two axes": (lambda i, n: ir.reduce_all("max", ir.reshape(i * 7 & 61, (4, 16))), True),
    "any of an argument": (lambda i, n: ir.reduce_all("or", ir.equal(i, n * 40)), False),
    "all of an argument": (lambda i, n: ir.reduce_all("and", (i < n * 40) & (n > 0)), False),
}


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions_of_indices(check, name):
    compute, is_folded = REDUCTIONS[name]

    def body(out):
        ir.store(whole(out, (), ir.I32), ir.cast(compute(ir.iota(64), ir.program_id(0)), ir.I32))

    out = np.full(3, -1, np.int32)
    check(body, out, programs=3, thread_mapping=ThreadMapping(64))
    folded = fold_reductions(build(body, [out]))
    assert any(op.name == "reduce" for op in folded.body.walk()) != is_folded
