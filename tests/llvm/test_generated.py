"""Seeded programs that mix operations, types and control flow, against the interpreter."""

import random

import numpy as np
import pytest

from anytile import ir, llvm
from tests.llvm import cases
from tests.llvm.harness import CPUS, define, interpret, load
from tests.support import casts

SLOT = 1024  # bytes, for one vector
# Left out: what is approximate, and what may show the sign of a zero or the bits of a NaN.
EXACT = {
    dtype: [
        (name, attrs)
        for name, attrs, _ in cases.operations(dtype)
        if name not in (*ir.LIBRARY_FUNCTIONS, "select")
        and not (dtype.is_float and name in ("min", "max"))
    ]
    for dtype in ir.DTYPES
}


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.shape = self.random.choice([(), (1,), (3,), (8,), (16,), (32,), (40,)])
        self.dtypes = self.random.choices(ir.DTYPES, k=6)

    def pick(self, pool, dtype):
        if self.random.random() < 0.15:
            return ir.constant(self.random.choice(cases.edges(dtype)).item(), dtype, self.shape)
        x = self.random.choice(pool)
        return ir.cast(x, dtype, self.random.choice(casts.ROUNDINGS), self.random.random() < 0.3)

    def grow(self, pool, steps, depth):
        pool = list(pool)
        for _ in range(steps):
            dtype, roll = self.random.choice(self.dtypes), self.random.random()

            def nested(*more, dtype=dtype):
                return [self.pick(self.grow([*pool, *more], 4, depth + 1)[-3:], dtype)]

            if roll < 0.15 and depth < 2:
                pool.extend(ir.for_(0, 3, 1, [self.pick(pool, dtype)], lambda i, c: nested(*c, *c)))
            elif roll < 0.25 and depth < 2:
                pool.extend(ir.if_(ir.all_lanes(self.pick(pool, ir.BOOL)), nested, nested))
            elif roll < 0.35:
                pool.extend([ir.select(*(self.pick(pool, d) for d in (ir.BOOL, dtype, dtype)))])
            else:
                name, attrs = self.random.choice(EXACT[dtype])
                operands = [self.pick(pool, dtype) for _ in range(ir.ELEMENTWISE[name].arity)]
                pool.extend([ir.elementwise(name, *operands, **attrs)])
        return pool

    def body(self, out, source):
        inputs = [ir.read(source, SLOT * i, d, self.shape) for i, d in enumerate(self.dtypes)]
        self.outputs = self.grow(inputs, 16, 0)
        for i, x in enumerate(self.outputs):
            ir.write(out, SLOT * i, x)


def check(seed, machine, run):
    generator, rng = Generator(seed), np.random.default_rng(seed)
    function = define("generated", 2, generator.body)
    columns = [cases.random(dtype, SLOT, rng).view(np.uint8)[:SLOT] for dtype in generator.dtypes]
    source = np.concatenate(columns)
    actual, wanted = np.zeros((2, len(generator.outputs), SLOT), np.uint8)
    interpret(function, wanted, source)
    run(machine, function, actual, source)
    for x, got, want in zip(generator.outputs, actual, wanted, strict=True):
        casts.assert_same(got.view(x.dtype.numpy), want.view(x.dtype.numpy), label=f"{seed} {x}")


@pytest.mark.parametrize("target", CPUS)
@pytest.mark.parametrize("seeds", [range(20), pytest.param(range(20, 200), marks=pytest.mark.long)])
def test_native_code(seeds, target):
    for seed in seeds:
        check(seed, target.machine, lambda machine, f, *arrays: load(machine, [f])[0](*arrays))


@pytest.mark.parametrize("name", llvm.MACHINES)
def test_legalising_keeps_the_meaning(name):
    """This reaches the machines that cannot run here."""

    def run(machine, function, *arrays):
        interpret(ir.verify(llvm.legalise(machine, function)), *arrays)

    for seed in range(15):
        check(seed, llvm.MACHINES[name], run)


def test_only_invariants_outside_branches_leave_a_loop():
    def body(out, a, b):
        def each(i, carried):
            ir.write(out, i, a * b + i)
            ir.if_(i < a, lambda: ir.write(out, 0, a - b))

        ir.for_(0, b, 1, [], each)

    legal = llvm.legalise(llvm.host(), define("f", 3, body))
    assert [op.name for op in legal.body.ops] == ["mul", "for"]
