import itertools

import numpy as np
import pytest

import anytile.triton as triton
import anytile.triton.language as tl
from anytile import runtime
from anytile.check.extents import Argument


def test_a_finding_has_its_program_lane_index_and_count(verify):
    read, write = verify("""
        @triton.jit
        def k(x, out, n):
            i = tl.program_id(1) * 32 + tl.arange(0, 32)
            v = tl.load(x + i)  # out-of-bounds
            tl.store(out + i, v, mask=i <= n)  # out-of-bounds
        k[(1, 4)](np.ones(100, f32), np.ones(100, f32), 100)
    """)
    assert (read.program, read.lane, read.argument, read.index) == ((0, 3), (4,), "x", (100,))
    assert (read.count, write.count, write.argument) == (28, 1, "out")


def test_a_slice_has_only_its_own_elements(verify):
    gap, beyond = verify("""
        @triton.jit
        def k(x, out):
            i = tl.arange(0, 8)
            v = tl.load(x + i)  # out-of-bounds
            tl.store(out + i - 1, v)  # out-of-bounds
        storage = np.zeros(16, f32)
        k[(1,)](np.ones((4, 8), f32)[:, :6], storage[4:12])
        assert storage[3] == 1  # as it is unchecked
    """)
    assert "gap" in gap.message and (gap.index, beyond.index) == ((6,), (-1,))


def test_arrays_at_one_address_keep_their_own_shapes_through_a_choice(verify):
    (finding,) = verify("""
        @triton.jit
        def k(short, whole, out):
            i = tl.arange(0, 8)
            tl.store(out + i, tl.load(whole + i) + tl.load(tl.where(i < 4, short, whole) + i))
            p = whole
            for _ in range(tl.num_programs(0)):
                p = short
            tl.store(out + i, tl.load(p + i))  # out-of-bounds
        x = np.ones(8, f32)
        k[(1,)](x[:4], x, np.ones(8, f32))
    """)
    assert finding.argument == "short"


def test_an_unused_load_a_read_only_array_and_a_null_pointer(verify):
    verify("""
        @triton.jit
        def k(x, frozen, zero):
            tl.load(x + 4)  # out-of-bounds
            tl.atomic_add(frozen, 1)  # out-of-bounds
            tl.store(zero.to(tl.int64).to(tl.pointer_type(tl.int32)), 1)  # out-of-bounds
        frozen = np.zeros(1, i32)
        frozen.flags.writeable = False
        k[(1,)](np.ones(4, f32), frozen, 0)
        assert frozen[0] == 0
    """)


def test_a_cutile_tile_may_be_partly_outside_but_not_wholly(verify):
    (finding,) = verify("""
        @ct.kernel
        def k(x, out):
            tile = ct.load(x, (0, ct.bid(0)), (4, 8))  # out-of-bounds
            columns = ct.bid(0) * 8 + ct.arange(8, dtype=ct.int32)
            ct.scatter(out, (0, columns), ct.extract(tile, (0, 0), (1, 8)).reshape(8))
        ct.launch(None, (3,), k, (np.ones((3, 10), f32), np.ones((3, 10), f32)))
    """)
    assert (finding.argument, finding.index, finding.program) == ("x", (0, 2), (2,))


def test_tilelang_pads_global_tensors_but_not_buffers_on_chip(verify):
    (finding,) = verify("""
        @T.prim_func
        def k(x: T.Tensor((30,), "float32"), out: T.Tensor((30,), "float32")):
            with T.Kernel(1):
                s = T.alloc_shared((32,), "float32")
                T.copy(x[0], s)
                for i in T.Parallel(32):
                    out[i] = T.if_then_else(i > 0, s[i - 1], 0) + x[i + 5]
                    if i < 31 and s[i + 1] > 0:
                        out[i] += 1
                    out[i] += s[i + 1]  # out-of-bounds
        tilelang.compile(k)(np.ones(30, f32), np.ones(30, f32))
    """)
    assert (finding.argument, finding.index) == ("s", (32,))


def _strided(rng):
    x = np.zeros((4, 5, 6), np.int16).transpose(rng.permutation(3))
    cuts = [slice(*sorted(rng.integers(0, n + 1, 2)), rng.integers(1, 3)) for n in x.shape]
    x = np.flip(
        x[tuple(slice(None) if rng.random() < 0.4 else cut for cut in cuts)], rng.integers(3)
    )
    if x.size and rng.random() < 0.3:
        x = np.lib.stride_tricks.sliding_window_view(x, min(2, x.shape[0]), 0)
    return np.broadcast_to(x, (2, *x.shape)) if rng.random() < 0.2 else x


def _offsets(x):
    return {
        int(np.dot(index, x.strides)): index for index in itertools.product(*map(range, x.shape))
    }


@triton.jit
def _probe(x, first, LANES: tl.constexpr):
    tl.load(x + first + tl.arange(0, LANES))


@pytest.mark.parametrize("seed", range(60))
def test_exactly_the_lanes_that_miss_a_strided_array_are_counted(seed):
    x = _strided(np.random.default_rng(seed))
    with runtime.checking() as record:
        _probe[(1,)](x, -128, 256)
    assert [finding.count for finding in record.findings] == [256 - len(_offsets(x))]
    array = Argument(0, True, x.shape, tuple(s // 2 for s in x.strides), 2)
    for offset in _offsets(x) if x.ndim == 3 else ():
        assert np.dot(array.index_of(offset), x.strides) == offset


def test_a_bare_pointer_may_reach_any_memory(verify):
    verify("""
        x = np.zeros(8, f32)
        class Pointer:
            dtype = tl.float32
            def data_ptr(self):
                return x.ctypes.data
        @triton.jit
        def k(p):
            tl.store(p + tl.program_id(0), 1.0)
        k[(8,)](Pointer())
        assert x.all()
    """)


def test_a_block_pointer_must_keep_to_its_shape_along_the_axes_that_it_does_not_check(verify):
    (finding,) = verify("""
        @triton.jit
        def k(x, cols):
            p = tl.make_block_ptr(x, (3, cols), (8, 1), (0, 0), (4, 8), (1, 0))
            tl.store(p, tl.load(p, boundary_check=(0, 1)), boundary_check=(0, 1))
            tl.load(p, boundary_check=(0,))  # out-of-bounds
            tl.load(tl.advance(p, (3, 0)), boundary_check=(0,))
        for cols in (8, 6):
            k[(1,)](np.ones((3, 8), f32), cols)
    """)
    assert (finding.argument, finding.index, finding.count) == ("x", (0, 6), 6)
