"""Ranges and divisors must hold for every value that the interpreter computes."""

import random

import numpy as np
import pytest

from anytile import ir, passes
from anytile.interpreter import Interpreter
from anytile.passes.ranges import Ranges
from tests.support.building import function

NAMES = ["add", "sub", "mul", "min", "max", "shl", "shr", "idiv", "rem", "and", "or", "xor"]


def arithmetic(choices, values, count, depth=0):
    for _ in range(count):
        dtype = choices.choice([ir.I32, ir.I32, ir.I8, ir.U8, ir.I64, ir.U32])
        a, b = (ir.cast(choices.choice(values), dtype) for _ in range(2))
        b = choices.choice(
            [b, b, ir.constant(choices.choice([0, 2, 3, 4, 16, -8, 1 << 20]), dtype)]
        )
        name = choices.choice([*NAMES, "select", "neg", "abs", "loop"])
        if name == "loop" and depth < 2 and not a.shape + b.shape:

            def body(i, carried, b=b):
                arithmetic(choices, [*values, i, *carried], 4, depth + 1)
                return [carried[0] + b]

            stop, step = ir.cast(choices.choice(values[:3]), ir.I8), choices.choice([5, 32, -7])
            values.extend(ir.for_(ir.cast(values[0], ir.I8), stop, step, [a], body))
        elif name in NAMES:
            attrs = (
                {"rounding": choices.choice(["zero", "down"])} if name in ("idiv", "rem") else {}
            )
            values.append(ir.elementwise(name, a, b, **attrs))
        else:
            values.append({"neg": -a, "abs": ir.absolute(a)}.get(name, ir.select(a < b, b, a)))


@pytest.mark.parametrize("seed", range(150))
def test_bounds_and_divisors_hold(seed):
    choices = random.Random(seed)
    sizes = [choices.randint(1, 3), 1, 1, choices.randint(-40, 40), choices.choice([0, 9, 1 << 30])]

    def build(m, n):
        arithmetic(choices, [m, n, ir.program_id(0), ir.iota(5)], 20)

    built = function(build, m=ir.I32, n=ir.I32)
    divisors = passes.divisors(built)
    ranges = Ranges(
        built, divisors, [(x - choices.choice([0, 0, x - 1]) * (x > 0), x) for x in sizes]
    )

    class Checker(Interpreter):
        def execute(self, op, operands):
            for value, array in zip(op.operands, operands, strict=True):
                low, high = ranges[value]
                for number in np.ravel(array).tolist():
                    assert low <= number <= high and number % divisors[value] == 0, op.name
            return super().execute(op, operands)

    Checker().launch(built, sizes[:3], sizes[3:])
