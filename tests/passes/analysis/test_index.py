"""Every fact that the index analysis claims must hold of what the interpreter computes."""

import random
from collections import Counter, defaultdict

import numpy as np
import pytest

from anytile import ir, passes
from anytile.interpreter import Interpreter
from tests.support.building import function

ALIGNED = [0, 16, -16, 32, 48, -64, 112, 2**31 - 16, -(2**31)]
CONSTANTS = [0, 1, 2, 3, 4, 4, 7, 8, 15, 16, 16, 31, 32, -1, -4, -16, 127, 128, 255, 256, 2**28]
BINARY = ["add", "add", "sub", "mul", "shl", "shr", "and", "or", "xor", "min", "max"]
COMPARISONS = ["lt", "le", "lt", "le", "eq", "ne"]
SHAPE = (2, 24)
PROGRAMS = 6


class Expressions:
    """Grows chains of index arithmetic, from lanes, programs, loop indices and arguments."""

    def __init__(self, rng, arguments):
        self.rng, self.arguments, self.depth = rng, arguments, 0
        narrow = rng.choice([ir.I32, ir.I32, ir.I8, ir.U8, ir.I64])
        lanes = [ir.coordinates(SHAPE, 0), ir.coordinates(SHAPE, 1, narrow)]
        self.values = [*arguments, *lanes, ir.program_id(0), ir.program_id(1)]

    def other(self, x):
        constant = ir.constant(self.rng.choice(CONSTANTS), x.dtype)
        choices = [
            self.rng.choice(self.arguments),
            self.rng.choice(self.values),
            constant,
            constant,
        ]
        return ir.cast(self.rng.choice(choices), x.dtype)

    def chain(self, x, count):
        steps = [self.binary] * 8 + [self.division] * 5 + [self.cast, self.select] * 2
        steps += [self.unary, self.across_lanes]
        steps += [self.loop, self.branch, self.while_loop] if self.depth < 2 else []
        for _ in range(count):
            x = self.rng.choice(steps)(x)
            self.values.append(x)
        return x

    def binary(self, x):
        return ir.elementwise(self.rng.choice(BINARY), *self.mostly_first(x))

    def mostly_first(self, x):
        return [x, self.other(x)] if self.rng.random() < 0.85 else [self.other(x), x]

    def division(self, x):
        divide = self.rng.choice([ir.quotient, ir.remainder])
        return divide(*self.mostly_first(x), self.rng.choice(["zero", "down"]))

    def unary(self, x):
        return ir.elementwise(self.rng.choice(["neg", "abs", "not"]), x)

    def cast(self, x):
        x = ir.cast(x, ir.F32) if self.rng.random() < 0.1 else x
        return ir.cast(x, self.rng.choice(ir.INTEGERS), saturate=self.rng.random() < 0.1)

    def compare(self, x):
        return ir.elementwise(self.rng.choice(COMPARISONS), *self.rng.sample([x, self.other(x)], 2))

    def select(self, x):
        return ir.select(self.compare(x), x, self.other(x))

    def across_lanes(self, x):
        if not x.shape:
            return x + ir.coordinates(SHAPE, 1, x.dtype)
        if self.rng.random() < 0.5:
            return ir.reshape(ir.permute(x, (1, 0)), SHAPE)
        return ir.reduce_all(self.rng.choice(["min", "max", "add"]), x)

    def scalar(self):
        return self.rng.choice([x for x in self.values if not x.shape])

    def nested(self, x, *indices):
        """Gives a value that can stand for `x`."""
        outer, self.values = self.values, [*self.values, *indices, x]
        self.depth += 1
        for index in indices:
            self.values += [ir.quotient(index, 4), ir.remainder(index, 4)]
            self.chain(self.division(index), 1)
            self.chain(self.select(index), 1)
        y = ir.cast(self.chain(x, self.rng.choice([1, 1, 2])), x.dtype)
        self.depth -= 1
        self.values = outer
        return [ir.broadcast(y, x.shape) if x.shape or not y.shape else ir.reduce_all("max", y)]

    def loop(self, x):
        start = self.rng.choice([ir.constant(0, ir.I8), ir.cast(self.scalar(), ir.I8)])
        step = self.rng.choice([1, 1, 4, -7])
        stop = (
            ir.cast(self.scalar(), ir.I8) & 7 if step == 1 else ir.cast(self.scalar(), ir.I8) & 15
        )
        start = start & 8 if step > 0 else start & 48
        return ir.for_(start, stop, step, [x], lambda i, xs: self.nested(xs[0], i))[0]

    def while_loop(self, x):
        trips = ir.cast(self.scalar(), ir.I32) & 3
        return ir.while_(
            [x, trips], lambda xs: xs[1] > 0, lambda xs: [*self.nested(xs[0]), xs[1] - 1]
        )[0]

    def branch(self, x):
        scalar = self.scalar()
        condition = scalar < ir.cast(self.scalar(), scalar.dtype)
        return ir.if_(condition, lambda: self.nested(x), lambda: self.nested(x))[0]


