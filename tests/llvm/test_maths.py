"""The error of the polynomials, in units of the last place."""

from functools import cache, partial

import numpy as np
import pytest

from anytile import ir
from anytile.interpreter.arithmetic import evaluate
from tests.llvm import cases
from tests.llvm.harness import CPUS, GPUS, Map
from tests.support import casts

BOUNDS = {"exp": 1.5, "exp2": 1.5, "log": 1.5, "log2": 2, "tanh": 3, "erf": 2, "sin": 2, "cos": 2}
BOUNDS |= {"expm1": 2, "log1p": 1.5}


@cache
def arguments():
    rng = np.random.default_rng(0)
    patterns = np.arange(0, 2**32, 65521).astype(np.uint32).view(np.float32)
    ranges = [rng.uniform(-size, size, 30_000) for size in (2, 12, 160, 70_000)]
    zeros_of_sine = np.arange(42_000) * (np.pi / 2)
    special = [cases.edges(ir.F32), [88.72283, 88.72284, -103.97208, -103.9721, 128, -149, -150]]
    with np.errstate(all="ignore"):
        return np.concatenate([patterns, *ranges, zeros_of_sine, *special], dtype=np.float32)


@cache
def exact(name):
    with np.errstate(all="ignore"):
        return evaluate(name, ir.F64, [arguments().astype(np.float64)], {})


@pytest.mark.parametrize("target", CPUS)
@pytest.mark.parametrize("name", BOUNDS)
def test_error_bound(name, target):
    x = arguments()
    maps = [Map(partial(ir.elementwise, name), [x])]
    scalars, *others = (target.run(maps, shape)[0] for shape in [*target.shapes, (1,), (5,), (48,)])
    error = cases.units_of_error(scalars, exact(name), ir.F32)
    assert error.max() <= BOUNDS[name], (x[error.argmax()], scalars[error.argmax()])
    for vectors in others:
        casts.assert_same(vectors, scalars, x, label="vectors against scalars")


@pytest.mark.parametrize("target", CPUS)
def test_values_that_must_be_exact(target):
    whole = np.arange(-149, 128, dtype=np.float32)
    powers, zero, one = np.ldexp(np.float32(1), whole.astype(int)), np.float32([0]), np.float32([1])
    table = [("exp2", whole, powers), ("log2", powers, whole), ("exp", zero, one)]
    table += [
        ("log", one, zero),
        ("cos", zero, one),
        ("tanh", one * 20, one),
        ("erf", one * 9, one),
    ]
    results = target.run([Map(partial(ir.elementwise, n), [x]) for n, x, _ in table], (16,))
    for (name, x, wanted), actual in zip(table, results, strict=True):
        casts.assert_same(actual, wanted, x, label=name)


@pytest.mark.parametrize("exponent", [1, 2, 3, 4, 2.5])
def test_constant_powers(exponent):
    (host,), x = CPUS[0].values, arguments()[::7]
    (actual,) = host.run([Map(lambda x: ir.elementwise("pow", x, exponent), [x])], (8,))
    with np.errstate(all="ignore"):
        assert cases.units_of_error(actual, x.astype(np.float64) ** exponent, ir.F32).max() <= 1.5


@pytest.mark.parametrize("number", [0.75, 1e9])
@pytest.mark.parametrize("name", ["exp", "sin"])
def test_functions_of_splats_and_constants(name, number):
    def of_splat(x):
        return ir.emit(name, [ir.broadcast(ir.extract(x, 0), x.shape)], [x.type]).result

    def of_constant(x):
        return ir.emit(name, [ir.constant(number, *x.type)], [x.type]).result

    (host,), x = CPUS[0].values, np.full(16, number, np.float32)
    builds = partial(ir.elementwise, name), of_splat, of_constant
    plain, *others = host.run([Map(build, [x]) for build in builds], (16,))
    for other in others:
        casts.assert_same(other, plain, x)


@pytest.mark.parametrize("target", CPUS + GPUS)
def test_approximate_division_and_root(target):
    a, b = np.random.default_rng(0).lognormal(0, 10, (2, 5000)).astype(np.float32)
    maps = [
        Map(partial(ir.elementwise, n, approximate=True), x)
        for n, x in (("div", [a, b]), ("sqrt", [a]))
    ]
    wanted = a.astype(np.float64) / b, np.sqrt(a.astype(np.float64))
    for actual, value in zip(target.run(maps, ()), wanted, strict=True):
        assert cases.units_of_error(actual, value, ir.F32).max() <= 2
