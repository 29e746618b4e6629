import numpy as np
import pytest

from anytile import ir, passes
from tests.support.building import function, load, named, store

INDICES = {
    "widened sum": lambda n: ir.as_i64(ir.iota(32) + n),
    "wide sum": lambda n: ir.as_i64(ir.iota(32)) + (ir.as_i64(n) << 20),
    "unsigned": lambda n: ir.as_i64(ir.iota(32, ir.U32) + ir.cast(n, ir.U32)),
    "narrow": lambda n: ir.as_i64(ir.iota(32, ir.I8) + ir.cast(n, ir.I8)),
}


def one_hot(index, compare=ir.equal):
    def mark(labels, out, n):
        label = ir.as_i64(load(labels, ir.program_id(0)))
        store(out, ir.program_id(0) * 32 + ir.iota(32), compare(index(n), label))

    return mark


@pytest.mark.parametrize("name", INDICES)
def test_only_an_iota_is_compared(name):
    traced = function(one_hot(INDICES[name]), labels=ir.MEMORY, out=ir.MEMORY, n=ir.I32)
    (compared,) = (op for op in named(passes.prepare(traced)[0], "eq") if op.result.shape)
    assert compared.operands[0].defined_by("iota") and compared.operands[0].dtype is ir.I32


@pytest.mark.parametrize("name", INDICES)
def test_labels_that_are_far_off_or_wrap(agrees, name):
    for n, compare in (0, ir.equal), (-5, ir.not_equal), (120, ir.equal), (2**31 - 9, ir.equal):
        near = [x + step for x in (0, n, n << 20, -(2**31), -128) for step in (-1, 0, 3, 31, 32)]
        labels = np.array([x + far for x in near for far in (0, 2**32, -(2**32), 256)], np.int64)
        out = np.zeros(32 * len(labels), np.int8)
        agrees(one_hot(INDICES[name], compare), (len(labels),), labels, out, n)


def test_a_saturating_cast_gives_several_lanes_one_value(agrees):
    def mark(labels, out, n):
        index = ir.cast(ir.iota(32) + n, ir.U64, saturate=True)
        store(out, ir.iota(32), ir.equal(index, ir.cast(load(labels, ir.program_id(0)), ir.U64)))

    agrees(mark, (1,), np.zeros(1, np.int64), np.zeros(32, np.int8), -5)
