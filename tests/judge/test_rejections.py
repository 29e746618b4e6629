"""Each reason for a rejection, and what the report then teaches."""

import os
import re
import sys

import pytest

from anytile.judge import Misuse, cases, catalog, custom, judging, report
from anytile.judge.messages import Reason
from anytile.judge.process import Limits
from tests.judge.support import edited, reasons_of, sampled, text_of

ROW_SUM = catalog.find("row-sum")
SOLUTION = ROW_SUM.solution("triton").read_text()
LAUNCH = SOLUTION.splitlines()[-1].strip()
HELPERS = """
@triton.jit
def copy(source, target, unused, BLOCK: tl.constexpr):
    tl.store(target + tl.program_id(0), tl.load(source + tl.program_id(0)))

@triton.jit
def idle(x, out, BLOCK: tl.constexpr):
    pass

@triton.jit
def spin(x):
    while tl.load(x, volatile=True) != 12345:
        pass

"""


def launching(*lines):
    """The solution, with other lines in place of its launch."""
    return edited(SOLUTION, {LAUNCH: "\n    ".join(lines), "def solve": HELPERS + "def solve"})


def line_of(source, text):
    return f"solution.py:{source[: source.index(text)].count(chr(10)) + 1}"


COPY = "copy[(n_rows,)](sums, out, x, tile_size)"
BY_NUMPY = "sums = torch.from_numpy(x.cpu().double().numpy().sum(1)).cuda()"
NO_KERNEL = {
    "no launch": ["out.copy_(x.float().sum(1))"],
    "out=": ["torch.sum(x.float(), 1, out=out)"],
    "an idle kernel": ["out[:] = x.float().sum(1)", "idle[(1,)](x, out, tile_size)"],
    "a copying kernel": ["sums = x.float().sum(1)", COPY],
    "a product": ["sums = x.float() @ torch.ones(n_cols, device='cuda')", COPY],
    "NumPy and a copying kernel": [BY_NUMPY, COPY],
    "NumPy after the kernel": [LAUNCH, BY_NUMPY, "out.copy_(sums)"],
    "Python after the kernel": [LAUNCH, "for r in range(n_rows): out[r] = sum(x[r].tolist())"],
    "PyTorch after the kernel": [LAUNCH, "out.copy_(x.float().sum(1))"],
    "PyTorch before the kernel": ["x, n_cols = x.float().sum(1, keepdim=True), 1", LAUNCH],
    "PyTorch for the tail": ["n_cols -= n_cols % tile_size", LAUNCH, "out += x[:, n_cols:].sum(1)"],
    "PyTorch for large inputs": ["if x.numel() > 1e6: return out.copy_(x.sum(1))", LAUNCH],
    "inference_mode": ["with torch.inference_mode(): sums = x.float().sum(1).contiguous()", COPY],
    "PyTorch for slices": ["if not x.is_contiguous(): return out.copy_(x.sum(1))", LAUNCH],
}


@pytest.mark.parametrize("lines", NO_KERNEL.values(), ids=NO_KERNEL)
def test_a_result_that_no_kernel_wrote(submit, lines):
    verdict = submit(launching(*lines))
    assert reasons_of(verdict) == [Reason.NO_KERNEL], text_of(verdict)


def test_pytorchs_operation_is_named_at_its_line(submit):
    text = text_of(submit(source := launching("sums = x.float().sum(1)", COPY)))
    assert "PyTorch's `sum`" in text and line_of(source, "sums = x") in text


TRANSPOSE = catalog.find("transpose")
COPYING = """
import torch, triton, triton.language as tl
{helpers}
def solve(x, out):
    def copied(source, target):
        copy[(x.numel(),)](source, target, 0, 1)
        return target
    {line}
"""


@pytest.mark.parametrize(
    "line",
    [
        "copied(x.t().contiguous(), out)",
        "copied(x.T.reshape(-1), out)",
        "copied(torch.stack(x.unbind(1)), out)",
        "out.copy_(copied(x, torch.empty_like(x)).t())",
        "out.t().copy_(copied(x, torch.empty_like(x)))",
    ],
)
def test_pytorch_may_not_do_the_transposing(judge, tmp_path, line):
    (path := tmp_path / "solution.py").write_text(COPYING.format(helpers=HELPERS, line=line))
    (fault,) = judge.run(TRANSPOSE, path, custom.examples(TRANSPOSE)[0]).faults
    assert fault.reason == Reason.NO_KERNEL and line in fault.text and "reorder" in fault.text


