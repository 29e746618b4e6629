"""Pairs of narrow operations, among which are those that ptxas miscompiles."""

import re

import numpy as np
import pytest

from anytile import ir
from anytile.cuda import Overrides, ThreadMapping
from tests.cuda import harness

SIZE = 1024
INTEGER_STEPS = {
    "neg": lambda x: -x,
    "abs": ir.absolute,
    "not": lambda x: ~x,
    "add": lambda x: x + 100,
    "sub": lambda x: 5 - x,
    "square": lambda x: x * x,
    "shift left": lambda x: x << 3,
    "shift right": lambda x: x >> 3,
    "mask": lambda x: x & 0x7C,
    "or": lambda x: x | 0x41,
    "max": lambda x: ir.maximum(x, 7),
}
WIDER_USES = {
    "widen": lambda x: ir.cast(x, ir.I64),
    "compare": lambda x: ir.cast(x > 0, ir.I32),
    "convert": lambda x: ir.cast(x, ir.F32),
    "halve": lambda x: x >> 1,
}
FLOAT_STEPS = {
    "abs": ir.absolute,
    "neg": lambda x: -x,
    "neg abs": lambda x: -ir.absolute(x),
    "widened abs": lambda x: ir.cast(ir.absolute(x), ir.F32),
}
FLOATS = [ir.F16, ir.BF16, ir.F8E4M3]
INTEGERS = [ir.I8, ir.U8, ir.I16, ir.U16]


def mapped(dtype, compute):
    def body(source, target):
        result = compute(ir.load(harness.whole(source, (SIZE,), dtype), dtype))
        ir.store(harness.whole(target, (SIZE,), result.dtype), result)

    return body


def check_on_card(values, compute):
    dtype = harness.DTYPE_OF[values.dtype]
    with ir.building(ir.Function("types", [])):
        out = np.zeros(values.shape, compute(ir.Value(dtype, (SIZE,))).dtype.numpy)
    check, body = harness.Checker(harness.run_on_gpu), mapped(dtype, compute)
    for threads in (SIZE // 8, SIZE):  # packed into words, and alone
        check(
            body, values, out, programs=len(values) // SIZE, thread_mapping=ThreadMapping(threads)
        )


def floats():
    return np.random.default_rng(0).normal(0, 20, SIZE).astype(np.float32)


@pytest.mark.gpu
@pytest.mark.parametrize("use", WIDER_USES)
@pytest.mark.parametrize("step", INTEGER_STEPS)
@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_every_narrow_integer_wraps_before_its_use(dtype, step, use):
    values = np.arange(1 << 16).astype(dtype.numpy)
    check_on_card(values, lambda x: WIDER_USES[use](INTEGER_STEPS[step](x)))


@pytest.mark.gpu
@pytest.mark.parametrize("step", FLOAT_STEPS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_sign_of_a_converted_float(dtype, step):
    check_on_card(floats(), lambda x: FLOAT_STEPS[step](ir.cast(x, dtype)))


@pytest.mark.gpu
@pytest.mark.parametrize("through", [None, ir.I32], ids=str)
@pytest.mark.parametrize("step", INTEGER_STEPS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_bits_of_a_converted_float(dtype, step, through):
    bits = ir.I16 if dtype.size == 2 else ir.I8

    def compute(x):
        wide = ir.cast(ir.bitcast(ir.cast(x, dtype), bits), through or bits)
        return ir.cast(INTEGER_STEPS[step](wide), bits)

    check_on_card(floats(), compute)


@pytest.mark.parametrize(
    ("dtype", "compute", "avoided", "used"),
    [
        (ir.I16, lambda x: ir.cast(-x, ir.I32), r"neg\.s16", r"mul\.lo\.s16"),
        (ir.I16, lambda x: ir.cast(ir.absolute(x), ir.I32), r"abs\.s16", r"abs\.s32"),
        (ir.F32, lambda x: ir.absolute(ir.cast(x, ir.F16)), r"and\.b16", r"xor\.b16"),
        (ir.F32, lambda x: ir.absolute(ir.cast(x, ir.BF16)), r"and\.b16", r"xor\.b16"),
        (ir.F32, lambda x: ir.absolute(ir.cast(x, ir.F8E4M3)), r"and\.b16", r"xor\.b16"),
    ],
)
def test_miscompiled_instructions_are_not_emitted(dtype, compute, avoided, used):
    function = harness.build(mapped(dtype, compute), [np.zeros(1)] * 2)
    binary, _ = harness.assemble(function, overrides=Overrides(ThreadMapping(SIZE)))
    assert re.search(used, binary.text)
    assert not re.search(avoided, binary.text)
