"""Whatever is claimed of a random index expression must be true of its values."""

import random

import pytest

from anytile import ir
from anytile.gpu.contiguity import Runs
from anytile.interpreter import Interpreter

ALIGNED = [0, 16, -16, 32, 48, -64, 112, 2**31 - 16, -(2**31)]
CONSTANTS = [1, 2, 3, 4, 7, 8, 15, 16, 31, 32, -1, -4, -16, 127, 128, 255, 256, 2**28]


def _grow(rng, tiles, scalars):
    x = rng.choice(tiles[-2:])

    def other():
        choices = [*scalars, rng.choice(tiles), *[ir.constant(rng.choice(CONSTANTS), x.dtype)] * 3]
        return ir.cast(rng.choice(choices), x.dtype)

    name = rng.choice(["add", "add", "sub", "mul", "shl", "and", "min", "rem", "cast", "select"])
    if name == "cast":
        return ir.cast(x, rng.choice(ir.INTEGERS))
    if name == "rem":
        return ir.remainder(x, other(), rng.choice(["zero", "down"]))
    if name == "select":
        condition = ir.elementwise(rng.choice(["lt", "le"]), *rng.sample([x, other()], 2))
        return ir.select(condition, x, other())
    return ir.elementwise(name, x, other())


@pytest.mark.parametrize("batch", range(4))
def test_runs_are_true(batch):
    rng, long_runs = random.Random(batch), 0
    for _ in range(300):
        function = ir.Function("kernel", [ir.Parameter("n", ir.I32, x) for x in (16, 16, 1)])
        with ir.building(function) as scalars:
            tiles = [ir.iota(rng.choice([64, 512]), rng.choice([ir.I32, ir.I8, ir.U8, ir.I64]))]
            for _ in range(7):
                tiles.append(_grow(rng, tiles, scalars))
        interpreter, runs = Interpreter(), Runs(function)
        interpreter.launch(function, (1,), [*rng.choices(ALIGNED, k=2), rng.choice([3, -5])])
        for tile in (op.result for op in function.body.ops if op.result.shape):
            run = runs[tile][0]
            groups = interpreter[tile].reshape(-1, min(run.length, tile.count)).tolist()
            long_runs += run.length > 1
            for group in groups:
                steps = range(len(group))
                assert group == [tile.dtype.wrap(group[0] + i * (run.step or 0)) for i in steps], (
                    function
                )
                assert group[0] % run.divisor == 0, function
    assert long_runs > 500
