"""A function under `@jit` never keeps a value from outside itself that has since changed."""

import copy
import pickle
import runpy
from types import SimpleNamespace

import numpy as np
import pytest

import anytile.tilelang.language as T
from anytile import tilelang

HEAD = """
import enum, sys, types
import numpy as np
import anytile.tilelang.language as T
from anytile import tilelang

SCALE, TABLE, settings = 1, [1], types.SimpleNamespace(scale=1)

def helper():
    return SCALE

module, NAME, array = types.ModuleType("module"), "one", np.ones(1)
sys.modules["settings_of_a_test"], module.scale = module, 1
module.helper, Mode = helper, enum.Enum("Mode", "ONE TWO")

def imported():
    from settings_of_a_test import scale
    return scale

@T.macro
def macro():
    return helper()
"""
EAGER = """
@tilelang.jit
def run(out):
    out: T.Tensor((1,), "float32")
    with T.Kernel(1):
        out[0] = VALUE
"""
FACTORY = """
@tilelang.jit
def factory():
    value = {early}
    @T.prim_func
    def store(out: T.Tensor((1,), "float32")):
        with T.Kernel(1):
            out[0] = {stored}
    return store

run = lambda out: factory()(out)
"""
STYLES = {
    "eager": EAGER,
    "in the kernel": FACTORY.format(early="None", stored="VALUE"),
    "in the factory": FACTORY.format(early="VALUE", stored="value"),
}
# What the kernel stores, and a change from 1 to 2.
CHANGES = [
    ("SCALE", "SCALE = 2"),
    ("TABLE[0]", "TABLE[0] = 2"),
    ("settings.scale", "settings.scale = 2"),
    ("getattr(settings, 'more', 1)", "settings.more = 2"),
    ("helper()", "SCALE = 2"),
    ("helper()", "helper = lambda: 2"),
    ("module.helper()", "SCALE = 2"),
    ("imported()", "module.scale = 2"),
    ("Mode[NAME.upper()].value", "NAME = 'two'"),
    ("int(array[0] * array.shape[0])", "array[0] = 2"),
]
CASES = [(style, *change) for style in STYLES for change in CHANGES]


@pytest.mark.parametrize(("style", "value", "change"), [*CASES, ("eager", "macro()", "SCALE = 2")])
def test_a_change_to_what_was_read_recompiles(tmp_path, style, value, change):
    (path := tmp_path / "kernel.py").write_text(HEAD + STYLES[style].replace("VALUE", value))
    namespace, out = runpy.run_path(str(path))["helper"].__globals__, np.zeros(1, np.float32)
    namespace["run"](out)
    assert out == 1
    exec(change, namespace)
    namespace["run"](out)
    assert out == 2


class Settings:
    scale = 1


made, size = 0, 0


@tilelang.jit
def scaled(settings, size=1):
    global made
    made += 1
    scale = settings.scale

    @T.prim_func
    def store(out: T.Tensor((size,), "float32")):
        with T.Kernel(1):
            out[size - 1] = scale

    return store


def test_a_change_to_an_argument_recompiles():
    settings, out = Settings(), np.zeros(1, np.float32)
    for settings.scale in (2, 5):
        scaled(settings)(out)
        assert out == settings.scale


def test_a_counter_or_a_global_that_is_hidden_recompiles_nothing(monkeypatch):
    first, second = Settings(), Settings()
    kernels = scaled(first), scaled(second)
    monkeypatch.setitem(globals(), "size", 7)
    assert (scaled(first), scaled(second)) == kernels


def test_a_variable_that_the_factory_goes_on_to_change_recompiles_nothing():
    @tilelang.jit
    def make(value):
        @T.prim_func
        def store(out: T.Tensor((1,), "float32")):
            with T.Kernel(1):
                out[0] = value

        value += 1
        return store

    assert make(1) is make(1)


def test_a_change_to_a_declared_shape_is_solved_again():
    settings = SimpleNamespace(width=2)

    @tilelang.jit
    def count(out):
        n = T.const("n")
        out: T.Tensor((n * settings.width,), "int32")
        with T.Kernel(1):
            out[0] = n

    out = np.zeros(8, np.int32)
    for settings.width in (2, 4):
        count(out)
        assert out[0] == 8 // settings.width


@pytest.mark.parametrize("twin", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_function_that_read_variables_can_be_copied(twin):
    out = np.zeros(1, np.float32)
    tilelang.compile(twin(scaled.get_tir(Settings())))(out)
    assert out == 1
