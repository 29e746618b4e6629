"""Loads of what the program has just loaded or stored."""

import numpy as np
import pytest

from anytile import ir
from anytile.gpu.tiles.forwarding import forward_tiles
from tests.cuda.harness import build, random_array, whole
from tests.support.building import named

SHAPE = 4, 32


def rows(base, n, start=0, stride=96):
    return ir.Access.view(base, SHAPE, start, [stride, 4], [0, 0], [4, n])


def filled(access, fill):
    return ir.load(access, ir.I32, ir.constant(fill, ir.I32))


def reloading(between):
    def body(x, y, out, n):
        first = filled(rows(x, n), 1)
        between(x, y, n, first)
        ir.store(whole(out, SHAPE, ir.I32), first * 3 + filled(rows(x, n), 2))

    return body


def reading_back(length, stride):
    def body(x, y, out, n):
        ir.store(rows(y, length, 0, stride), ir.coordinates(SHAPE, 1) * (stride == 0) + 5)
        ir.emit("barrier")
        ir.store(whole(out, SHAPE, ir.I32), filled(rows(y, length, 0, stride), 7))

    return body


def in_a_loop(x, y, n, first):
    ir.for_(0, n, 16, [], lambda i, _: ir.store(rows(x, 8), first + i))


CASES = {  # with the groups of the arrays, and how many loads are left
    "again": (reloading(lambda *_: None), None, 1),
    "past another array": (reloading(lambda x, y, n, t: ir.store(rows(y, 8), t + 1)), None, 1),
    "past an alias": (reloading(lambda x, y, n, t: ir.store(rows(y, 8), t + 1)), [0, 0, 2, 3], 2),
    "past a shifted store": (reloading(lambda x, y, n, t: ir.store(rows(x, 8, 4), t)), None, 2),
    "past a loop that stores": (reloading(in_a_loop), None, 2),
    "read back": (reading_back(24, 96), None, 0),
    "rows that overlap": (reading_back(25, 96), None, 1),
    "rows that coincide": (reading_back(24, 0), None, 1),
}


@pytest.mark.parametrize("name", CASES)
def test_a_load_is_spared_only_if_nothing_can_have_changed(check, name):
    body, groups, loads = CASES[name]
    x = random_array(128, ir.I32)
    arguments = x, x if groups else random_array(128, ir.I32, 1), np.zeros(SHAPE, np.int32), 21
    assert len(named(forward_tiles(build(body, arguments, groups)), "load")) == loads
    check(body, *arguments, groups=groups)
