import gc
import weakref
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

from anytile import ir, runtime
from anytile.errors import LaunchError, OutOfBoundsError
from anytile.runtime import launcher
from tests.support.building import kernel, load, store


def spy(*slots, guards=lambda: None):
    """A kernel that does nothing, and the values of each trace."""
    traces = []

    def trace(function, values, options):
        traces.append(values)
        return guards()

    return runtime.Kernel("spy", slots, trace), traces


def test_integers_are_specialised_on_width_divisibility_and_one():
    launched, traces = spy(runtime.Slot("n"))
    for n in (3, 5, np.int64(7), 16, 32, 1, 1 << 40, 1 << 63, -(1 << 31)):
        launched.launch((0,), [n])
    kinds = [(x.dtype, isinstance(x, ir.Constant)) for (x,) in traces]
    assert kinds == [(ir.I32, False)] * 3 + [(ir.I32, True), (ir.I64, False), (ir.U64, False)]


def test_constants_that_compare_equal_but_act_differently_are_traced_apart():
    launched, traces = spy(runtime.Slot("c", constant=True))
    constants = [
        1,
        1.0,
        True,
        0.0,
        -0.0,
        (1,),
        (1.0,),
        [1],
        {"a": 1},
        {1},
        {1.0},
        frozenset([0.0]),
        frozenset([-0.0]),
        *np.float32([0, -0.0]),
        float("nan"),
    ]
    for c in [*constants, *constants[:-1], float("nan")]:
        launched.launch((0,), [c])
    assert repr([c for (c,) in traces]) == repr(constants)


def test_tuples_keep_their_form():
    class Pair(NamedTuple):
        array: object
        rest: object

    launched, traces = spy(runtime.Slot("p", shaped=True))
    launched.launch((0,), [Pair(np.zeros((3, 16)), (2.5, None, runtime.Static(7)))])
    ((array, (scalar, nothing, seven)),) = traces[0]
    assert (array.dtype, len(array.shape), scalar.dtype, nothing, seven) == (
        ir.F64,
        2,
        ir.F32,
        None,
        7,
    )
    assert ir.equals(array.strides[1], 1)


def test_a_changed_global_is_traced_again():
    namespace = {"SCALE": 2}

    def guards():
        scale = namespace["SCALE"]
        return SimpleNamespace(hold=lambda: namespace["SCALE"] == scale)

    launched, traces = spy(guards=guards)
    for namespace["SCALE"] in (2, 2, 3):
        launched.launch((0,), [])
    assert len(traces) == 2


@pytest.mark.parametrize("shift", [0, 1, -1, 64])
def test_a_load_finishes_before_a_store_to_an_overlapping_argument(shift):
    @kernel
    def double(x, out):
        store(out, ir.iota(64), load(x, ir.iota(64)) * 2)

    memory = np.arange(200)
    x, out = (np.frombuffer(memoryview(memory)[at : at + 64], int) for at in (10, 10 + shift))
    double.launch((1,), (np.zeros(64, int), np.zeros(64, int)))
    double.launch((1,), (x, out))
    np.testing.assert_array_equal(out, np.arange(10, 74) * 2)


@pytest.mark.parametrize(
    ("given", "stored"), [(1e39, np.inf), (-1e39, -np.inf), (0.1, np.float32(0.1))]
)
def test_a_float_argument_rounds_to_f32(given, stored):
    out = np.zeros(1)
    kernel(lambda out, x: store(out, ir.as_i64(0), x)).launch((1,), (out, given))
    assert out[0] == stored


def test_a_repeated_launch_sees_what_changed():
    put = kernel(lambda out, x: store(out, ir.as_i64(0), 1.0 / x))
    out = np.zeros(2, np.float32)
    for x, expected in [(0.0, np.inf), (-0.0, -np.inf), (2.0, 0.5), (0.0, np.inf)]:
        put.launch((1,), (out, x))
        assert out[0] == expected
    put.launch((1,), (out.view(np.int32), 0.0))
    assert out.view(np.int32)[0] == ir.I32.highest
    out.flags.writeable = False
    with pytest.raises(OutOfBoundsError):
        put.launch((1,), (out, 0.0))


def test_a_grid_may_end_in_more_axes_of_one():
    assert launcher.grid_sizes((1, 512, 1, 1)) == (1, 512, 1)


@pytest.mark.parametrize("grid", [4, (), (1, 1, 1, 2), (1.5,), (-1,), (1 << 31,), "12", None])
def test_a_bad_grid_is_one_sentence(grid):
    with pytest.raises(LaunchError, match=r"^spy: a grid is a tuple of 1 to 3 integers[^\n]*$"):
        spy()[0].launch(grid, [])


def nested(depth):
    return (nested(depth - 1),) if depth else 1


@pytest.mark.parametrize(
    ("slot", "argument", "cause"),
    [
        (runtime.Slot("n"), 1 << 64, "`n`: the integer does not fit in 64 bits"),
        (runtime.Slot("n", dtype=ir.U8), 256, "`n`: 256 does not fit its declared type"),
        (runtime.Slot("n", dtype=ir.I32), 1.5, "`n` is declared as i32, but is a float"),
        (runtime.Slot("c", constant=True), np.zeros(1), "`c`: a ndarray cannot be a compile-time"),
        (runtime.Slot("t"), nested(40), "nested past the limit of 32"),
    ],
)
def test_a_bad_argument_is_named(slot, argument, cause):
    with pytest.raises(LaunchError, match=cause):
        spy(slot)[0].launch((1,), [argument])


def test_arrays_on_mixed_devices_are_named():
    host = np.zeros(4)
    elsewhere = runtime.as_array(host)._replace(device=1)
    with pytest.raises(LaunchError, match="one device, but it has `a` on cpu and `b` on cuda:1"):
        spy(runtime.Slot("a"), runtime.Slot("b"))[0].launch((1,), (host, elsewhere))


def test_constants_whose_equality_is_overloaded_are_told_apart():
    class Symbol:
        def __init__(self, number):
            self.number = number

        def __hash__(self):
            return self.number

        def __eq__(self, other):
            return "an expression"

    fill = kernel(lambda out, symbol: store(out, ir.iota(1), ir.iota(1) + symbol.number))
    out = np.zeros(1, np.int32)
    for number in (1, 2):
        fill.launch((1,), (out, Symbol(number)))
        assert out[0] == number


def test_a_kernel_forgets_its_oldest_variants(monkeypatch):
    monkeypatch.setattr("anytile.runtime.launcher._REMEMBERED", 2)
    fill = kernel(lambda out, text: store(out, ir.iota(1), ir.iota(1) + int(text)))
    out = np.zeros(1, np.int32)
    first = weakref.ref(fill.launch((1,), (out, "0")))
    for number in (1, 2, 3, 0):
        fill.launch((1,), (out, str(number)))
        assert out[0] == number
    gc.collect()
    assert first() is None
