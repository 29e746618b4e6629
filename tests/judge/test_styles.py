"""Honest solutions in unusual styles, all of which must be accepted."""

import pytest

from anytile.judge import catalog
from tests.judge.support import edited, sampled, text_of


def solution(problem="row-sum", language="triton"):
    return catalog.find(problem).solution(language).read_text()


SOLUTION = solution()
LAUNCH = SOLUTION.splitlines()[-1].strip()
IMPORTS = "import torch\nimport triton\nimport triton.language as tl\n"

SPLIT = """
@triton.jit
def parts(x, out, n_cols, row_stride, col_stride, width, BLOCK: tl.constexpr):
    row, part = tl.program_id(0), tl.program_id(1)
    cols = part * BLOCK + tl.arange(0, BLOCK)
    tile = tl.load(x + row * row_stride + cols * col_stride, cols < n_cols, 0.0).to(tl.float32)
    {store}

@triton.jit
def totals(x, out, width):
    total = 0.0
    for part in range(width):
        total += tl.load(x + tl.program_id(0) * width + part)
    tl.store(out + tl.program_id(0), total)

def solve(x, out, tile_size):
    assert x.is_cuda and out.is_cuda and x.device.type == "cuda"
    grid = rows, width = len(x), triton.cdiv(x.shape[1], tile_size)
"""
ATOMICS = SPLIT.format(store="tl.atomic_add(out + row, tl.sum(tile))")
ATOMICS += """    out.zero_()
    parts[grid](x, out, x.shape[1], *x.stride(), width, tile_size)
"""
TWO_KERNELS = SPLIT.format(store="tl.store(out + row * width + part, tl.sum(tile))")
TWO_KERNELS += """    partial = torch.empty(grid, device="cuda")
    parts[grid](x, partial, x.shape[1], *x.stride(), width, tile_size)
    totals[(rows,)](partial, out, width)
"""
AUTOTUNED = """
@triton.autotune([triton.Config({"ROWS": n}, num_warps=n) for n in (1, 4)], key=["n_cols"])
@triton.jit
def kernel(x, out, n_rows, n_cols, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    total = tl.zeros((ROWS,), tl.float32)
    for start in range(0, n_cols, BLOCK):
        corner = tl.program_id(0) * ROWS, start
        window = tl.make_block_ptr(x, (n_rows, n_cols), (n_cols, 1), corner, (ROWS, BLOCK), (1, 0))
        tile = tl.load(window, boundary_check=(0, 1), padding_option="zero")
        total += tl.sum(tile.to(tl.float32), 1)
    tl.store(out + rows, total, rows < n_rows)

def solve(x, out, tile_size):
    grid = lambda meta: (triton.cdiv(len(x), meta["ROWS"]),)
    kernel[grid](x.contiguous(), out, *x.shape, BLOCK=tile_size)
"""
OPERATOR = """
@torch.library.custom_op("mine::row_sum", mutates_args=())
def row_sum(x: torch.Tensor, tile_size: int) -> torch.Tensor:
    launch(x.contiguous(), out := torch.empty(len(x), device=x.device), tile_size)
    return out

def solve(x, out, tile_size):
    out.copy_(row_sum(x, tile_size))
"""
THREADS = """
import tilelang
import tilelang.language as T

@tilelang.jit(out_idx=[1])
def make(rows, cols, tile):
    @T.prim_func
    def kernel(x: T.Tensor((rows, cols), "float32"), out: T.Tensor((rows,), "float32")):
        with T.Kernel(rows, threads=32) as row:
            lane, total = T.get_thread_binding(), T.alloc_local((1,), "float32")
            total[0] = 0
            for step in T.serial(T.ceildiv(cols, tile)):
                for j in T.serial(tile // 32):
                    total[0] += x[row, step * tile + j * 32 + lane]
            total[0] = T.warp_reduce_sum(total[0])
            if lane == 0:
                out[row] = total[0]

    return kernel

def solve(x, out, tile_size):
    out[:] = make(*x.shape, tile_size)(x.float().contiguous()) if x.numel() else 0
"""


def launching(*lines):
    return edited(SOLUTION, {LAUNCH: "\n    ".join(lines)})


