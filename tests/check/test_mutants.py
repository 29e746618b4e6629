"""Faults are planted in correct kernels, one at a time. Each must be found at its line."""

import ast
import re
import runpy
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest

import anytile.cutile as ct
from anytile import check, runtime, system

_ROOT = Path(__file__).parents[2]
_DEMO = _ROOT / "src/anytile/cli/demo"
_FILES = {
    **{x: _ROOT / f"benchmarks/workloads/{x}_kernels.py" for x in ("triton", "cutile", "tilelang")},
    **{f"{x}-demo": _DEMO / f"{x}_examples.py" for x in ("triton", "cutile", "tilelang")},
    "example": Path(__file__).with_name("examples.py"),
    "host": Path(__file__).with_name("hosts.py"),
}


def x(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


def word():
    return zeros(1, dtype=np.int32)


def keys(count, limit):
    return np.random.default_rng(count).integers(limit, size=count, dtype=np.int32)


def tiled(kernel, grid, *arguments):
    ct.launch(None, grid, kernel, arguments)


def unbacked(count):
    """More bytes than 32 bits can count, which take no memory until they are touched."""
    return np.frombuffer(system.reserve(count), np.int8)


# No size is a multiple of its tile.
_LAUNCHES = {
    "triton add": lambda k: k[(4,)](x(100), x(100), zeros(100), 100, 32),
    "triton convert": lambda k: k[(4,)](x(100), zeros(100, dtype=np.float16), 100, "rtne", 32),
    "triton row_sum": lambda k: k[(5,)](x(5, 80)[:, :70], zeros(5), 70, 80, 1, 32),
    "triton row_absmax": lambda k: k[(3,)](x(10, 70), zeros(10), 10, 70, 4, 32),
    "triton row_cumsum": lambda k: k[(5,)](x(5, 20), zeros(5, 20), 20, True, 32),
    "triton column_sum": lambda k: k[(2, 3)](x(10, 20), zeros(20), 10, 20, 4, 16),
    "triton transpose": lambda k: k[(2, 2)](x(30, 20), zeros(20, 30), 30, 20, 16),
    "triton softmax": lambda k: k[(5,)](x(5, 20), zeros(5, 20), 20, 32),
    "triton layer_norm": lambda k: k[(5,)](x(5, 20), x(20), x(20), zeros(5, 20), 20, 1e-5, 32),
    "triton matmul": lambda k: k[(4,)](x(20, 24), x(24, 30), zeros(20, 30), 20, 30, 24, 16, 16, 16),
    "triton attention": lambda k: k[(2, 2)](
        x(2, 32, 16), x(64, 16), x(1024), zeros(2, 32, 16), 32, 0.25, 16, 16, 16
    ),
    "triton-demo row_sum": lambda k: k[(5,)](x(5, 70), zeros(5), 70, 32),
    "triton-demo row_cumsum": lambda k: k[(5,)](x(5, 20), zeros(5, 20), 20, 32),
    "triton-demo cast": lambda k: k[(4,)](x(100), zeros(100, dtype=ml_dtypes.bfloat16), 100, 32),
    "example locked_sum": lambda k: k[(4,)](x(100), word(), zeros(1), 100, 32),
    "example last_one_sums": lambda k: k[(4,)](x(100), word(), zeros(4), zeros(1), 100, 32),
    "example histogram": lambda k: k[(4,)](
        np.arange(100, dtype=np.int32), zeros(16, dtype=np.int32), 100, 32
    ),
    "example far_rows": lambda k: k[(3,)](unbacked((1 << 31) + 1), zeros(3), 1 << 30),
    "cutile row_sum": lambda k: tiled(k, (3,), x(10, 70), zeros(10), 4, 32),
    "cutile column_sum": lambda k: tiled(k, (2, 3), x(10, 20), zeros(20), 4, 16),
    "cutile softmax": lambda k: tiled(k, (5,), x(5, 20), zeros(5, 20), 32),
    "cutile matmul": lambda k: tiled(k, (2, 3), x(40, 24), x(24, 30), zeros(40, 30), 16, 16, 16),
    "cutile-demo column_sum": lambda k: tiled(k, (2, 3), x(10, 20), zeros(20), 4, 16),
    "example embed": lambda k: tiled(k, (3,), np.arange(10), x(12, 6), zeros(10, 6), 4, 8),
    "example guarded_max": lambda k: tiled(k, (4,), x(100), word(), zeros(1), 32),
    "tilelang row_absmax": lambda k: k(10, 70, 4, 32, "float32")(x(10, 70), zeros(10)),
    "tilelang softmax": lambda k: k(5, 20, "float32")(x(5, 20), zeros(5, 20)),
    "tilelang matmul": lambda k: k(40, 30, 24, 16, 16, 16, "float32")(
        x(40, 24), x(24, 30), zeros(40, 30)
    ),
    "tilelang-demo row_absmax": lambda k: k(x(10, 70), zeros(10), 4, 32),
    "example tree_sum": lambda k: k(100)(x(100), zeros(1)),
    "example smooth": lambda k: k(100)(x(100), zeros(100)),
    "example recurrence": lambda k: k[(1,)](x(32), x(32), zeros(32), 32),
    "example block_copy": lambda k: k[(2, 2)](x(32, 40), zeros(32, 40), 20, 30, 40, 16),
    "example before_deadline": lambda k: k[(1,)](keys(32, 50_000), keys(32, 1), 10**9, 32),
    "example reverse_through": lambda k: k[(1,)](x(256), zeros(256), 256),
    "example tuned": lambda k: k(x(100), zeros(1)),
    "example count_keys": lambda k: tiled(k, (1,), keys(32, 16), keys(16, 1), 32),
    "example running_peak": lambda k: tiled(k, (1,), x(32), zeros(32), 32),
    "example recent": lambda k: tiled(k, (1,), keys(32, 50_000), keys(32, 1), 10**9, 32),
    "example tally": lambda k: k(100)(keys(100, 16), keys(16, 1)),
    "example expired": lambda k: k(100)(keys(100, 50_000), keys(100, 1)),
    "example block_total": lambda k: k(64)(x(64), zeros(1)),
    "host triton_squares": lambda k: k(100),
    "host cutile_shift": lambda k: k(100),
    "host tilelang_halves": lambda k: k(100),
}


class Mutant(NamedTuple):
    kernel: str
    kind: str
    old: str
    new: str
    at: str = ""  # the line that goes wrong, if it is not the one that is changed


OUT, RACE, UNDEFINED, OVERFLOW = "out-of-bounds", "race", "undefined-value", "overflow"
NAN, GROUPING, TUNING, UNWRITTEN = "nan", "not-associative", "autotune", "unwritten"
_ZERO = ", padding_mode=ct.PaddingMode.ZERO"
_FAULTS = {
    "triton add": [
        (OUT, "x_ptr + i, mask=live", "x_ptr + i"),
        (OUT, "mask=live), mask=live)", "mask=live))"),
        (OUT, "i < n", "i <= n", "tl.store"),
        (OUT, "y_ptr + i", "y_ptr + i - 1"),
        (RACE, "out_ptr + i", "out_ptr + i % BLOCK"),
    ],
    "triton convert": [
        (OUT, "x_ptr + i, mask=live", "x_ptr + i"),
        (RACE, "out_ptr + i", "out_ptr + i // 2"),
    ],
    "triton row_sum": [
        (UNDEFINED, ", other=0.0", ""),
        (OUT, "cols < n_cols", "cols <= n_cols"),
        (OUT, "row * row_stride", "row * n_cols"),
        (RACE, "out_ptr + row", "out_ptr"),
    ],
    "triton row_absmax": [
        (UNDEFINED, ", other=0.0", ""),
        (OUT, ", mask=rows < n_rows", ""),
        (OUT, "(rows[:, None] < n_rows) & ", "", "tl.load"),
    ],
    "triton row_cumsum": [
        (UNDEFINED, ", other=0.0", ""),
        (RACE, "REVERSE), mask=live", "REVERSE)"),
        (OUT, "x_ptr + base", "x_ptr + 1 + base"),
    ],
    "triton column_sum": [
        (RACE, 'atomic_add(out_ptr + cols, tl.sum(x, axis=0), mask=cols < n_cols, sem="relaxed"',
         "store(out_ptr + cols, tl.sum(x, axis=0), mask=cols < n_cols"),
        (UNDEFINED, ", other=0.0", ""),
        (OUT, "mask=cols < n_cols, ", ""),
    ],
    "triton transpose": [
        (UNDEFINED, "tl.trans(live)", "live"),
        (RACE, "cols[:, None] * n_rows", "cols[:, None] * n_cols"),
    ],
    "triton softmax": [
        (UNDEFINED, ', other=-float("inf")', ""),
        (RACE, "out_ptr + base", "out_ptr"),
        (OUT, "axis=0), mask=live", "axis=0)"),
        (NAN, 'other=-float("inf")', 'other=float("inf")', "e = tl.exp"),
        (NAN, "x - tl.max(x, axis=0)", "x * 100", "tl.store"),
    ],
    "triton layer_norm": [
        (UNDEFINED, ", other=0.0", ""),
        (OUT, "gain_ptr + cols, mask=live", "gain_ptr + cols"),
        (OUT, "bias_ptr + cols", "bias_ptr + base + cols"),
        (NAN, "centred * centred", "centred * centred * centred"),
    ],
    "triton matmul": [
        (UNDEFINED, "< K - k), other=0.0", "< K - k)"),
        (UNDEFINED, "< N), other=0.0", "< N)"),
        (OUT, "(depth[:, None] < K - k)", "(depth[:, None] < K)"),
        (OUT, "acc, mask=live", "acc"),
    ],
    "triton attention": [
        (OUT, "v_ptr + keys", "v_ptr + keys + D"),
        (RACE, "out_ptr + head", "out_ptr"),
        (NAN, '-float("inf")', 'float("inf")', "decay ="),
    ],
    "triton-demo row_sum": [
        (UNDEFINED, ", other=0.0", ""),
        (OUT, "out_ptr + row", "out_ptr + row + 1"),
    ],
    "triton-demo row_cumsum": [(OUT, ", mask=cols < n_cols, other=0.0", "")],
    "triton-demo cast": [(OUT, "bfloat16), mask=at < n", "bfloat16)")],
    "example locked_sum": [
        (RACE, '"acquire"', '"relaxed"', "tl.store"),
        (RACE, '"release"', '"relaxed"', "tl.store"),
        (RACE, 'atomic_xchg(lock_ptr, 0, sem="release")', "store(lock_ptr, 0)"),
    ],
    "example last_one_sums": [
        (RACE, "count_ptr, 1", 'count_ptr, 1, sem="relaxed"', "parts ="),
        (RACE, "(0) - 1", "(0) - 2", "parts ="),
        (UNDEFINED, "num_programs(0), other=0.0", "num_programs(0)"),
    ],
    "example histogram": [
        (RACE, "atomic_add(counts_ptr + bins, 1,",
         "store(counts_ptr + bins, tl.load(counts_ptr + bins, mask=i < n) + 1,"),
        (UNDEFINED, "1, mask=i < n", "1"),
        (OUT, " & 15", " >> 28", "tl.atomic_add"),
        (OVERFLOW, " & 15", ""),
    ],
    "example far_rows": [(OVERFLOW, ".to(tl.int64)", "", "tl.store")],
    "cutile row_sum": [
        (UNDEFINED, _ZERO, "", "view.load"),
        (OUT, "ct.bid(0), step", "ct.bid(0), step + 1"),
        (OUT, "store(ct.bid(0)", "store(ct.bid(0) * ROWS"),
        (RACE, "store(ct.bid(0)", "store(0"),
    ],
    "cutile column_sum": [
        (RACE, "atomic_store_add", "store"),
        (UNDEFINED, _ZERO, ""),
        (OUT, "(ct.bid(1), ct.bid(0))", "(ct.bid(0), ct.bid(1))"),
    ],
    "cutile softmax": [
        (OUT, 'padding_value=-float("inf")', "check_bounds=False"),
        (RACE, "scatter(out, where", "scatter(out, (0, where[1])"),
        (OVERFLOW, "(ct.bid(0),", "(ct.bid(0) * 2**30,"),
        (NAN, '-float("inf")', 'float("inf")', "e = ct.exp"),
    ],
    "cutile matmul": [
        (UNDEFINED, f"BK){_ZERO}", "BK)", "ct.mma"),
        (UNDEFINED, f"BN){_ZERO}", "BN)", "ct.mma"),
        (OUT, "right.load((step,", "right.load((step * BK,"),
        (RACE, "store((ct.bid(1), ct.bid(0))", "store((ct.bid(1), 0)"),
    ],
    "cutile-demo column_sum": [
        (RACE, "atomic_store_add", "store"),
        (UNDEFINED, _ZERO, "", "tiles.load"),
    ],
    "example embed": [
        (OUT, "columns[None, :]))", "columns[None, :] + 64), check_bounds=False)"),
        (OUT, "(ct.bid(0), 0)", "(ct.bid(0), 1)"),
    ],
    "example guarded_max": [
        (UNDEFINED, ", padding_mode=ct.PaddingMode.NEG_INF", ""),
        (RACE, "RELEASE", "RELAXED", "ct.scatter"),
    ],
    "tilelang row_absmax": [
        (UNDEFINED, "T.clear(best)", "pass", "best ="),
        (RACE, "out[block * block_rows]", "out[block]"),
    ],
    "tilelang softmax": [
        (UNDEFINED, "peak, dim=1", "peak, dim=1, clear=False", "peak ="),
        (OUT, "peak[i]", "peak[i + 1]"),
        (OUT, "= tile[i, j] /", "= tile[i, j + 1] /"),
        (RACE, "out[row + i, j]", "out[i, j]"),
        (NAN, "T.exp(", "T.log("),
        (NAN, "- peak[i]", "* 100", "out[row + i, j]"),
    ],
    "tilelang matmul": [
        (UNDEFINED, "T.clear(acc)", "pass", "acc ="),
        (UNDEFINED, "T.copy(b[step * bk, col * bn], right)", "pass", "right ="),
        (RACE, "c[row * bm, col * bn]", "c[row * bm, col]"),
    ],
    "tilelang-demo row_absmax": [(UNDEFINED, "T.clear(peak)", "pass", "peak =")],
    "example tree_sum": [
        (RACE, "T.sync_threads()  # loaded", "pass", "sums[t] = x"),
        (RACE, "T.sync_threads()  # halved", "pass", "sums[t] +="),
        (RACE, "T.sync_threads()  # loaded", "T.sync_warp()", "sums[t] = x"),
        (RACE, "T.atomic_add(out[0], sums[0])", "out[0] += sums[0]"),
        (OUT, "sums[t + (32 >> level)]", "sums[t + (64 >> level)]"),
    ],
    "example smooth": [
        (RACE, "T.sync_threads()  # filled", "pass", "total[0] +="),
        (RACE, "T.sync_threads()  # used", "pass", "window[t] ="),
        (UNDEFINED, "total[0] = 0", "pass", "total ="),
        (UNDEFINED, "window[64] = x[block * 64 + 64 + tap]", "pass", "window ="),
        (OUT, "window[t + 1]", "window[t + 2]"),
    ],
    "example recurrence": [
        (GROUPING, "_compose", "_forgetting"),
        (GROUPING, "_larger", "_average"),
    ],
    "example block_copy": [
        (OUT, "source, boundary_check=(0, 1)", "source, boundary_check=(0,)"),
        (OUT, "x, boundary_check=(0, 1)", "x, boundary_check=(1,)"),
    ],
    "example before_deadline": [(OVERFLOW, ".to(tl.int64)", "")],
    "example reverse_through": [
        (RACE, "tl.debug_barrier()  # filled", "pass", "tl.store(spare_ptr + i, tl"),
        (RACE, "tl.debug_barrier()  # used", "pass", "tl.store(spare_ptr + i, 0"),
    ],
    "example tuned": [
        (TUNING, ', reset_to_zero=["out_ptr"]', ""),
        (TUNING, ', restore_value=["x_ptr"]', ""),
    ],
    "example count_keys": [
        (RACE, "atomic_add(counts, found, 1)",
         "scatter(counts, found, ct.gather(counts, found) + 1)"),
    ],
    "example running_peak": [
        (GROUPING, "ct.maximum(a, b)", "ct.maximum(a * 0.9, b)"),
        (GROUPING, "a + b", "a + b * b"),
        (NAN, "total * total + 1", "1 - total * total"),
    ],
    "example recent": [(OVERFLOW, ".astype(ct.int64)", "")],
    "example tally": [(RACE, "T.atomic_add(counts[keys[i]], 1)", "counts[keys[i]] += 1")],
    "example expired": [(OVERFLOW, "T.int64(days[i])", "days[i]")],
    "example block_total": [(GROUPING, "a + b", "a - b", "tvm_thread_allreduce")],
    "host triton_squares": [
        (UNWRITTEN, "triton.cdiv(n, 32)", "n // 32"),
        (UNWRITTEN, "torch.zeros", "torch.empty"),
    ],
    "host cutile_shift": [
        (UNWRITTEN, "ct.cdiv(n, 32)", "n // 32"),
        (UNWRITTEN, "torch.zeros(1", "torch.empty(1"),
    ],
    "host tilelang_halves": [
        (UNWRITTEN, "T.ceildiv(n, 32)", "n // 32", "tilelang.compile"),
        (UNWRITTEN, "torch.zeros", "torch.empty"),
        (UNWRITTEN, "torch.ones", "torch.empty", "out[block"),
    ],
}  # fmt: skip
MUTANTS = [Mutant(kernel, *fault) for kernel, faults in _FAULTS.items() for fault in faults]


def _check(folder, kernel, old="", new="", at=""):
    """Gives the findings, and the number of the line `at`, or else of the line that was changed."""
    source, name = kernel.split()
    text = _FILES[source].read_text().replace("import cuda.tile", "import anytile.cutile")
    text = re.sub(r"import (triton|tilelang)$", r"import anytile.\1 as \1", text, flags=re.M)
    text = re.sub(r"import (triton|tilelang)\.", r"import anytile.\1.", text)
    definition = next(x for x in ast.parse(text).body if getattr(x, "name", "") == name)
    lines = text.splitlines()

    def line_of(part):
        return next(i for i in range(definition.lineno, definition.end_lineno) if part in lines[i])

    changed, wrong = line_of(old), line_of(at or old)
    lines[changed] = lines[changed].replace(old, new, 1)
    (file := folder / "kernels.py").write_text("\n".join(lines))
    with runtime.checking() as record:
        _LAUNCHES[kernel](runpy.run_path(str(file))[name])
    assert record.launches
    return record.findings, wrong + 1


def _marks(kernel, is_long):
    return [pytest.mark.long] * is_long + [pytest.mark.torch] * kernel.startswith("host")


def _set_up(request, kernel):
    if kernel.startswith("host"):
        request.getfixturevalue("following")
    if kernel == "example reverse_through":
        request.getfixturevalue("monkeypatch").setenv(check.PROFILE, "triton")


@pytest.mark.parametrize("kernel", [pytest.param(x, marks=_marks(x, True)) for x in _LAUNCHES])
def test_the_kernels_themselves_are_clean(request, tmp_path, kernel):
    _set_up(request, kernel)
    findings, _ = _check(tmp_path, kernel)
    assert not findings, str(findings)


@pytest.mark.parametrize(
    "mutant",
    [pytest.param(x, marks=_marks(x.kernel, i % 9 > 0)) for i, x in enumerate(MUTANTS)],
    ids=lambda mutant: f"{mutant.kernel}-{mutant.kind}",
)
def test_a_planted_fault_is_found_at_its_line(request, tmp_path, mutant):
    _set_up(request, mutant.kernel)
    findings, line = _check(tmp_path, mutant.kernel, mutant.old, mutant.new, mutant.at)
    named = {(x.kind, at.line) for x in findings for at in (x.location, x.related) if at}
    assert (mutant.kind, line) in named, str(findings)
