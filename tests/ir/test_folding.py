import itertools

import numpy as np
import pytest

from anytile import ir
from anytile.interpreter.arithmetic import evaluate

INTEGER_OPERATIONS = [
    name for name, row in ir.ELEMENTWISE.items() if row.arity == 2 and "signed" in row.kinds
]


def edges(dtype):
    numbers = [0, 1, 2, -1, -7, dtype.bits, dtype.lowest, dtype.highest]
    return sorted({dtype.wrap(x) for x in numbers})


def value_of(x, parameter, argument):
    if isinstance(x, ir.Constant):
        return np.array(x.value, x.dtype.numpy)
    if x is parameter:
        return np.array(argument, x.dtype.numpy)
    operands = [value_of(y, parameter, argument) for y in x.op.operands]
    return evaluate(x.op.name, x.op.operands[-1].dtype, operands, x.op.attrs)


@pytest.mark.parametrize("dtype", [ir.I8, ir.U16, ir.I32, ir.U64], ids=str)
@pytest.mark.parametrize("name", INTEGER_OPERATIONS)
def test_folding_keeps_the_interpreters_value(name, dtype):
    attrs = dict(ir.ELEMENTWISE[name].attrs)
    with ir.building(ir.Function("f", [ir.Parameter("x", dtype)])) as (x,):
        for a, b in itertools.product(edges(dtype), repeat=2):
            expected = evaluate(name, dtype, [np.array(n, dtype.numpy) for n in (a, b)], attrs)
            left, right = ir.constant(a, dtype), ir.constant(b, dtype)
            for operands in [(left, right), (x, right), *[(x, x)] * (a == b)]:
                assert value_of(ir.elementwise(name, *operands), x, a) == expected, (a, b)


@pytest.mark.parametrize("to", ir.DTYPES, ids=str)
@pytest.mark.parametrize("source", ir.DTYPES, ids=str)
def test_a_cast_of_a_constant_is_the_interpreters(source, to):
    floats = [0.0, -0.0, 0.3, -2.5, 257.0, 1e-7, 70000.0, -1e30, np.inf, np.nan]
    with ir.building(ir.Function("f", [])):
        for number in floats if source.is_float else edges(source):
            x = ir.constant(number, source)
            attrs = {"to": to, "rounding": "nearest", "saturate": False}
            given = np.array(x.value, source.numpy)
            expected = given if source is to else evaluate("cast", source, [given], attrs)
            found = value_of(ir.cast(x, to), None, None)
            np.testing.assert_array_equal(found.astype(float), expected.astype(float), str(number))


def test_chains_of_integer_casts_keep_their_value():
    for source, middle, to in itertools.product(ir.INTEGERS, repeat=3):
        with ir.building(ir.Function("f", [ir.Parameter("x", source)])) as (x,):
            folded = ir.cast(ir.cast(x, middle), to)
        for number in edges(source):
            assert value_of(folded, x, number) == to.wrap(middle.wrap(number))


def test_float_identities_are_not_applied():
    with ir.building(ir.Function("f", [ir.Parameter("x", ir.F32)])) as (x,):
        assert [y.op.name for y in (x + 0.0, x * 0.0, x - x, ir.equal(x, x))] == [
            "add",
            "mul",
            "sub",
            "eq",
        ]
