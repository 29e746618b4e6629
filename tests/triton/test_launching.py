"""Binding arguments, and what a launch gives back."""

import copy
import pickle
import subprocess
import sys
import types
from typing import NamedTuple

import numpy as np
import pytest

import anytile.triton as triton
import anytile.triton.language as tl
from anytile.errors import KernelAssertionError, LaunchError, OutOfBoundsError
from anytile.triton.tools.tensor_descriptor import TensorDescriptor

OFFSET = tl.constexpr(1)


@triton.jit
def fill(out, value, N: tl.constexpr = 2):
    tl.store(out + tl.program_id(0) * N + tl.arange(0, N), value + OFFSET)


def filled(kernel, *args, grid=(1,), **kwargs):
    out = np.zeros(4, np.int64)
    kernel[grid](out, *args, **kwargs)
    return out.tolist()


def test_arguments_bind_as_in_python():
    assert filled(fill, 4) == [5, 5, 0, 0]
    assert filled(fill, N=3, value=2**40, num_warps=8, maxnreg=64) == [2**40 + 1] * 3 + [0]
    assert filled(fill, tl.constexpr(4), np.int64(1), grid=lambda x: [x["N"] + 2]) == [5, 5, 5, 0]


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((), {}, "fill: no argument was given for `value`"),
        ((), {"grid": lambda x: [x["value"] + 1]}, "fill: no argument was given for `value`"),
        ((1, 2, 3), {}, "fill: it takes 3 arguments, not 4"),
        ((1,), {"M": 2}, "fill: it has no parameter or option `M`"),
        ((1,), {"num_warps": 3}, "num_warps must be a power of 2"),
        ((1,), {"num_warps": "a"}, "must be integers"),
        ((1,), {"grid": 4}, "fill: a grid is a tuple"),
        ((1,), {"grid": None}, "fill: a grid is a tuple"),
    ],
)
def test_a_bad_launch_gets_one_sentence(args, kwargs, message):
    with pytest.raises(LaunchError, match=message) as caught:
        filled(fill, *args, **kwargs)
    assert "\n" not in str(caught.value)


def test_the_language_cannot_be_called_from_the_host():
    with pytest.raises(RuntimeError, match=r"fill\[grid\]"):
        fill(np.zeros(2), 1)
    with pytest.raises(ValueError, match=r"only in a @triton\.jit function"):
        tl.arange(0, 2)


def test_changing_a_global_recompiles(monkeypatch):
    assert filled(fill, 4)[0] == 5
    monkeypatch.setitem(globals(), "OFFSET", 3)
    assert filled(fill, 4)[0] == 7


class Settings:
    scale = 1


SETTINGS, CONFIG, SHIFT = Settings(), types.ModuleType("config"), 0


def shift():
    return SHIFT


@triton.constexpr_function
def shifted(n):
    return n + shift()


def test_changing_an_attribute_or_what_a_host_function_reads_recompiles(monkeypatch):
    @triton.jit
    def kernel(out):
        tl.store(out, shifted(CONFIG.base * SETTINGS.scale))

    CONFIG.base = 2
    assert filled(kernel)[0] == 2
    CONFIG.base = 3
    assert filled(kernel)[0] == 3
    monkeypatch.setattr(Settings, "scale", 2)
    assert filled(kernel)[0] == 6
    monkeypatch.setitem(globals(), "SHIFT", 10)
    assert filled(kernel)[0] == 16
    assert kernel[(0,)](np.zeros(1)) is kernel[(0,)](np.zeros(1))


def test_a_change_inside_a_container_recompiles():
    settings, table, calls = Settings(), np.arange(3), []
    scales, wrapped = {"a": [1, settings]}, tl.constexpr([0])

    @triton.constexpr_function
    def total():
        calls.append(None)
        return sum(x for x in wrapped.value)

    @triton.jit
    def kernel(out):
        tl.store(out, scales["a"][0] * scales["a"][1].scale + table[1] + total())

    assert filled(kernel)[0] == filled(kernel)[0] == 2 and len(calls) == 1
    scales["a"][0] = 2
    assert filled(kernel)[0] == 3
    settings.scale = 5
    assert filled(kernel)[0] == 11
    table[1] = 2
    assert filled(kernel)[0] == 12
    wrapped.value.append(100)
    assert filled(kernel)[0] == 112
    wrapped.value = [200]
    assert filled(kernel)[0] == filled(kernel)[0] == 212 and len(calls) == 6


