"""Each rule, on every pair of small intervals, against the interpreter."""

import itertools

import numpy as np
import pytest

from anytile import ir
from anytile.interpreter.arithmetic import evaluate
from anytile.passes.analysis.intervals import RULES, interval_of

INTERVALS = list(itertools.combinations_with_replacement([-9, -4, -1, 0, 1, 2, 5, 8], 2))
CASES = [(name, {}) for name in RULES if name in ir.ELEMENTWISE and name not in ("select", "cast")]
CASES += [(name, {"rounding": "down"}) for name in ("idiv", "rem")]


@pytest.mark.parametrize(("name", "attrs"), CASES)
def test_an_interval_holds_every_result(name, attrs):
    operation, known = ir.ELEMENTWISE[name], 0
    for operands in itertools.product(INTERVALS, repeat=operation.arity):
        if bounds := interval_of(name, operands, attrs.get("rounding")):
            arrays = np.meshgrid(*(np.arange(low, high + 1) for low, high in operands))
            results = evaluate(name, ir.I64, arrays, {**operation.attrs, **attrs})
            assert bounds[0] <= results.min() and results.max() <= bounds[1], operands
            known += 1
    assert known >= len(INTERVALS)


def test_a_floored_remainder_has_the_sign_of_its_divisor():
    assert interval_of("rem", [(-100, 100), (8, 8)], "down") == (0, 7)
    assert interval_of("rem", [(-100, 100), (8, 8)], "zero") == (-7, 7)