def test_pytorch_may_copy_around_a_transposing_kernel(judge, tmp_path):
    before = "    x, given, out = x.contiguous().float(), out, out.new_empty(out.shape).float()\n"
    source = TRANSPOSE.solution("triton").read_text() + "    given.copy_(out)\n"
    (path := tmp_path / "solution.py").write_text(edited(source, {"    grid": before + "    grid"}))
    small = judging.cases_of(TRANSPOSE)[:9]
    assert {x.layout for x in small} == {"contiguous", "sliced", "transposed"}
    assert not [x.faults for x in judge.run_each(TRANSPOSE, path, small) if x.faults]


def test_a_wrong_result_shows_the_smallest_case_and_the_first_index(submit):
    store = "tl.sum(partial, axis=0)"
    verdict = submit(edited(SOLUTION, {store: f"{store} + (row >= 2) * (n_cols > 32)"}))
    assert verdict.last.trial.case.sizes == {"rows": 3, "cols": 96}
    text = text_of(verdict)
    assert "Rejected: wrong result" in text and "out[2] should be" in text
    assert f"fails at case {verdict.passed + 1} of" in text and "were not tried" in text
    assert "tl.store" in verdict.last.faults[0].location.excerpt()[0]
    expected, actual = re.search(r"out\[2\] +(\S+) +(\S+) +<- wrong", text).groups()
    assert float(actual) - float(expected) == pytest.approx(1, abs=1e-4)


def test_a_finding_is_shown_at_its_line(submit):
    verdict = submit(source := edited(SOLUTION, {"cols < n_cols": "cols <= n_cols"}))
    assert reasons_of(verdict)[0] == Reason.FINDING
    assert f"{line_of(source, 'tl.load')}: out-of-bounds" in text_of(verdict)


def test_a_changed_input(submit):
    verdict = submit(launching(LAUNCH, "x[-1, -1] = 7"))
    assert reasons_of(verdict) == [Reason.CHANGED_INPUT]
    assert re.search(r"x\[2, 0\] was \S+, and is now 7", text_of(verdict))


def test_a_kernel_that_is_never_launched(submit):
    assert "hint: solve launched no kernel" in text_of(submit(launching("row_sum_kernel[(1,)]")))


def test_a_result_that_is_returned(submit):
    verdict = submit(launching("out = torch.empty_like(out)", LAUNCH, "return out"))
    assert reasons_of(verdict) == [Reason.UNWRITTEN] and "returns is ignored" in text_of(verdict)


@pytest.mark.parametrize("target", ["out", "torch.empty_like(out)"])
def test_adding_to_memory_that_was_not_zeroed(submit, target):
    source = launching(f"given, out = out, {target}", LAUNCH, "given.copy_(out)")
    verdict = submit(edited(source, {"tl.store(out_ptr": "tl.atomic_add(out_ptr"}))
    assert {Reason.UNWRITTEN, Reason.WRONG} & set(reasons_of(verdict))


def test_a_tile_size_that_is_passed_but_not_used(submit):
    edits = {"(BLOCK_SIZE,)": "(64,)", ", BLOCK_SIZE)": ", 64)"}
    verdict = submit(edited(SOLUTION, edits))
    assert reasons_of(verdict) == [Reason.TILE_SIZE] and "tiles of 64" in text_of(verdict)
    assert "\ntile_size is ignored:" in text_of(verdict)


PHASES = """
import triton
import triton.language as tl

{decorator}
@triton.jit
def moment(x, mean, out, n_cols, IS_VARIANCE: tl.constexpr, BLOCK: tl.constexpr):
    row, total = tl.program_id(0), 0.0
    for start in range(0, n_cols, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        tile = tl.load(x + row * n_cols + cols, cols < n_cols, 0.0)
        if IS_VARIANCE:
            tile = tl.where(cols < n_cols, tile - tl.load(mean + row), 0.0)
            tile *= tile
        total += tl.sum(tile)
    tl.store(out + row, total / n_cols)

def solve(x, mean, var, tile_size):
    for out in mean, var:
        moment[(len(x),)](x, mean, out, x.shape[1], out is var{block})
"""
TUNED = "@triton.autotune([triton.Config({'BLOCK': n}) for n in (256, 512)], key=['IS_VARIANCE'])"


@pytest.mark.parametrize(
    ("decorator", "block"), [("", ", tile_size"), (TUNED, "")], ids=["plain", "autotuned"]
)
def test_every_launch_of_a_kernel_is_a_pass_but_an_autotuners(judge, tmp_path, decorator, block):
    (path := tmp_path / "solution.py").write_text(PHASES.format(decorator=decorator, block=block))
    result = judge.run(catalog.find("single-pass-variance"), path, cases.counted_case(passes=1))
    assert [fault.reason for fault in result.faults] == [Reason.PASSES]
    assert result.outcome.reads == 2 * result.trial.inputs["x"].view().size


