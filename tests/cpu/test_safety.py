import re
import warnings
from dataclasses import replace

import numpy as np
import pytest

from anytile import ir, runtime
from anytile.errors import CompileError, OutOfBoundsError, OutOfBoundsWarning
from tests.support.building import at, kernel, load, store

INDICES = {
    "scalar": lambda n: n,
    "row": lambda n: ir.iota(32, n.dtype) + (n - 31),
    "strided": lambda n: ir.iota(16, n.dtype) * 2 + (n - 30),
    "backwards": lambda n: n - ir.iota(32, n.dtype),
    "block": lambda n: ir.reshape(ir.iota(32, n.dtype), (4, 8)) + (n - 31),
    "gather": lambda n: (ir.iota(32, n.dtype) ^ 1) + (n - 31),
    "run in a gather": lambda n: (ir.iota(32, n.dtype) ^ 16) + (n - 31),
    "short runs in a gather": lambda n: (ir.iota(32, n.dtype) ^ 12) + (n - 31),
}


@pytest.fixture
def fenced():
    """An array of 64 whose storage is its own, and the memory round it."""
    memory = np.zeros(256, np.float32)
    return np.frombuffer(memoryview(memory)[96:160], np.float32), memory


@pytest.mark.parametrize("writer", ["store", "atomic"])
@pytest.mark.parametrize("form", INDICES)
def test_an_out_of_bounds_write_is_dropped_and_raises(form, writer, fenced):
    @kernel
    def write(x, last):
        access, one = at(x, INDICES[form](last)), ir.constant(1, ir.F32)
        ir.store(access, one) if writer == "store" else ir.atomic("add", access, one)

    x, memory = fenced
    for last in (64, -1, 1 << 40, -(1 << 61) + 500):
        with pytest.raises(OutOfBoundsError, match="writes outside `x`"):
            write.launch((1,), (x, last))
        assert not memory[:96].any() and not memory[160:].any()
    write.launch((1,), (x, 63))
    assert x[63] >= 1


@pytest.mark.parametrize("form", INDICES)
def test_a_read_only_array_is_never_written(form):
    @kernel
    def write(x, last):
        store(x, INDICES[form](last), last)

    x = np.zeros(64, np.float32)
    x.flags.writeable = False
    with pytest.raises(OutOfBoundsError, match="`x`, which is read-only"):
        write.launch((1,), (x, 63))
    assert not x.any()


@pytest.mark.parametrize("form", INDICES)
def test_an_out_of_bounds_read_gives_zero_and_warns_once(form, fenced):
    @kernel
    def total(x, out, last):
        store(out, ir.as_i64(0), ir.reduce_all("min", load(x, INDICES[form](last))))

    (x, memory), out = fenced, np.ones(1, np.float32)
    memory[:] = 5
    with pytest.warns(OutOfBoundsWarning, match="reads outside `x`: at byte 256"):
        total.launch((1,), (x, out, 64))
    assert out[0] == 0
    with warnings.catch_warnings(action="error"):
        total.launch((1,), (x, out, 64))


@pytest.mark.parametrize("simulator", ["", "1"])
def test_one_launch_names_every_array_that_it_reads_outside(simulator):
    @kernel
    def copy(x, y, z, out):
        chosen = replace(y, base=ir.select(ir.equal(ir.program_id(0), 0), y.base, z.base))
        store(out, ir.iota(4), load(x, ir.iota(4)) + load(chosen, ir.iota(4)))

    arrays = [np.ones(size, np.float32) for size in (3, 1, 2, 3)]
    with (
        runtime.interpreting(simulator),
        pytest.warns(OutOfBoundsWarning) as seen,
        pytest.raises(OutOfBoundsError, match="writes outside `out`"),
    ):
        copy.launch((64,), arrays)
    assert re.findall("`(.)`", " ".join(str(x.message) for x in seen)) == ["x", "y", "z"]


def test_a_stride_that_overflows_back_into_the_array_is_tested_lane_by_lane(fenced):
    @kernel
    def write(x, stride):
        store(x, ir.iota(5, ir.I64) * stride, ir.constant(1, ir.F32))

    with pytest.raises(OutOfBoundsError):
        write.launch((1,), (fenced[0], 1 << 60))
    assert fenced[1].sum() == 1


def test_each_lane_stays_in_the_array_that_it_chose():
    @kernel
    def choose(a, b, n):
        i = ir.iota(8, ir.I64)
        base = ir.select(ir.iota(8) < n, a.base, b.base)
        ir.store(ir.Access.gather(base, i * 8), i)

    a, b = np.zeros(4, np.int64), np.zeros(8, np.int64)
    choose.launch((1,), (a, b, 3))
    assert (a.tolist(), b.tolist()) == ([0, 1, 2, 0], [0, 0, 0, 3, 4, 5, 6, 7])
    with pytest.raises(OutOfBoundsError, match="outside `a`"):
        choose.launch((1,), (a, b, 5))


def test_scratch_and_null_pointers_are_tested():
    @kernel
    def write(offset, in_scratch):
        scratch = ir.emit("scratch", (), [(ir.MEMORY, ())], bytes=16).result
        ir.store(
            ir.Access.gather(ir.select(in_scratch, scratch, ir.ABSOLUTE), ir.as_i64(offset)), offset
        )

    write.launch((1,), (12, True))
    with pytest.raises(OutOfBoundsError, match="outside a local buffer"):
        write.launch((1,), (13, True))
    with pytest.raises(OutOfBoundsError, match="address 0x0"):
        write.launch((1,), (0, False))


def test_inline_ptx_without_operands_is_refused_between_a_load_and_its_use():
    @kernel
    def add_processor(x):
        row = load(x, ir.iota(8))
        asm = ir.emit("asm", (), [(ir.I32, ())], text="mov.u32 $0, %smid;", constraints="=r")
        store(x, ir.iota(8), row + asm.result)

    with pytest.raises(CompileError, match="only run on an NVIDIA GPU"):
        add_processor.launch((1,), [np.zeros(8, np.int32)])


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
def test_every_second_element_is_read_up_to_the_arrays_end(dtype):
    @kernel
    def alternate(x, out, low, high):
        i = ir.iota(200)
        store(out, i, load(x, 2 * i, (low <= i) & (i < high)))

    for low, high in [(0, 200), (0, 64), (0, 65), (3, 131), (3, 132), (9, 10)]:
        x, (out, expected) = np.arange(2 * high - 1).astype(dtype), np.zeros((2, 200), dtype)
        alternate.launch((1,), (x, out, low, high))
        expected[low:high] = x[2 * low :: 2]
        np.testing.assert_array_equal(out, expected)