def test_a_change_behind_a_property_a_method_or_a_slot_recompiles(kernel_of):
    class Hidden:
        __slots__ = ("a", "b")
        doubled = property(lambda self: 2 * self.a)

        def tenfold(self):
            return 10 * self.b

    kernel = kernel_of("out, x: tl.constexpr", "tl.store(out, x.doubled + x.tenfold())")
    x = Hidden()
    for x.a, x.b in [(1, 1), (2, 1), (2, 3)]:
        assert filled(kernel, x)[0] == 2 * x.a + 10 * x.b


def test_nested_arguments_may_change_form_between_launches(kernel_of):
    body = "total = 0\nfor x in xs:\n    total += x if not isinstance(x, tuple) else x[0]\n"
    kernel = kernel_of("out, xs", body + "tl.store(out, total)")
    cases = [((2, 3), 5), ((2, 3, 4), 9), ([2, (7,)], 9), ((np.int8(4), tl.constexpr(6)), 10)]
    for xs, total in [*cases, ((2, 4), 6), ((np.int8(4), tl.constexpr(7)), 11), ((), 0), *cases]:
        assert filled(kernel, xs)[0] == total


def test_a_descriptor_has_a_type_alone_and_in_a_tuple(kernel_of):
    blocks = "x.type.block_type.element_ty.primitive_bitwidth + (x, 1).type[0].block_type.shape[0]"
    kernel = kernel_of("out, x", f"tl.store(out, {blocks})")
    assert filled(kernel, TensorDescriptor.from_tensor(np.arange(8, dtype="i4"), [4]))[0] == 36


def test_a_warm_launch_reads_a_descriptor_afresh_without_dispatching(kernel_of, monkeypatch):
    kernel = kernel_of("out, x", "tl.store(out, tl.sum(x.load([0])))")
    descriptor = TensorDescriptor.from_tensor(np.arange(8), [2])
    assert filled(kernel, descriptor)[0] == 1
    monkeypatch.setattr("anytile.runtime.kernel.form_of", pytest.fail)
    descriptor.block_shape = [4]
    assert filled(kernel, descriptor)[0] == 6
    descriptor.shape, descriptor.base = [3], np.arange(8) * 10
    assert filled(kernel, descriptor)[0] == 30


@triton.jit
def add_small(a, b):
    tl.device_assert(a + b < 100, "too large")
    return a + b


@pytest.mark.parametrize("scans", [False, True])
def test_an_assertion_in_a_combining_function_is_checked(scans):
    @triton.jit(debug=True)
    def kernel(out, x, SCANS: tl.constexpr):
        tile = tl.load(x + tl.arange(0, 5))
        sums = tl.associative_scan(tile, 0, add_small) if SCANS else tl.reduce(tile, 0, add_small)
        tl.store(out, tl.max(sums))

    assert filled(kernel, np.full(5, 19), scans)[0] == 95
    with pytest.raises(KernelAssertionError, match=r"(?s)too large.*a \+ b < 100"):
        filled(kernel, np.full(5, 20), scans)


def test_changing_an_object_that_is_passed_as_a_constant_recompiles(kernel_of):
    kernel, settings = kernel_of("out, x: tl.constexpr", "tl.store(out, x.scale)"), Settings()
    for settings.scale in (2, 5):
        assert filled(kernel, settings)[0] == settings.scale


def test_a_replaced_run_is_called():
    kernel = triton.jit(fill.fn)
    kernel.run = lambda *args, grid, warmup: (args, grid)
    assert kernel[(2,)](1) == ((1,), (2,))


def test_warmup_compiles_without_running():
    out = np.zeros(4, np.int64)
    compiled = fill.warmup(out, 4, N=3, grid=(1,), num_warps=2)
    assert not out.any() and compiled.metadata.num_warps == 2
    assert filled(compiled, 4) == filled(compiled, 4, 3) == [5, 5, 5, 0]


def test_compile_takes_a_signature():
    source = triton.compiler.ASTSource(fill, {"out": "*i64", "value": "i32"}, {"N": 1})
    assert filled(triton.compile(source), 6) == [7, 0, 0, 0]