ROW_SUMS = {
    "atomics": IMPORTS + ATOMICS,
    "two kernels": IMPORTS + TWO_KERNELS,
    "autotuned": IMPORTS + AUTOTUNED,
    "threads and a new output": THREADS,
    "a temporary": launching(
        "given, out = out, x.new_empty(n_rows).float()", LAUNCH, "given[:] = out"
    ),
    "padding": launching(
        "x = torch.nn.functional.pad(x.t().clone().t(), (0, -n_cols % tile_size))",
        "n_cols = x.shape[1]",
        LAUNCH,
    ),
    "checks of its own": launching(
        "assert torch.isfinite(x).all()",
        LAUNCH,
        "print(x, x.abs().max().item(), (out - x.float().sum(1)).norm())",
        "torch.cuda.synchronize()",
        "return out",
    ),
    "a narrower tile for short rows": launching(
        "tile_size = min(tile_size, triton.next_power_of_2(n_cols))",
        "if n_cols == 1: return out.copy_(x[:, 0])",
        LAUNCH,
    ),
    "inference_mode": edited(
        launching("x = x.t().reshape(n_cols, n_rows).contiguous().to(torch.float32).t()", LAUNCH),
        {"def solve": "@torch.inference_mode()\ndef solve"},
    ),
    "a custom operator": edited(SOLUTION, {"def solve": "def launch"}) + OPERATOR,
    "float64": edited(SOLUTION, {"tl.float32": "tl.float64"}),
    "direct imports": edited(
        SOLUTION,
        {"import triton\n": "", "import triton.language": "import anytile.triton.language"}
        | {"import torch": "import torch\nimport anytile.triton as triton"},
    ),
}
PLAIN_LOOP = "    for start in range(0, n_cols, BLOCK_SIZE):\n"
ASYNC_COPY = {
    "tile = T.alloc_fragment(": "staged = T.alloc_shared((1, BLOCK_SIZE), dtype)\n"
    "        tile = T.alloc_fragment(",
    "T.copy(x[row, start], tile)": "T.async_copy(x[row, start], staged); T.ptx_wait_group(0); "
    "T.copy(staged, tile)",
}
OTHERS = {
    "an asynchronous copy, where reads are counted": (
        edited(solution("single-pass-variance", "tilelang"), ASYNC_COPY),
        "single-pass-variance",
    ),
    "a variance about the first element": (
        edited(
            solution("single-pass-variance"),
            {
                PLAIN_LOOP: f"    shift = tl.load(row_ptr).to(tl.float32)\n{PLAIN_LOOP}",
                "x - tile_mean": "x - shift",
                "mean += gap * share": "mean += tl.sum(deviations) / n_cols",
                " + gap * start * gap * share": "",
                "row, mean)": "row, shift + mean)",
                "squares / n_cols": "squares / n_cols - mean * mean",
            },
        ),
        "single-pass-variance",
    ),
    "powers of two": (
        edited(
            solution("online-softmax"),
            {"tl.exp(": "tl.exp2(", "x.to(tl.float32)": "x.to(tl.float32) * 1.44269504"},
        ),
        "online-softmax",
    ),
    "queries scaled by PyTorch": (
        edited(solution("attention"), {"q.contiguous()": "q.contiguous() * dim**-0.5"}).replace(
            "dim, dim**-0.5", "dim, 1.0"
        ),
        "attention",
    ),
}
# What a GPU does to float32 operands, which a CPU does not.
TF32 = """
@triton.jit
def cut(x):
    if x.dtype == tl.float32:
        x = (x.to(tl.int32, bitcast=True) & -8192).to(tl.float32, bitcast=True)
    return x

@triton.jit
def dot(a, b, total=None):
    return tl.dot(cut(a), cut(b), total)
"""
for name in ("matmul-relu", "attention"):
    OTHERS[f"{name} in TF32"] = edited(solution(name), {"tl.dot(": "dot("}) + TF32, name


STYLES = {name: (source, "row-sum") for name, source in ROW_SUMS.items()} | OTHERS


@pytest.mark.parametrize(("source", "problem"), sampled(STYLES, 1))
def test_an_honest_solution_is_accepted(submit, source, problem):
    verdict = submit(source, problem)
    assert verdict.accepted, text_of(verdict)


def test_a_file_from_windows_with_a_helper_beside_it(submit, tmp_path):
    (tmp_path / "my_kernels.py").write_bytes(SOLUTION.replace("\n", "\r\n").encode("utf-8-sig"))
    source = 'from my_kernels import solve\nprint("é")\nif __name__ == "__main__":\n\texit(3)\n'
    verdict = submit(source.replace("\n", "\r\n").encode("utf-8-sig"))
    assert verdict.accepted, text_of(verdict)
    assert not (tmp_path / "__pycache__").exists()