class Recorder(Interpreter):
    """`seen[value][place]` is an array. A place is the program, then each open loop's iteration."""

    def __init__(self):
        super().__init__()
        self.seen, self.loops = defaultdict(dict), []

    def block(self, block, arguments=()):
        if self.loops and block is self.loops[-1][0].regions[0]:
            self.loops[-1][1] += 1
        results = super().block(block, arguments)
        place = ((None, self.program[0]), *map(tuple, self.loops))
        for value in (*block.params, *(x for op in block.ops for x in op.results)):
            if not value.dtype.is_float:
                self.seen[value][place] = self[value]
        return results

    def execute(self, op, operands):
        if op.name not in ("for", "while"):
            return super().execute(op, operands)
        self.loops.append([op, -1])
        results = super().execute(op, operands)
        self.loops.pop()
        return results

    def _combiner(self, op):
        return Interpreter._combiner(Interpreter(), op)


def holds(info, positions, line):
    """`line` stacks the arrays that lie at those positions along an axis."""
    rows = {position: row for row, position in enumerate(positions)}
    steps = {x: x % info.contiguity for x in rows if x - x % info.contiguity in rows}
    firsts = line[[rows[x - step] for x, step in steps.items()]]
    rises = [step * (info.stride or 0) % 2**64 for step in steps.values()]
    expected = firsts.T.astype(np.uint64) + np.array(rises, np.uint64)
    is_even = np.array_equal(expected.T.astype(line.dtype), line[[rows[x] for x in steps]])
    return is_even and not np.any(firsts.astype(np.uint64) % np.uint64(info.divisibility))


def check(seed, claims):
    rng = random.Random(seed)
    built = ir.Function("kernel", [ir.Parameter("n", ir.I32, x) for x in (16, 16, 1)])
    with ir.building(built) as arguments:
        expressions = Expressions(rng, arguments)
        lanes, program = expressions.values[4:6]
        flat = ir.cast(lanes, ir.I32) + rng.choice([program * 32, arguments[0]])
        for start in (rng.choice([lanes, flat]), rng.choice([program, flat])):
            expressions.chain(start, 4)
    sizes = [PROGRAMS, 1, 1, *rng.choices(ALIGNED, k=2), rng.choice([3, -5, 0, 1 << 30])]
    recorder, index = Recorder(), passes.IndexAnalysis(ir.verify(built))
    recorder.launch(built, sizes[:3], sizes[3:])
    slack = [(max(x - rng.choice([0, 0, 9]), min(x, 1)), x) for x in sizes]
    all_ranges = index.ranges, index.ranges_given(slack)
    across = {op: index.iterations(op) for op in built.body.walk() if op.name == "for"}
    across[None] = index.programs

    def expect(kind, info, positions, line, value):
        assert holds(info, positions, line), f"seed {seed}: {kind} of {value}: {info}\n{built}"
        if 1 < info.contiguity <= 256 and value.op:
            claims[kind, value.op.name] += 1

    for value, arrays in recorder.seen.items():
        stacked = np.stack(list(arrays.values()))
        numbers = np.unique(stacked).tolist()
        for low, high in (ranges[value] for ranges in all_ranges):
            assert low <= min(numbers) and max(numbers) <= high, f"seed {seed}: {value}\n{built}"
        assert not any(x % index.divisibility[value] for x in numbers), f"seed {seed}: {value}"
        for axis, info in enumerate(index.axes[value]):
            line = np.moveaxis(stacked, axis + 1, 0)
            expect("lanes", info, range(len(line)), line, value)
        lines = defaultdict(dict)
        for row, place in enumerate(arrays):
            for k, (loop, position) in enumerate(place):
                lines[loop, place[:k], place[k + 1 :]][position] = row
        for (loop, *_), line in lines.items():
            if loop in across and across[loop][value] != passes.AxisInfo():
                kind = "iterations" if loop else "programs"
                expect(kind, across[loop][value], line, stacked[list(line.values())], value)


