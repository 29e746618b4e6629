"""Casts, bit for bit against the independent reference."""

from functools import cache

import numpy as np
import pytest

from anytile import ir
from anytile.interpreter.casts import cast as interpreted
from tests.llvm.cases import conversions
from tests.llvm.harness import TARGETS
from tests.support import casts


@cache
def expected(source, to, **attrs):
    return casts.expected(casts.sources(source.numpy), to.numpy, **attrs)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("source", ir.DTYPES, ids=str)
def test_native_casts(source, target):
    cases = list(conversions(source))
    for shape in target.shapes:
        results = target.run([map_ for _, map_ in cases], shape)
        for (attrs, map_), actual in zip(cases, results, strict=True):
            label = f"{attrs} on {shape}"
            casts.assert_same(actual, expected(source, **attrs), *map_.inputs, label=label)


@pytest.mark.parametrize("source", ir.DTYPES, ids=str)
def test_interpreted_casts(source):
    for attrs, (_, (x,)) in conversions(source):
        with np.errstate(all="ignore"):
            actual = interpreted(x, source, **attrs)
        casts.assert_same(actual, expected(source, **attrs), x, label=str(attrs))


@pytest.mark.parametrize("to", ir.FLOATS[:4], ids=str)
def test_the_reference_rounds_to_nearest_as_ml_dtypes_does(to):
    x = casts.sources(ir.F32.numpy)
    with np.errstate(all="ignore"):
        within = np.clip(x, -to.largest_finite, to.largest_finite) if to.saturates else x
        casts.assert_same(casts.expected(x, to.numpy), within.astype(to.numpy), x)


def test_the_reference_rounds_in_each_direction():
    x = np.array([1.0625, -1.0625, 1e9, -np.inf], np.float32)
    assert {r: casts.expected(x, ir.F8E4M3.numpy, r).tolist() for r in casts.ROUNDINGS} == {
        "nearest": [1.0, -1.0, 448, -448],
        "zero": [1.0, -1.0, 448, -448],
        "down": [1.0, -1.125, 448, -448],
        "up": [1.125, -1.0, 448, -448],
    }
    assert casts.expected(x[2:], np.float16, "zero").tolist() == [65504, -np.inf]
