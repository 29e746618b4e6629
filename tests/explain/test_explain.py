"""`anytile explain`, as a user runs it."""

import os
import re
import subprocess
import sys

import pytest

PROGRAM = """\
import sys
import numpy as np
import triton, triton.language as tl
import cuda.tile as ct
import tilelang, tilelang.language as T

@triton.jit
def halve(x):
    return x * 0.5

@triton.jit
def embed(table, ids, out, D: tl.constexpr, NOTE: tl.constexpr):
    # [bold]text[/bold] \x1b[31m 行
    rows = tl.load(ids + tl.arange(0, 16))
    x = tl.load(table + rows[:, None] * D + tl.arange(0, D)[None, :])
    tl.store(out + tl.arange(0, 16), tl.sum(halve(x), 1))

@ct.kernel
def column_sums(x, out):
    at = ct.arange(64, dtype=ct.int32) * 512 + ct.bid(0)
    out.get_raw_memory().store_offset(ct.bid(0), ct.sum(x.get_raw_memory().load_offset(at)))

@tilelang.jit(out_idx=[-1])
def matmul(n):
    @T.prim_func
    def gemm(A: T.Tensor((n, n), "float16"), C: T.Tensor((n, n), "float32")):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((n, 32), "float16"), T.alloc_shared((32, n), "float16")
            c = T.alloc_fragment((n, n), "float32")
            T.clear(c)
            for k in T.Pipelined(n // 32, num_stages=2):
                T.copy(A[0, k * 32], a)
                T.copy(A[k * 32, 0], b)
                T.gemm(a, b, c)
            T.copy(c, C)
    return gemm

table, out = np.ones((64, 512), np.float32), np.zeros(512, np.float32)
for width in (32, 8, 32):
    embed[(1,)](table, np.arange(16, dtype=np.int32), out, width, "[red]")
if "all" in sys.argv:
    ct.launch(None, (512,), column_sums, (table, out))
    matmul(128)(np.ones((128, 128), np.float16))
print(__name__, sys.argv[1:], out[0])
if "fail" in sys.argv:
    raise ValueError("the program's own")
"""


@pytest.fixture(scope="module")
def explain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("explain")
    (folder / "program.py").write_text(PROGRAM, encoding="utf-8")
    (folder / "idle.py").write_text("")
    (folder / "leaves.py").write_text("import os, program\nos.chdir('/')")

    def run(line, **environment):
        return subprocess.run(
            [sys.executable, "-m", "anytile", "explain", *line.split()],
            cwd=folder,
            env=os.environ | {"COLUMNS": "200", "PYTHONIOENCODING": "utf-8"} | environment,
            capture_output=True,
            encoding="utf-8",
            timeout=120,
        )

    return run


def page_of(text, title):
    (page,) = (x for x in re.split(r"\n── ", text) if x.startswith(title))
    return page


@pytest.fixture(scope="module")
def everything(explain):
    done = explain("--target haswell --target cuda --asm program.py all")
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_the_program_runs_first_and_as_itself(everything):
    assert everything.startswith("__main__ ['all'] 64.0\n")


def test_a_gather_names_the_expression_that_keeps_it_one(everything):
    page = page_of(everything, "embed on the CPU (haswell)")
    assert re.search(r"14 +view +load ids: i32\[16\] +contiguous", page)
    assert re.search(r"15 +mixed +load table: f32\[16, 32\] +gathered x contiguous", page)
    assert re.search(r"read from memory:\s+line 14: tl.load\(ids \+ tl.arange\(0, 16\)\)", page)


def test_source_stands_beside_its_ir(everything):
    page = page_of(everything, "embed on the CPU")
    assert re.search(r"9 +> return x \* 0.5 +│ +%\d+: f32\[16, 32\] = mul", page)
    assert re.search(r"34 +T.gemm\(a, b, c\) +│ .* = dot", page_of(everything, "gemm on the CPU"))


def test_the_last_variant_to_run_is_shown(everything):
    page = page_of(everything, "embed on the CPU")
    assert "D=32, NOTE='[red]'" in page and "the last to run of 2" in page


def test_the_cpus_choices(everything):
    page = page_of(everything, "column_sums on the CPU")
    assert "64 neighbouring programs run as one" in page
    assert "256 bits" in page and "%ymm" in page and "%zmm" not in page


def test_the_gpus_choices_need_no_gpu(everything):
    page = page_of(everything, "gemm on an sm_90 GPU")
    assert re.search(r"threads +128 a program", page) and "wgmma; " in page
    assert re.search(r"registers +(\d+ a thread|unknown without ptxas)", page)
    assert re.search(r"shared +[\d,]{6} bytes a program", page)
    assert page.count("pipelined through shared memory") == 2
    assert ".entry gemm(" in page and "wgmma.mma_async" in page


def test_text_stays_text(everything):
    assert "# [bold]text[/bold] \\x1b[31m 行" in everything and "\x1b" not in everything


def test_a_narrow_terminal_that_has_only_ascii(explain):
    done = explain("--all -k emb* -m program", COLUMNS="60", PYTHONIOENCODING="ascii")
    assert done.returncode == 0 and done.stdout.isascii()
    assert max(map(len, done.stdout.splitlines())) in (59, 60)  # Windows may keep the last
    assert re.findall(r"constants +D=(\d+)", done.stdout) == ["32", "8"]
    assert "Assembly" not in done.stdout


def test_a_program_that_fails_keeps_its_traceback_and_is_still_explained(explain):
    done = explain("--no-ir program.py fail --asm")
    assert done.returncode == 1 and "embed on the CPU" in done.stdout
    assert "Source and IR" not in done.stdout and "--asm goes to the program" in done.stderr
    assert re.findall(r'File ".*[/\\](\w+.py)"', done.stderr) == ["program.py"]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("-k other program.py", 1, "no kernel is named other; the program launched embed"),
        ("idle.py", 1, "launched no kernel"),
        ("-t sm_70 program.py", 2, "there is no target sm_70: choose cpu, "),
        ("missing.py", 2, "there is no script at missing.py"),
    ],
)
def test_what_cannot_be_explained_is_said(explain, line, status, message):
    done = explain(line)
    assert done.returncode == status and message in done.stderr


def test_files_are_named_from_where_the_command_started(explain):
    assert re.search(r"source +program.py:12", explain("--no-ir leaves.py").stdout)


def test_a_tilelang_gather_is_not_blamed_on_the_target_of_its_statement(explain, tmp_path):
    (script := tmp_path / "lookup.py").write_text(
        """
import numpy as np, tilelang, tilelang.language as T
@T.prim_func
def lookup(x: T.Tensor((64,), "int32"), out: T.Tensor((64,), "int32")):
    with T.Kernel(1):
        for i in T.Parallel(64):
            out[i] = x[x[i]]
tilelang.compile(lookup)(np.zeros(64, np.int32), np.zeros(64, np.int32))
"""
    )
    assert "line 7: out[i] = x[x[i]]" in explain(f"--no-ir {script}").stdout


def test_a_repeated_remark_is_made_once(explain, tmp_path):
    (script := tmp_path / "permute.py").write_text(
        """
import numpy as np, triton, triton.language as tl
@triton.jit
def permute(order, x, out):
    at = tl.load(order + tl.arange(0, 16))
    a = tl.load(x + at, mask=at > 0)
    tl.store(out + at, a)
permute[(1,)](np.arange(16), np.ones(16), np.ones(16))
"""
    )
    page = explain(f"--no-ir {script}").stdout
    assert page.count("is read from memory") == 1
    assert re.search(r"7 +gather +store out.* for the same reason as on line 6", page)
