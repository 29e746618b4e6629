"""Divisions that share a reciprocal are still correctly rounded."""

from functools import reduce

import numpy as np
import pytest

from anytile import ir, llvm
from anytile.cuda import arch_of
from anytile.interpreter.arithmetic import evaluate
from anytile.llvm.division import share_reciprocals
from anytile.llvm.legalise import legalise
from tests.llvm import cases
from tests.llvm.harness import GPUS, Cpu, Map, define
from tests.support import building, casts


class CpuThatShares(Cpu):
    def load(self, functions):
        shared = [share_reciprocals(function) for function in functions]
        assert all(building.named(function, "fma") for function in shared)
        return super().load(shared)


def first_of_four(a, b):
    """The other dividends are constants, which never keep the group from its short way."""
    quotients = [a / b, 2 / b, 3 / b, 5 / b]
    return quotients[0]


def near_ties(rng):
    """Significands whose quotient is as near to halfway between two floats as any can be."""
    pairs = []
    for b in (rng.integers(1 << 22, 1 << 23, 4000) * 2 + 1).tolist():
        for miss in (-1, 1):
            tie = miss * pow(b, -1, 1 << 25) % (1 << 25)
            pairs.append(((tie * b - miss) >> 25, b))
    return np.array(pairs, np.float64).T * 2.0**-24


def operands(dtype):
    """Every size of dividend meets every size of divisor."""
    rng = np.random.default_rng(0)
    hard = np.tile(near_ties(rng), 16)
    hard *= 2.0 ** rng.integers(dtype.least_exponent - 24, 3 - dtype.least_exponent, hard.shape)
    hard[0] *= rng.choice([-1, 1], len(hard[0]))
    pairs = zip(cases.operands(dtype, 2), hard, strict=True)
    with np.errstate(all="ignore"):
        return [np.concatenate([edges, x.astype(dtype.numpy)]) for edges, x in pairs]


@pytest.mark.parametrize("target", [pytest.param(CpuThatShares(llvm.host()), id="host"), *GPUS])
@pytest.mark.parametrize("dtype", [ir.F16, ir.BF16, ir.F32], ids=str)
def test_quotients_are_correctly_rounded(target, dtype):
    inputs = operands(dtype)
    (actual,) = target.run([Map(first_of_four, inputs)], ())
    casts.assert_same(actual, evaluate("div", dtype, inputs, {"approximate": False}), *inputs)


def divide_all(address, divisor_of):
    values = [ir.read(address, 4 * i, ir.F32) for i in range(8)]
    divisors = list(map(divisor_of, range(8)))
    for i, quotient in enumerate([a / b for a, b in zip(values, divisors, strict=True)]):
        ir.write(address, 4 * i, quotient)


def read_divisors(address, count):
    divisors = [ir.read(address, 64 + 4 * i, ir.F32) for i in range(count)]
    return lambda i: divisors[i % count]


def reciprocals_in(body):
    ptx = llvm.build_ptx(arch_of(90).machine, define("f", 2, body), 32)
    assert "selp" not in ptx  # the slow side is not computed in any case
    return ptx.count("rcp.rn.f32")


@pytest.mark.parametrize(("divisors", "reciprocals"), [(1, 1), (2, 2), (4, 0)])
def test_a_reciprocal_must_serve_enough_divisions(divisors, reciprocals):
    assert reciprocals_in(lambda x, _: divide_all(x, read_divisors(x, divisors))) == reciprocals


def test_a_loop_shares_the_reciprocals_of_its_invariants():
    def body(address, count):
        divisor_of = read_divisors(address, 8)
        ir.for_(0, count, 1, [], lambda i, _: divide_all(address + 128 * i, divisor_of))

    legal = legalise(arch_of(90).machine, define("f", 2, body))
    assert sum(op.name == "div" for op in legal.body.ops) == 8


def approximately(a, b):
    """All four are used, or the one that is left would have no other to share with."""
    quotients = [ir.elementwise("div", x, b, approximate=True) for x in (a, -a, a + 1, a + 2)]
    return reduce(lambda first, x: ir.select(ir.is_nan(b), x, first), quotients)


@pytest.mark.parametrize("target", GPUS)
def test_approximate_quotients_are_within_two_units_over_the_whole_range(target):
    a, b = operands(ir.F32)
    (actual,) = target.run([Map(approximately, [a, b])], ())
    with np.errstate(all="ignore"):
        expected = a / b
    is_plain = np.abs(expected) < 2.0**127
    np.testing.assert_array_max_ulp(actual[is_plain], expected[is_plain], 2)
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))