@pytest.mark.parametrize(
    "batch", [0, *(pytest.param(x, marks=pytest.mark.long) for x in range(1, 12))]
)
def test_every_fact_holds(batch):
    claims = Counter()
    for seed in range(160 * batch, 160 * (batch + 1)):
        check(seed, claims)
    for axis in ("lanes", "programs", "iterations"):
        assert claims[axis, "rem"] and claims[axis, "idiv"], axis


def along_lanes(compute):
    """Of 256 lanes that start at a multiple of 16, of either sign."""
    built = ir.Function("kernel", [ir.Parameter("n", ir.I32, 16), ir.Parameter("odd", ir.I32)])
    with ir.building(built) as (n, odd):
        result = compute(ir.iota(256), n, odd)
    (info,) = passes.IndexAnalysis(built).axes[result]
    return info.contiguity, info.stride


@pytest.mark.parametrize(
    ("compute", "expected"),
    [
        (lambda i, n, odd: ir.remainder(i, 64), (64, 1)),
        (lambda i, n, odd: ir.quotient(i, 24), (8, 0)),
        (lambda i, n, odd: ir.quotient(i, n), (16, 0)),
        (lambda i, n, odd: ir.remainder(i, 64) + ir.quotient(i, 64) * odd, (64, 1)),
        (lambda i, n, odd: ir.remainder(ir.quotient(i, 8), 4), (8, 0)),
        (lambda i, n, odd: (i & 31) + (i >> 5 << 7), (32, 1)),
        (lambda i, n, odd: ir.quotient(i + n, 64, "down"), (16, 0)),
        (lambda i, n, odd: ir.quotient(i + n, 64), (1, 0)),
        (lambda i, n, odd: ir.remainder(i + n, 64), (1, 1)),
        (lambda i, n, odd: ir.remainder(i, n, "down"), (1, 1)),
        (lambda i, n, odd: ir.remainder(i, odd), (1, 1)),
    ],
)
def test_contiguity_is_seen_through_division_where_signs_allow(compute, expected):
    assert along_lanes(compute) == expected


def test_strides_across_programs_and_iterations():
    found = {}

    def build(x, n):
        def body(i, carried):
            loaded = ir.load(ir.Access.gather(x.base, ir.as_i64(0)), ir.I32)
            found.update(loaded=loaded, start=ir.as_i64(ir.program_id(0) + loaded + i * 3) * 4)

        ir.for_(0, n, 16, [], body)

    built = function(build, x=ir.MEMORY, n=ir.I32)
    index = passes.IndexAnalysis(built)
    assert index.programs[found["start"]].stride == 4
    assert index.iterations(built.body.ops[-1])[found["start"]].stride == 16 * 3 * 4
    assert not index.programs.is_constant(found["loaded"])
