"""Each elementwise operation on each type, against the interpreter."""

from functools import cache

import numpy as np
import pytest

from anytile import ir
from anytile.interpreter.arithmetic import evaluate
from tests.llvm import cases
from tests.llvm.harness import CPUS, TARGETS, Map
from tests.support import casts


def is_approximate(name, target):
    return name in ir.LIBRARY_FUNCTIONS or (target.is_gpu and name == "rsqrt")


def check(name, attrs, dtype, inputs, actual, label):
    wanted = evaluate(name, dtype, inputs, attrs)
    if name in ("min", "max") and dtype.is_float:  # either zero may win
        with np.errstate(all="ignore"):
            actual = np.where((inputs[0] == 0) & (inputs[1] == 0) & (actual == 0), wanted, actual)
    casts.assert_same(actual, wanted, *inputs, label=f"{name} {attrs} {label}")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ir.DTYPES, ids=str)
def test_exact_operations(dtype, target):
    chosen = [case for case in cases.operations(dtype) if not is_approximate(case[0], target)]
    for shape in target.shapes:
        results = target.run([map_ for _, _, map_ in chosen], shape)
        for (name, attrs, map_), actual in zip(chosen, results, strict=True):
            check(name, attrs, dtype, map_.inputs, actual, f"on {shape}")


@pytest.mark.parametrize("lanes", [1, 3, 7, 48])
@pytest.mark.parametrize("dtype", [ir.BOOL, ir.I8, ir.U32, ir.F16, ir.F32], ids=str)
def test_any_number_of_lanes(dtype, lanes):
    (host,) = CPUS[0].values
    chosen = [case for case in cases.operations(dtype) if not is_approximate(case[0], host)]
    results = host.run([map_ for _, _, map_ in chosen], (lanes,))
    for (name, attrs, map_), actual in zip(chosen, results, strict=True):
        check(name, attrs, dtype, map_.inputs, actual, "")


@pytest.mark.parametrize("dtype", [ir.I8, ir.U16, ir.I32, ir.I64, ir.BF16, ir.F32], ids=str)
def test_constant_operands(dtype):
    """These take shorter paths."""
    (host,) = CPUS[0].values
    numbers = (0, -1, np.nan) if dtype.is_float else (0, -1, 1, 4, 7, -4, dtype.bits, dtype.lowest)
    names = ("min", "max") if dtype.is_float else ("idiv", "rem", "shl", "shr")
    (x,) = cases.operands(dtype, 1)
    chosen = [
        (name, attrs, ir.constant(number, dtype))
        for name, attrs, _ in cases.operations(dtype)
        for number in numbers
        if name in names
    ]
    maps = [Map(lambda x, n=n, a=a, c=c: ir.elementwise(n, x, c, **a), [x]) for n, a, c in chosen]
    for (name, attrs, constant), actual in zip(chosen, host.run(maps, (8,)), strict=True):
        inputs = [x, np.full(x.shape, constant.value, dtype.numpy)]
        check(name, attrs, dtype, inputs, actual, "")


@cache
def exact_library_result(name, dtype):
    with np.errstate(all="ignore"):
        inputs = [x.astype(np.float64) for x in cases.operands(dtype, ir.ELEMENTWISE[name].arity)]
    return evaluate(name, ir.F64, inputs, {})


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [ir.F8E4M3, ir.BF16, ir.F32, ir.F64], ids=str)
def test_library_functions(dtype, target):
    chosen = [case for case in cases.operations(dtype) if is_approximate(case[0], target)]
    results = target.run([map_ for _, _, map_ in chosen], target.shapes[-1])
    for (name, _, map_), actual in zip(chosen, results, strict=True):
        exact = exact_library_result(name, dtype)
        error = cases.units_of_error(actual, exact, dtype)
        units = 1.0 if dtype.is_narrow_float else 10.0 if "gamma" in name else 5.0
        allowed = np.full(error.shape, units)
        with np.errstate(all="ignore"):
            x = map_.inputs[0].astype(np.float64)
            if name == "lgamma":  # near its zeros, libraries bound only the absolute error
                allowed *= np.fmax(1, 4 / np.abs(exact))
            if name == "exp" and target.is_gpu:  # the product with log2(e) is rounded
                allowed += np.fmin(np.abs(x), 104) * 1.2 * (dtype is ir.F32)
            if name in ("pow", "hypot"):  # C leaves open whether these ignore a signalling NaN
                error[np.any([cases.is_signalling(x, dtype) for x in map_.inputs], axis=0)] = 0
        worst = np.argmax(error / allowed)
        assert error[worst] <= allowed[worst], (
            name,
            [x[worst] for x in map_.inputs],
            actual[worst],
        )
