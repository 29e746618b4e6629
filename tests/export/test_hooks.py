"""C cannot run a hook, so only one that changes nothing but block shapes may be left out."""

import functools

import numpy as np
import pytest

import anytile.triton.language as tl
from anytile import cpu, export, llvm, triton
from anytile.errors import CompileError
from anytile.export.status import Status
from anytile.triton.tools.tensor_descriptor import TensorDescriptor
from tests.export.harness import Loaded, aligned, needs_gcc, recorded


def add_one(out, B: tl.constexpr):
    tl.atomic_add(out + tl.arange(0, B), 1)


def by_item(named):
    named["out"][:] = 0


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
    "hook", [by_item, in_place, by_helper, by_a_builtins_name, lambda named: named["out"].fill(0)]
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
