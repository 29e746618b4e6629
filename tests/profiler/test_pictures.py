import numpy as np
import pytest

import anytile.triton as triton
import anytile.triton.language as tl


@triton.jit
def tiles(x, out, M, N, x0, x1, MASKS: tl.constexpr):
    m = tl.program_id(0) * 4 + tl.arange(0, 4)[:, None]
    n = tl.program_id(1) * 4 + tl.arange(0, 4)[None, :]
    live = (m < M) & (n < N)
    tl.store(out + m * N + n, tl.load(x + m * x0 + n * x1, mask=live if MASKS else None), live)


def pictures_of(profile, x, masks=True):
    out, strides = np.zeros(x.shape, np.float32), [s // 4 for s in x.strides]
    grid = [triton.cdiv(n, 4) for n in x.shape]
    found = profile(lambda: tiles[grid](x, out, *x.shape, *strides, masks), draws=True)
    return found.kernels[0].pictures


def cells(plane):
    """As (row, column). The first row of a plane lies before the array."""
    return {(int(row) - 1, int(column)) for row, column in np.argwhere(plane)}


def box(rows, columns):
    return {(row, column) for row in rows for column in columns}


def test_each_program_has_its_tile_and_the_masked_lanes_overhang(profile):
    x, out = pictures_of(profile, np.ones((6, 7), np.float32))
    assert (x.array, [*x.layers], [*out.layers]) == ("x", ["read", "masked"], ["written", "masked"])
    assert cells(out.layer("written")[1, 0]) == box(range(4), range(4, 7))  # program (0, 1)
    assert cells(x.layer("read")[0, 1]) == box(range(4, 6), range(4))
    assert cells(x.layer("masked").any((0, 1))) == box(range(8), range(8)) - box(range(6), range(7))


def test_the_gaps_of_a_view_are_out_of_bounds(profile):
    x, _ = pictures_of(profile, np.ones((8, 10), np.float32)[:6, :7], masks=False)
    assert cells(x.layer("out_of_bounds")) == box(range(8), range(8)) - box(range(6), range(7))


@pytest.mark.parametrize("turn", [np.transpose, np.flipud, lambda x: x[::2, ::3]])
def test_every_element_of_a_strided_array_is_read_once(profile, turn):
    array = turn(np.ones((12, 20), np.float32))
    x, _ = pictures_of(profile, array)
    assert "out_of_bounds" not in x.layers and x.layer("read").sum() == array.size
    assert x.canvas.is_transposed == (turn is np.transpose)


@triton.jit
def overlapping(x, total, STEP: tl.constexpr):
    tl.store(x + tl.program_id(0) * STEP + tl.arange(0, 8), 1.0)
    if total is not None:
        tl.atomic_add(total, 1.0)


def test_racing_elements_are_those_that_programs_share(profile):
    x, total = np.zeros(20, np.float32), np.zeros(1, np.float32)
    (picture,) = profile(lambda: overlapping[(3,)](x, None, 6), draws=True).kernels[0].pictures
    assert cells(picture.layer("racing")) == box([0], [6, 7, 12, 13]) and not picture.may_be_ordered
    _, counted = profile(lambda: overlapping[(3,)](x, total, 6), draws=True).kernels[0].pictures
    assert [*counted.layers] == ["written"]


def test_a_large_array_and_grid_are_drawn_in_blocks(profile):
    x = np.zeros(8 * 5000, np.float32)
    (picture,) = profile(lambda: overlapping[(5000,)](x, None, 8), draws=True).kernels[0].pictures
    assert (picture.groups.width, picture.canvas.cell_width) == (8, 16)
    assert cells(picture.layer("written")[0, 17]) == box([1], range(4, 8))
    assert cells(picture.coarser().layer("written")[0, 8]) == box([1], range(8))


def test_an_empty_array_has_only_lanes_outside_it(profile):
    empty = np.zeros(64, np.float32)[:0]
    (picture,) = profile(lambda: overlapping[(1,)](empty, None, 8), draws=True).kernels[0].pictures
    assert [*picture.layers] == ["written", "out_of_bounds"]


def test_a_launch_past_the_limit_is_counted_but_not_drawn(profile, monkeypatch):
    monkeypatch.setattr("anytile.profiler.counting._MOST_DRAWN_LANES", 23)
    x = np.zeros(24, np.float32)
    (kernel,) = profile(lambda: overlapping[(3,)](x, None, 8), draws=True).kernels
    assert (kernel.bytes, kernel.pictures) == (96, []) and "over 23 lanes" in kernel.gaps[0]
