"""Kernels that load their pointers and strides from tables, and test how those are aligned."""

import numpy as np
import pytest

import anytile.triton as triton
import anytile.triton.language as tl
from anytile.errors import CompileError
from tests.cuda.harness import copies


@triton.jit
def products(pointers, sizes, out, count):
    i = tl.arange(0, 32)
    for group in range(count):
        rows, stride = tl.load(sizes + 2 * group), tl.load(sizes + 2 * group + 1)
        offsets, is_row = i[:, None] * stride + i[None, :], i[:, None] < rows
        a = tl.load(pointers + 2 * group).to(tl.pointer_type(tl.float16))
        b = tl.load(pointers + 2 * group + 1).to(tl.pointer_type(tl.float16))
        total = tl.zeros((32, 32), tl.float32)
        for k in range(0, 96, 32):
            left, right = tl.load(a + offsets + k, is_row, 0), tl.load(b + offsets + k)
            total = tl.dot(left, tl.trans(right), total)
        tl.store(out + group * 1024 + i[:, None] * 32 + i[None, :], total)


# Each group's rows, its stride, and where in their arrays its two matrices start.
GROUPS = [(32, 96, 0, 0), (7, 112, 8, 16), (32, 97, 0, 0), (32, 96, 1, 0), (0, 96, 0, 4)]


def multiply_groups(to_device):
    rng, expected, pointers, kept = np.random.default_rng(0), [], [], []
    for rows, stride, *starts in GROUPS:
        arrays = copies([*rng.integers(-3, 4, (2, 4096)).astype(np.float16)])
        pairs = list(zip(arrays, starts, strict=True))
        a, b = (x[at:][: 32 * stride].reshape(32, -1)[:, :96].astype(float) for x, at in pairs)
        expected.append(np.where(np.arange(32)[:, None] < rows, a @ b.T, 0))
        for x, at in pairs:
            kept.append(x := to_device(x))
            pointers.append((x.ctypes.data if isinstance(x, np.ndarray) else x.data_ptr()) + 2 * at)
    out = to_device(np.zeros((len(GROUPS), 32, 32), np.float32))
    tables = np.int64(pointers), np.int32([x[:2] for x in GROUPS])
    products[(1,)](*map(to_device, tables), out, len(GROUPS))
    assert out.tolist() == np.array(expected).tolist()


def test_aligned_groups_are_copied_in_vectors_and_the_others_are_right_too(texts):
    multiply_groups(lambda x: x)
    assert "cp.async.cg" in texts[0]


@triton.jit
def sums(pointers, out, SIZE: tl.constexpr, BY_THREAD: tl.constexpr):
    entry = tl.program_id(0)
    if BY_THREAD:
        entry += tl.inline_asm_elementwise("mov.u32 $0, %tid.x;", "=r", [], tl.int32, True, 1) // 64
    row = tl.load(pointers + entry).to(tl.pointer_type(tl.float32))
    tl.store(out + tl.program_id(0), tl.sum(tl.load(row + tl.arange(0, SIZE))))


def test_programs_that_share_a_warp_may_differ_in_alignment(texts):
    x, out = np.arange(8192, dtype=np.float32), np.zeros(2048, np.float32)
    starts = np.arange(2048) * 3
    sums[(2048,)](x.ctypes.data + 4 * starts, out, 16, False)
    assert out.tolist() == (16 * starts + 120).tolist()


def test_threads_that_load_their_own_pointers_are_not_parted(texts):
    with pytest.raises(CompileError, match="cannot be interpreted"):  # once it has compiled
        sums[(1,)](np.zeros(2, np.int64), np.zeros(1, np.float32), 1024, True)
    assert "bar.sync" in texts[0] and " bra " not in texts[0]


@pytest.mark.gpu
def test_on_a_card():
    import torch

    multiply_groups(lambda x: torch.from_numpy(x).cuda())
