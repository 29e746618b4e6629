"""Scratch whose rows are swizzled, where its threads would otherwise meet in a few banks."""

from dataclasses import replace

import numpy as np
import pytest

from anytile import ir, passes
from anytile.cuda import Overrides, ThreadMapping, arch_of, compiler
from anytile.gpu.shared_memory.banks import WarpAccess, choose_swizzle, swizzle
from tests.cuda.harness import build, random_array, whole
from tests.support.building import named


def test_the_swizzle_keeps_each_vector_whole_and_in_its_row():
    offsets = np.arange(1 << 16)
    moved = swizzle(offsets, 3)
    assert sorted(moved) == [*offsets] and (moved // 128 == offsets // 128).all()
    assert (moved % 16 == offsets % 16).all()


@pytest.mark.parametrize(
    ("stride", "size", "digits"),
    [(16, 16, 0), (128, 16, 1), (144, 16, 0), (128, 4, 1), (0, 4, 0), (1024, 16, 2), (4096, 16, 3)],
)
def test_only_conflicts_are_worth_it(stride, size, digits):
    assert choose_swizzle([WarpAccess(np.arange(32) * stride, size, 1)]) == digits


def exchanging(pitch, escapes=False):
    """Each thread writes a row and reads another's, and then the program reads where it is told."""

    def body(source, places, target):
        scratch = ir.emit("scratch", (), [(ir.MEMORY, ())], bytes=64 * pitch).result
        rows = ir.Access.view(scratch, (64, 32), 0, [pitch, 4], [0, 0], [64, 32])
        ir.store(rows, ir.load(whole(source, (64, 32), ir.I32), ir.I32), threads=64)
        others = replace(
            rows, start=ir.as_i64(63 * pitch), strides=(-rows.strides[0], rows.strides[1])
        )
        tile = ir.load(others, ir.I32, threads=64)
        place = ir.as_i64(ir.load(whole(places, (64, 32), ir.I32), ir.I32))
        base = ir.select(place > 9, *(ir.broadcast(x, (64, 32)) for x in (scratch, source)))
        offsets = (place >> 5) * pitch + (place & 31) * 4
        tile += ir.load(ir.Access.gather(base if escapes else scratch, offsets), ir.I32)
        ir.store(whole(target, (64, 32), ir.I32), tile)

    places = np.random.default_rng(0).integers(0, 2048, (64, 32), np.int32)
    return body, random_array((64, 32), ir.I32), places, np.zeros((64, 32), np.int32)


@pytest.mark.parametrize(
    ("pitch", "escapes", "is_swizzled"),
    [(128, False, True), (144, False, False), (128, True, False)],
)
def test_scratch_is_swizzled_unless_its_address_escapes(check, pitch, escapes, is_swizzled):
    body, *arguments = exchanging(pitch, escapes)
    given = Overrides(ThreadMapping(64))
    lowered = compiler.plan_and_lower(build(body, arguments), passes.Hints(), arch_of(90), given)
    masks = [op for op in named(lowered.threads, "and") if ir.equals(op.operands[1], 112)]
    assert any(op.operands[0].defined_by("shr") for op in masks) == is_swizzled
    check(body, *arguments, thread_mapping=given.mapping)