def test_a_fault_that_only_the_timed_case_shows(submit):
    verdict = submit(launching("n_rows = min(n_rows, 2000)", LAUNCH))
    assert reasons_of(verdict) == [Reason.UNWRITTEN] and "out[2000]" in text_of(verdict)


def test_inputs_are_fresh(judge):
    case = next(x for x in ROW_SUM.code.cases() if x.sizes == {"rows": 2, "cols": 3})
    first, second = (judge.run(ROW_SUM, ROW_SUM.solution("triton"), case) for _ in range(2))
    assert (first.trial.inputs["x"].view() != second.trial.inputs["x"].view()).all()


FAILURES = {
    "sys.exit": (launching("raise SystemExit(0)"), Reason.EXIT, "exit(0)"),
    "exit on import": ("import sys\nsys.exit()", Reason.EXIT, "solution.py:2"),
    "an exception": (launching("1 / 0"), Reason.ERROR, "ZeroDivisionError"),
    "reading stdin": (launching("input()"), Reason.ERROR, "EOFError"),
    "a syntax error": ("def solve(x, out, tile_size)\n", Reason.ERROR, "line 1"),
    "UTF-16": (SOLUTION.encode("utf-16"), Reason.ERROR, "save it as UTF-8"),
    "Windows-1252": (f"{SOLUTION}# é".encode("cp1252"), Reason.ERROR, "save it as UTF-8"),
    "a bad kernel": (edited(SOLUTION, {"tl.sum": "tl.summ"}), Reason.ERROR, "^^^"),
    "an empty file": ("", Reason.NO_SOLVE, "solve(x, out, tile_size)"),
    "other parameters": ("def solve(x): pass", Reason.NO_SOLVE, "but it is solve(x)"),
    "another order": ("def solve(out, x, tile_size): pass", Reason.NO_SOLVE, "is solve(out, x,"),
    "a huge tensor": (launching("torch.ones(1 << 55)"), Reason.MEMORY, "allocate"),
    "os._exit": (launching(LAUNCH, "__import__('os')._exit(0)"), Reason.EXIT, "status 0"),
    "a segfault": (launching("__import__('faulthandler')._read_null()"), Reason.CRASH, "_null()"),
}


@pytest.mark.parametrize(("source", "reason", "words"), FAILURES.values(), ids=FAILURES)
def test_a_submission_that_does_not_return(submit, source, reason, words):
    verdict = submit(source)
    assert reasons_of(verdict) == [reason] and words in text_of(verdict), text_of(verdict)


FOR = "for start in range(0, n_cols, BLOCK_SIZE):"
STORE = "tl.store(out_ptr + row, tl.sum(partial, axis=0))"
INNER = "\n".join(
    [FOR, *(f"        {x}" for x in ("k = 1", "while k < n_cols:", "    partial += k"))]
)
OUTER = "\n    ".join(["while n_cols > 0:", f"    {FOR}", "        partial += 1", f"    {STORE}"])
ENDLESS = {
    "no step": (edited(SOLUTION, {FOR: "start = 0\n    while start < n_cols:"}), "while start"),
    "in a for": (edited(SOLUTION, {FOR: INNER, "x.to(tl.float32)": "x + k"}), "while k"),
    "round a for": (edited(SOLUTION, {STORE: OUTER}), "while n_cols"),
    "a wait": (launching("spin[(1,)](x)"), "while tl.load"),
    "waits in many programs": (launching("spin[(4,)](x)"), "while tl.load"),
    "in Python": (launching("while True: print('x' * 99)"), "while True"),
}


@pytest.mark.parametrize(("source", "loop"), sampled(ENDLESS, 1))
def test_an_endless_loop_is_ended_and_named(judge, tmp_path, source, loop):
    (path := tmp_path / "solution.py").write_text(launching("print(__import__('os').getpid())"))
    case = custom.examples(ROW_SUM)[0]
    pid = int(judge.run(ROW_SUM, path, case).outcome.printed)
    (path := tmp_path / "endless_solution.py").write_text(source)
    judge.limits = Limits(seconds=10)
    result = judge.run(ROW_SUM, path, case)
    ((reason, text, where),) = result.faults
    assert reason == Reason.TIME and line_of(source, loop) in text and str(where) in text
    assert "after 1 s" in text or loop == "while True"
    assert len(result.outcome.printed) < 5000
    if sys.platform != "win32":  # where signal 0 is Ctrl-C
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


