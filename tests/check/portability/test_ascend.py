"""The restrictions of Ascend's chips, as checked launches report them."""

import numpy as np
import pytest

from anytile import runtime
from anytile.check.portability.profile import profile_named

KERNEL = """
import anytile.triton as triton
import anytile.triton.language as tl

@triton.jit
def kernel(p, out, n, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
{}

def launch(grid, *args):
    kernel[grid](*args)
"""
LACKED = "float64 float8e4nv float8e4b15 float8e5 uint16 uint32 uint64"


@pytest.fixture
def findings(define, checked_for):
    def run(*lines, grid=(1,), n=16, block=16, dtype=np.float32, skip=0, profile="ascend-a2"):
        names = define(KERNEL.format("".join(f"    {line}\n" for line in lines)))
        arrays = np.zeros(1 << 17, dtype)[skip:], np.zeros(1 << 17, np.float32)
        with checked_for(profile), runtime.checking() as record:
            names["launch"](grid, *arrays, n, block)
        return [x for x in record.findings if x.kind == "portability"]

    return run


def lines_of(found):
    return [(x.rule, x.location.excerpt()[0].strip()) for x in found]


@pytest.mark.parametrize("dtype", LACKED.split())
def test_casts_to_and_from_the_types_that_the_chip_lacks(findings, dtype):
    there, back = f"y = tl.cast(tl.load(p + i), tl.{dtype})", "z = y.to(tl.float32)"
    assert lines_of(findings(there, back)) == [("cast-dtype", there), ("cast-dtype", back)]


def test_the_other_casts_and_random_numbers_are_allowed(findings):
    types = "int1 int8 uint8 int16 int32 int64 float16 bfloat16 float32"
    casts = [f"y = tl.load(p + i).to(tl.{x}).cumsum(0)" for x in types.split()]
    assert not findings(*casts, "y = tl.rand(1, i)")


def test_a_bitcast_and_an_array_of_such_a_type(findings):
    assert [x.rule for x in findings("y = i.cast(tl.uint32, bitcast=True)")] == ["cast-dtype"]
    assert [x.rule for x in findings("y = tl.load(p + i)", dtype=np.float64)] == ["memory-dtype"]


def test_a_store_casts_too_but_moving_unsigned_bits_does_not(findings):
    assert [x.rule for x in findings("tl.store(p + i, i * 0.5)", dtype=np.uint32)] == ["cast-dtype"]
    assert not findings("tl.store(p + i, tl.load(p + i))", "tl.store(p + i, i)", dtype=np.uint32)
    assert not findings("y = tl.load(p).to(tl.pointer_type(tl.float16))", dtype=np.uint64)


@pytest.mark.parametrize("dtype", ["uint16", "uint32", "uint64"])
def test_cumsum_of_an_unsigned_type(findings, dtype):
    for line in (f"y = tl.cumsum(i, 0, dtype=tl.{dtype})", "y = x.cumsum(0)"):
        assert ("cumsum-dtype", line) in lines_of(findings("x = tl.load(p + i)", line, dtype=dtype))


def test_a_reversed_cumsum_of_masked_data_names_both_lines(findings):
    load, total = "x = tl.load(p + i, mask=i < n, other=0)", "y = tl.cumsum(2 * x, 0, reverse=True)"
    (finding,) = findings(load, "for _ in range(n):", "    x += 1", total)
    assert lines_of([finding]) == [("reverse-cumsum-mask", total)]
    assert load in finding.related.excerpt()[0]
    assert not findings(load, "y = tl.cumsum(x, 0)")
    assert not findings(load, "y = tl.cumsum(tl.load(p + i), 0, reverse=True) + x")


@pytest.mark.parametrize(
    ("address", "options", "reason"),
    [
        ("p + i", {"block": 8}, None),
        ("p + i", {"block": 6}, "rows are 24 bytes long"),
        ("p + i + 8", {}, None),
        ("p + i + 3", {}, "starts 12 bytes"),
        ("p + i", {"skip": 1}, "`p` is not known to start"),
        ("p + i[:, None] * n + i[None, :]", {"n": 24}, None),
        ("p + i[:, None] * n + i[None, :]", {"n": 17}, "starts 68 bytes"),
        ("p + tl.program_id(0) * n + i", {"n": 17}, None),
        ("p + tl.program_id(0) * n + i", {"n": 17, "grid": (2,)}, "starts 68 bytes"),
    ],
)
def test_a_reversed_cumsum_needs_aligned_rows(findings, address, options, reason):
    found = findings(f"y = tl.load({address}).cumsum(0, reverse=True)", **options)
    assert [x.rule for x in found] == ["reverse-cumsum-alignment"] * bool(reason)
    assert not reason or reason in found[0].related_message


@pytest.mark.parametrize("turns", ["0, 3", "2, -1, -1", "2, 0, -1"])
def test_rows_are_sampled_whichever_way_their_loop_counts(findings, turns):
    lines = f"for t in range({turns}):", "    y = tl.load(p + t * n + i).cumsum(0, reverse=True)"
    (finding,) = findings(*lines, n=17)
    assert "starts 68 bytes" in finding.related_message


def test_a_grid_has_at_most_65535_programs_in_all(findings):
    assert not findings("pass", grid=(65_535,))
    for grid in ((65_536,), (256, 16, 16)):
        assert lines_of(findings("pass", grid=grid)) == [("grid", "kernel[grid](*args)")]


def test_an_nvidia_gpu_limits_only_the_later_axes(findings):
    assert not findings("pass", grid=(65_536,), profile="triton")
    assert [x.rule for x in findings("pass", grid=(1, 65_536), profile="triton")] == ["grid"]


def test_the_tiles_that_are_live_together_must_fit_the_buffer(findings):
    one, two = "x = tl.load(p + i)", "y = tl.load(p + BLOCK + i)"
    both = one, two, "tl.store(out + i, x + y)"
    assert not findings(*both, block=24 << 10)
    (finding,) = findings(*both, block=(24 << 10) + 1)
    assert lines_of([finding]) == [("on-chip-buffer", two)] and "193 KB" in finding.message
    assert not findings(one, "tl.store(out + i, x)", two, "tl.store(out + i, y)", block=48 << 10)
    assert findings("tl.store(out + i, tl.zeros((BLOCK,), tl.float32))", block=64 << 10)


def test_the_operands_of_a_product_are_not_in_that_buffer(findings):
    tile = "x = tl.load(p + i[:, None] * BLOCK + i[None, :])"
    assert not findings(tile, "tl.store(out + i, tl.sum(tl.dot(x, x), 0))", block=256)
    assert findings(tile, "tl.store(out + i, tl.sum(x, 0))", block=256)


def test_the_a3_has_the_limits_of_the_a2(findings):
    a2, a3 = (profile_named(f"ascend-{chip}") for chip in ("a2", "a3"))
    for kind in ("step_rules", "launch_rules"):
        assert [x.name for x in getattr(a2, kind)] == [x.name for x in getattr(a3, kind)]
    (finding,) = findings("y = i.to(tl.uint16)", profile="ascend-a3")
    assert finding.message == "Ascend A3 refuses a cast to or from uint16"
