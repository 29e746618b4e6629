"""A user's inline PTX sees the threads and blocks that the launch asked for."""

import re

import numpy as np
import pytest

import anytile.triton as triton
import anytile.triton.language as tl
from anytile.errors import CompileError


@triton.jit
def _reverse_bits(x, y):
    i = tl.arange(0, 256)
    text: tl.constexpr = "{ .reg .b32 t; brev.b32 $0, $2; mov.u32 t, %nsmid; min.u32 $1, t, 1; }"
    types: tl.constexpr = (tl.int32, tl.int32)
    bits, ones = tl.inline_asm_elementwise(text, "=r,=r,r", [tl.load(x + i)], types, True, 1)
    tl.store(x + i, bits + ones)
    tl.store(y, tl.inline_asm_elementwise("mov.u32 $0, %nsmid;", "=r", [], tl.int32, False, 1))


def test_inline_ptx_is_compiled_and_not_simulated(texts):
    with pytest.raises(CompileError, match="cannot be interpreted"):
        _reverse_bits[(1,)](np.zeros(256, np.int32), np.zeros(1, np.int32))
    assert texts[0].count("brev.b32") == 256 // 128


@pytest.mark.gpu
def test_inline_ptx_runs_as_written():
    import torch

    x, y = (torch.arange(n, dtype=torch.int32, device="cuda") for n in (256, 1))
    _reverse_bits[(1,)](x, y)
    assert [v % 2**32 for v in x.tolist()] == [int(f"{i:032b}"[::-1], 2) + 1 for i in range(256)]
    assert y.item() >= torch.cuda.get_device_properties(0).multi_processor_count


@triton.jit
def _special(TEXT: tl.constexpr):
    return tl.inline_asm_elementwise(TEXT, "=r", [], tl.int32, True, 1)


@triton.jit
def _name_of(out, TEXT: tl.constexpr):
    tl.store(out + tl.program_id(0), _special(TEXT))


@triton.jit
def _count_threads(count):
    text: tl.constexpr = "red.global.add.u32 [$1], 1; mov.u32 $0, 0;"
    tl.inline_asm_elementwise(text, "=r,l", [count], tl.int32, False, 1)


@triton.jit
def _store_by_thread(out):
    thread = _special("mov.u32 $0, %tid.x;")
    text: tl.constexpr = "st.global.u32 [$1], $2; mov.u32 $0, 0;"
    tl.inline_asm_elementwise(text, "=r,l,r", [out + thread, thread], tl.int32, False, 1)


@triton.jit
def _first_thread_adds(x, total, IS_COLLECTIVE: tl.constexpr):
    i = tl.arange(0, 256)
    tl.store(x + i, i)
    if _special("mov.u32 $0, %tid.x;") == 0:
        tl.atomic_add(total, tl.sum(i * tl.load(x)) if IS_COLLECTIVE else tl.load(x + 255))


def _ptx_of(texts, launch):
    with pytest.raises(CompileError, match="cannot be interpreted"):
        launch(np.zeros(256, np.int32))
    return texts[-1]


@pytest.mark.parametrize("warps", [1, 4, 8])
@pytest.mark.parametrize("name", ["%tid.x", "%ctaid.x", "%ntid.x", "%nctaid.x", "%laneid"])
def test_a_special_register_makes_the_program_a_block(texts, name, warps):
    ptx = _ptx_of(texts, lambda x: _name_of[(256,)](x, f"mov.u32 $0, {name};", num_warps=warps))
    assert re.search(r"\.maxntid (\d+)", ptx)[1] == str(32 * warps)
    assert "exit" not in ptx and ptx.count("ret;") == 1  # no thread is left without a program


def test_a_store_at_each_threads_own_address_is_left_as_written(texts):
    assert re.search(r"^\s*st.global.u32", _ptx_of(texts, _store_by_thread[(1,)]), re.M)


def test_no_barrier_is_put_where_threads_part_ways(texts):
    ptx = _ptx_of(texts, lambda x: _first_thread_adds[(1,)](x, x[:1].copy(), False))
    assert ptx.rindex("bar.sync") < ptx.index(" bra ")
    with pytest.raises(CompileError, match=r"only some of them get here\n.*tl.sum"):
        _first_thread_adds[(1,)](np.zeros(256, np.int32), np.zeros(1, np.int32), True)


@triton.jit
def _branch_on_a_result(x, SOURCE: tl.constexpr):
    thread, n = _special("mov.u32 $0, %tid.x;"), 0
    if SOURCE == "if":
        if thread == 0:
            n = tl.load(x)
    elif SOURCE == "for":
        for _ in range(thread):
            n += 2
    else:
        while n < thread:
            n += 2
    if n > 0:
        tl.store(x + 1, tl.load(x + 2))
        tl.store(x + 3, tl.load(x + 4))


@pytest.mark.parametrize("source", ["if", "for", "while"])
def test_threads_part_ways_again_at_a_result_that_differs(texts, source):
    ptx = _ptx_of(texts, lambda x: _branch_on_a_result[(1,)](x, source))
    assert "bar.sync" not in ptx[ptx.rindex(" bra ") :]


@pytest.mark.gpu
@pytest.mark.parametrize("warps", [1, 4])
def test_the_threads_on_a_card(warps):
    import torch

    def result_of(kernel, programs, *rest):
        x = torch.zeros(4096, dtype=torch.int32, device="cuda")
        kernel[(programs,)](x, *rest, num_warps=warps)
        return x.tolist()

    threads = 32 * warps
    assert result_of(_name_of, 4096, "mov.u32 $0, %ctaid.x;") == list(range(4096))
    assert result_of(_name_of, 4096, "mov.u32 $0, %ntid.x;") == [threads] * 4096
    assert result_of(_count_threads, 100)[0] == 100 * threads
    assert result_of(_store_by_thread, 1)[: threads + 1] == [*range(threads), 0]
    total = torch.zeros(1, dtype=torch.int32, device="cuda")
    result_of(_first_thread_adds, 3, total, False)
    assert total.item() == 3 * 255


@triton.jit
def _sum_of_differences(a, b):
    return tl.inline_asm_elementwise("sad.u32 $0, $1, 0, $2;", "=r,r,r", [a, b], tl.int32, True, 1)


def test_ptx_with_no_translation_combines_on_a_gpu(texts):
    @triton.jit
    def total(x):
        tl.store(x, tl.reduce(tl.load(x + tl.arange(0, 256)), 0, _sum_of_differences))

    with pytest.raises(CompileError, match="cannot be interpreted"):
        total[(1,)](np.zeros(256, np.int32))
    assert "sad.u32" in texts[0]