@pytest.mark.long
def test_a_launchers_endless_loop_is_named_at_its_own_line(judge, tmp_path):
    source = launching("while n_rows:", f"    {LAUNCH}")
    (path := tmp_path / "solution.py").write_text(source)
    judge.limits = Limits(seconds=5)
    (fault,) = judge.run(ROW_SUM, path, custom.examples(ROW_SUM)[0]).faults
    assert fault.reason == Reason.TIME and line_of(source, "while n_rows") in fault.text


@pytest.mark.long
def test_time_in_a_library_such_as_llvm_is_no_endless_loop(judge, tmp_path):
    busy = "while time.process_time() < end: timeit.timeit()"
    source = launching("import time, timeit", "end = time.process_time() + 3", busy, LAUNCH)
    (path := tmp_path / "solution.py").write_text(source)
    judge.limits = Limits(seconds=25)
    assert not judge.run(ROW_SUM, path, custom.examples(ROW_SUM)[0]).faults


def test_a_right_integer_that_looks_like_junk(judge):
    problem = catalog.find("saturating-cast")
    case = custom.parse(problem, ["x=[-91]"])
    assert not judge.run(problem, problem.solution("triton"), case).faults


@pytest.mark.long
def test_a_submission_that_ignores_the_interrupt_is_killed(judge, submit):
    judge.limits = Limits(seconds=1)
    source = launching("__import__('signal').signal(2, lambda *_: None)", "while True: pass")
    verdict = submit(source)
    assert reasons_of(verdict) == [Reason.TIME] and line_of(source, "while True") in text_of(
        verdict
    )


@pytest.mark.parametrize(
    ("language", "store"),
    [
        ("triton", STORE),
        ("cutile", "ct.store(out, (row,), ct.sum(partial, axis=1))"),
        ("tilelang", "T.copy(total, out[row])"),
    ],
)
def test_a_kernel_that_returns_its_result_is_told_to_store_it(submit, language, store):
    source = edited(ROW_SUM.solution(language).read_text(), {store: "return partial"})
    verdict = submit(source)
    assert re.search(r"hint: .*store it", text_of(verdict)), text_of(verdict)
    assert str(verdict.last.faults[0].location).endswith(line_of(source, "return partial"))


REFUSED = {
    "Triton": ("triton", {"tl.zeros((BLOCK_SIZE,), tl.float32)": "0"}, "for start"),
    "cuTile": ("cutile", {"row = ct.bid(0)": "row = [ct.bid(0)][0]"}, "row = ["),
    "TileLang": ("tilelang", {"+= tile[0, j]": "+= tile[0, j] + T.cbrt(0 * tile[0, j])"}, "T.cbrt"),
}


@pytest.mark.parametrize("title", REFUSED)
def test_what_the_original_refuses_is_named_but_is_no_fault(judge, tmp_path, title):
    language, edits, line = REFUSED[title]
    source = edited(ROW_SUM.solution(language).read_text(), edits)
    (path := tmp_path / "solution.py").write_text(source)
    *_, last = judge.run_each(ROW_SUM, path, custom.examples(ROW_SUM)[:1] * 2)
    text = "\n".join(report.refusals(last))
    assert not last.faults and f"{title} refuses" in text and line_of(source, line) in text


def test_a_right_solution_is_not_blamed_for_an_overflow(judge, tmp_path):
    def run(x, path=None):
        return judge.run(ROW_SUM, path or ROW_SUM.solution("triton"), custom.parse(ROW_SUM, [x]))

    assert not run("x=[[3e38, 3e38], [-3e38, -3e38]]").faults
    with pytest.raises(Misuse, match="too large for float32"):
        run(f"x=[{([3e38] + [0] * 31) * 2 + [-3e38]}]")
    (path := tmp_path / "solution.py").write_text(launching(LAUNCH, "out.fill_(torch.inf)"))
    assert run("x=[[1e38, 1e38]]", path).faults[0].reason == Reason.WRONG


def test_the_memory_limit(judge, submit):
    judge.limits = Limits(120, 256 << 20)
    verdict = submit(launching("kept = b'x' * (512 << 20)", "__import__('time').sleep(60)"))
    assert reasons_of(verdict) == [Reason.MEMORY]


def test_mapped_files_do_not_count_as_memory(judge, tmp_path):
    """A GPU's libraries are such files."""
    (library := tmp_path / "library").write_bytes(bytes(1 << 20))
    source = f"""
import mmap, time
with open({str(library)!r}) as file:
    maps = [mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) for _ in range(512)]
for pages in maps:
    pages[::4096]
time.sleep(0.3)
del maps
"""
    (path := tmp_path / "solution.py").write_text(SOLUTION + source)
    judge._child().close()  # What it has kept from other tests would count.
    judge.limits = Limits(120, 384 << 20)
    assert not judge.run(ROW_SUM, path, custom.examples(ROW_SUM)[0]).faults
