"""A kernel never keeps a value from outside itself that has since changed."""

from collections import UserDict, defaultdict, deque
from functools import partial
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import anytile.triton as triton


def scale_of(settings):
    return settings.scale


def deep_scale_of(settings):
    return scale_of(settings.inner)


def logged(table):
    table["reads"] = table.get("reads", 0) + 1
    return table["scale"]


class Scaler:
    scale = 1

    def __call__(self):
        return self.scale


class Table:
    def __init__(self):
        self.entries = {"scale": 1}

    def __getitem__(self, name):
        return self.entries[name]

    def __getattr__(self, name):
        if name in self.entries:
            return self.entries[name]
        raise AttributeError(name)


class Sized:
    scale = 1

    def __len__(self):
        return self.scale

    def __iter__(self):
        return iter([self.scale])

    def __rmul__(self, other):
        return other * self.scale


def class_reading(items):
    class Made:
        offset = 0

        def __init__(self):
            self.scale = items[0] + self.offset

    Made.items = items
    return Made


def module_with(scale):
    module = ModuleType("settings")
    module.scale = scale
    return module


def first_by_default(items):
    @triton.jit
    def first(x=items):
        return x[0]

    return first


def nested():
    return SimpleNamespace(inner=Scaler())


HELPERS = {"deep": deep_scale_of, "wrapped": triton.constexpr_function(scale_of), "logged": logged}

# What the kernel stores, what makes the global `x`, and a change from 1 to 2.
CASES = [
    ("deep(x)", nested, "x.inner.scale = 2"),
    ("wrapped(x)", Scaler, "x.scale = 2"),
    ("getattr(x, 'scale')", Scaler, "x.scale = 2"),
    ("1 + hasattr(x, 'more')", Scaler, "x.more = 0"),
    ("x()", Scaler, "x.scale = 2"),
    ("x()", lambda: partial(deep_scale_of, nested()), "x.args[0].inner.scale = 2"),
    ("x()", lambda: first_by_default([1]), "x.fn.__defaults__[0][0] = 2"),
    ("x.scale", lambda: module_with(1), "x = type(x)('other'); x.scale = 2"),
    ("x[0]", lambda: deque([1]), "x.appendleft(2)"),
    ("x['a']", lambda: UserDict(a=1), "x['a'] = 2"),
    ("x['a']", lambda: defaultdict(lambda: 1), "x['a'] = 2"),
    ("x['scale']", Table, "x.entries['scale'] = 2"),
    ("x.scale", Table, "x.entries['scale'] = 2"),
    ("len(x)", Sized, "x.scale = 2"),
    ("sum(x)", Sized, "x.scale = 2"),
    ("1 * x", Sized, "x.scale = 2"),
    ("x().scale", lambda: class_reading([1]), "x.items[0] = 2"),
    ("x().scale", lambda: class_reading([1]), "x.offset = 1"),
    ("logged(x)", lambda: {"scale": 1, "reads": 0}, "x['scale'] = 2"),
]


@pytest.mark.parametrize(("expression", "make", "change"), CASES)
def test_a_change_to_what_a_global_leads_to_recompiles(kernel_of, expression, make, change):
    kernel, out = kernel_of("out", f"tl.store(out, {expression})"), np.zeros(1)
    kernel.__globals__.update(HELPERS, x=make())
    assert kernel[(1,)](out) is kernel[(1,)](out) and out == 1
    exec(change, kernel.__globals__)
    assert kernel[(1,)](out) is kernel[(1,)](out) and out == 2


@pytest.mark.parametrize("parameter", ["xs", "xs: tl.constexpr"])
def test_a_change_to_an_object_in_a_tuple_argument_recompiles(kernel_of, parameter):
    kernel = kernel_of(f"out, {parameter}", "tl.store(out, xs[0] * xs[1].scale)")
    out, settings = np.zeros(1), Scaler()
    for settings.scale in (2, 5):
        kernel[(1,)](out, (3, settings))
        assert out == 3 * settings.scale


def test_a_constant_nan_keeps_its_sign(kernel_of):
    kernel = kernel_of("out, x: tl.constexpr", "tl.store(out, x)")
    out = np.zeros(1, np.float32)
    for x in (float("nan"), -float("nan")):
        kernel[(1,)](out, x)
        assert np.isnan(out) and np.signbit(out) == np.signbit(x)