def test_a_kernel_pickles(tmp_path):
    script = tmp_path / "pickles.py"
    script.write_text(
        "import pickle, anytile.triton as triton\n"
        "@triton.autotune([], [])\n@triton.jit\ndef kernel(x): pass\n"
        "assert pickle.loads(pickle.dumps([kernel, kernel.fn])) == [kernel, kernel.fn]\n"
        "import sys; assert 'torch' not in sys.modules\n"
    )
    subprocess.run([sys.executable, script], check=True)
    assert filled(copy.deepcopy(triton.jit(fill.fn)), 1) == [2, 2, 0, 0]
    assert pickle.loads(pickle.dumps(tl.float16)) == tl.float16


class Span(NamedTuple):
    start: int
    scale: tl.constexpr


@triton.aggregate
class Counter:
    count: tl.tensor
    step: tl.constexpr

    @triton.jit
    def advanced(self):
        return tl.aggregate_replace(self, count=self.count + self.step)


@triton.constexpr_function
def digits(n):
    return len(str(n))


def test_tuples_aggregates_and_functions_are_arguments():
    @triton.jit
    def kernel(out, span, change, *extra):
        counter = Counter(span.start, digits(span.scale))
        for _ in range(extra[0]):
            counter = counter.advanced()
        tl.store(out, change(counter.count))

    assert filled(kernel, Span(5, tl.constexpr(100)), tl.abs, 4)[0] == 17


def test_an_edited_source_is_what_runs():
    kernel = triton.JITFunction(fill.fn)
    kernel._unsafe_update_src(kernel.src.replace("+ OFFSET", "* 3"))
    assert filled(kernel, 4) == [12, 12, 0, 0]


def test_assertions_are_checked_only_when_debugging(kernel_of):
    kernel = kernel_of("out, n", "assert n < 3, 'too many'")
    filled(kernel, 5)
    filled(kernel, 2, debug=True)
    with pytest.raises(KernelAssertionError, match=r"kernel0\.py:8: too many"):
        filled(kernel, 5, debug=True)


def test_prints_show_each_element(kernel_of, capfd):
    filled(
        kernel_of("out", "print('i', tl.arange(0, 2) * 0.5)\ntl.device_print('n', 26, hex=True)")
    )
    assert capfd.readouterr().out.splitlines() == [
        "pid (0, 0, 0) idx (0) i: 0.000000",
        "pid (0, 0, 0) idx (1) i: 0.500000",
        "pid (0, 0, 0) idx () n: 0x0000001a",
    ]


class Pointer:
    def __init__(self, array, offset, holds):
        self.dtype, self._address = array.dtype, array.ctypes.data + offset * array.itemsize
        self._held = array if holds else None

    def data_ptr(self):
        return self._address


@pytest.mark.parametrize("holds", [True, False])
def test_anything_with_an_address_and_a_type_is_an_array(kernel_of, holds):
    kernel = kernel_of("x, y, n", "for i in range(n):\n    tl.store(x - i, tl.load(y + i) + 10)")
    x = np.arange(4, dtype=np.int16)
    kernel[(1,)](Pointer(x, 3, holds), x, 4)
    assert x.tolist() == [20, 21, 11, 10]
    if holds:
        with pytest.raises(OutOfBoundsError):
            kernel[(1,)](Pointer(x, 2, holds), x, 4)


def test_the_cache_key_covers_the_functions_that_are_called():
    @triton.jit
    def helper(x):
        return x + 1

    @triton.jit
    def kernel(x):
        tl.store(x, helper(tl.load(x)))

    before = kernel.cache_key
    helper._unsafe_update_src(helper.src.replace("1", "2"))
    assert kernel.cache_key != before


def test_a_library_can_make_one_kernel_from_the_text_of_another():
    step = 5

    @triton.jit(repr=lambda specialization: "named")
    def kernel(x):
        tl.store(x, step)

    text, scope = kernel.src.replace("step", "step + 1"), kernel.get_capture_scope()
    exec("def placeholder(x): pass", scope)
    derived = triton.JITFunction(scope["placeholder"], repr=kernel.repr)
    derived._unsafe_update_src(text)
    derived.starting_line_number = kernel.starting_line_number
    derived[(1,)](x := np.zeros(1, np.int32))
    assert x == 6 and derived.repr(None) == "named"
    assert kernel.raw_src[kernel.def_file_line_number - kernel.starting_line_number][4:7] == "def"
