"""C cannot run a hook, so it does the work of one that zeroes, and refuses most others."""

import functools
from pathlib import Path

import numpy as np
import pytest

import anytile.triton.language as tl
from anytile import cpu, cuda, export, llvm, triton
from anytile.errors import CompileError
from anytile.export.status import Status
from anytile.triton.tools.tensor_descriptor import TensorDescriptor
from tests.export.harness import Loaded, aligned, needs_gcc, recorded

OTHERS = {"out": np.ones(4)}


def add_one(out, B: tl.constexpr):
    tl.atomic_add(out + tl.arange(0, B), 1)


def by_item(named):
    named["out"][:] = 1


def in_part(named):
    named["out"][:4] = 0


def of_another_array(named):
    named = OTHERS
    named["out"].fill(0)


def by_a_value(named):
    if named["out"][0]:
        named["out"].fill(0)


def in_place(named):
    out = named["out"]
    out *= 0


def by_helper(named):
    by_item(named)


def by_a_builtins_name(named, len=by_item):
    len(named)


def build(kernel, **constants):
    launches = recorded(lambda: kernel[(1,)](aligned(16, np.int32), **constants))
    return export.build_library("k", launches, cpu.Target(llvm.host()))


@pytest.mark.parametrize("counts", [[16], [8, 16]])
@pytest.mark.parametrize(
    "hook",
    [by_item, in_part, of_another_array, by_a_value, in_place, by_helper, by_a_builtins_name],
)
def test_a_configurations_hook_that_may_write_is_refused_at_its_line(hook, counts):
    configs = [triton.Config({"B": x}, pre_hook=hook) for x in counts]
    line = hook.__code__.co_firstlineno
    with pytest.raises(CompileError, match=f"test_hooks.py:{line}: add_one cannot be exported"):
        build(triton.autotune(configs, [])(triton.jit(add_one)))


def test_so_is_a_kernels_own_hook_and_one_without_source():
    kernel = triton.jit(add_one)
    kernel.add_pre_run_hook(functools.partial(lambda value, out, B: out.fill(value), 0))
    with pytest.raises(CompileError, match="C cannot run the hook"):
        build(kernel, B=16)


def init_to_zero(*names):
    return lambda named: [named[x].fill(0) for x in names if named[x] is not None]


def zero_if_split(named):
    if named["SPLIT"] > 1:
        named["out"][...] = 0


def zero_if_long(named):
    if named["n"] > 1:
        named["out"][:] = 0


def summing(hook):
    @triton.autotune([triton.Config({"SPLIT": 2}, pre_hook=hook)], [])
    @triton.jit
    def total(x, out, absent, n, SPLIT: tl.constexpr):
        i = tl.program_id(0) * 16 + tl.arange(0, 16)
        tl.atomic_add(out + i % 4, tl.load(x + i, i < n, 0))

    return total


@needs_gcc
@pytest.mark.parametrize("hook", [init_to_zero("out", "absent"), zero_if_split])
def test_a_call_zeroes_what_the_hook_did(hook, tmp_path):
    (x := aligned(32, np.int32)).fill(1)
    kernel, out = summing(hook), aligned(8, np.int32)
    launches = recorded(lambda: kernel[(2,)](x, out[:4], None, 32))
    call = Loaded(launches, cpu.Target(llvm.host()), tmp_path)
    assert "first zeroes all the bytes of: out." in call.header
    for programs, n, status, sums in [
        (2, 32, Status.OK, 8),
        (0, 0, Status.OK, 0),
        (2, 31, Status.BAD_SIZE, 9),
        (0, 31, Status.BAD_SIZE, 9),
    ]:
        out.fill(9)
        assert call("total", programs, 1, 1, x, out[:4], n) == status
        assert out.tolist() == [sums] * 4 + [9] * 4
    assert call("total", 2, 1, 1, x, x[:4], 32) == Status.OVERLAP and x.all()


@needs_gcc
def test_a_gpus_call_zeroes_on_its_stream(tmp_path):
    kernel, x, out = summing(zero_if_split), aligned(32, np.int32), aligned(4, np.int32)
    launches = recorded(lambda: kernel[(2,)](x, out, None, 32))
    driver = Path(__file__).with_name("driver.c")
    call = Loaded(launches, cuda.Target(cuda.arch_of(90)), tmp_path, driver)
    out.fill(9)
    assert call("total", 7, 2, 1, 1, x, out, 32) == Status.OK and not out.any()
    assert call("total", 8, 2, 1, 1, x, out, 32) == Status.DRIVER + 1


@pytest.mark.parametrize("case", ["by a run-time number", "strided", "not always"])
def test_zeroing_that_c_could_not_repeat_is_refused(case):
    def program():
        kernel[(2,)](x, out[::2] if case == "strided" else out, None, 32)
        if case == "not always":
            kernel.fn[(1,)](x, out, None, 16, **kernel.configs[0].all_kwargs())

    kernel = summing(zero_if_long if case == "by a run-time number" else zero_if_split)
    x, out = aligned(32, np.int32), aligned(8, np.int32)
    with pytest.raises(CompileError, match="C cannot run the hook"):
        export.build_library("k", recorded(program), cpu.Target(llvm.host()))


def shape_blocks(named):
    if not isinstance(named["out"], TensorDescriptor):
        return
    named["out"].block_shape = [max(named.get("B", 1), 4)]


@needs_gcc
def test_a_hook_that_shapes_blocks_is_compiled_in(tmp_path):
    @triton.autotune([triton.Config({"B": 8}, pre_hook=shape_blocks)], [])
    @triton.jit
    def fill(out, B: tl.constexpr):
        out.store([0], tl.full([B], 7, tl.int32))

    descriptor = TensorDescriptor.from_tensor(aligned(16, np.int32), [4])
    call = Loaded(recorded(lambda: fill[(1,)](descriptor)), cpu.Target(llvm.host()), tmp_path)
    (out := aligned(16, np.int32)).fill(0)
    assert call("fill", 1, 1, 1, out, 16, 1) == Status.OK
    assert out.tolist() == [7] * 8 + [0] * 8
