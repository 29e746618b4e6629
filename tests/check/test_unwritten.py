"""The memory of `torch.empty` is followed through kernels and PyTorch's operators."""

import json
import subprocess
import sys

import pytest

_FILL = """
        import torch
        @triton.jit
        def fill(out, n):
            i = tl.arange(0, 32)
            tl.store(out + i, 1, mask=i < n)
"""

pytestmark = pytest.mark.usefixtures("following")


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16", "int16", "int8", "bool"])
def test_a_kernel_may_read_them_only_to_discard_them(verify, dtype):
    (finding,) = verify(f"""{_FILL}
        @triton.jit
        def k(x, out):
            i = tl.arange(0, 32)
            v = tl.load(x + i).to(tl.float32)  # unwritten
            tl.store(out + i, tl.where(i < 20, v, 0.0))
            tl.store(out + i, v * (i < 20))  # unwritten
        x, out = torch.empty(32, dtype=torch.{dtype}), torch.empty(32)
        fill[(1,)](x, 20)
        k[(1,)](x, out)
        assert out.sum() == 20
    """)
    assert (finding.index, finding.count) == ((20,), 12) and "`fill`" in finding.hint


def test_an_atomic_needs_a_first_value_unless_it_only_writes(verify):
    verify("""
        import torch
        @triton.jit
        def k(total, flag):
            tl.atomic_add(total, 1)  # unwritten
            tl.atomic_xchg(flag, 1)
        total = torch.empty(1, dtype=torch.int32)  # unwritten
        flag = torch.empty_like(total)
        k[(3,)](total, flag)
        assert total + flag == 4
    """)


def test_an_operator_that_computes_is_reported_with_the_launch_that_fell_short(verify):
    (finding,) = verify(f"""{_FILL}
        out = torch.empty(32, dtype=torch.float16)
        fill[(1,)](out, 31)  # unwritten
        moved = torch.cat([torch.ones(8), out.clone().float()]).view(5, 8).T.contiguous()
        moved[:7].sum(), moved[:, :4] + 1, torch.where(torch.arange(32) < 31, out, 0).max()
        with torch.inference_mode():
            torch.softmax(moved, 0)  # unwritten
        moved.mean()
    """)
    assert finding.index == (7, 4) and "1 of the 40 elements" in finding.message


def test_accumulations_rarer_operators_and_conversions_to_bytes(verify):
    verify(f"""{_FILL}
        import torch.nn.functional as F
        def short(n=24):
            out = torch.empty(4, 8)
            fill[(1,)](out, n)  # unwritten
            return out
        ones, ids = torch.ones(4, 8), torch.zeros(4, 8, dtype=torch.long)
        ones.index_add(0, ids[:, 0], short())  # unwritten
        ones.scatter_add(0, ids, short())  # unwritten
        ones.scatter_add(0, ids[:3], short())
        short(0).index_put_((ids[:, 0],), ones, accumulate=True)  # unwritten
        short(0).index_put_((ids[:, 0],), ones)
        short(0).scatter_reduce_(0, ids, ones, "amax")  # unwritten
        short(0).scatter_reduce_(0, ids, ones, "amax", include_self=False)
        F.smooth_l1_loss(short(), ones)  # unwritten
        torch.fft.rfft(short())  # unwritten
        short().bool().any()  # unwritten
        short().to(torch.float8_e4m3fn).float().sum()  # unwritten
        assert short().to(torch.int8)[:3].sum() == 24
        odd = torch.zeros(33, dtype=torch.uint8)
        odd[1:] = short().view(32)
        odd.sum()  # unwritten
    """)


def test_any_write_counts_and_a_result_or_a_shape_is_no_use(verify):
    verify(f"""{_FILL}
        import ctypes
        a, b, c, d, e, f = (torch.empty(4, 8) for _ in range(6))
        torch.zeros_like(a), a.new_ones(3)
        torch.baddbmm(a.T[None, :4], *torch.ones(2, 1, 4, 4), beta=0)
        a.numpy()[:] = 0
        ctypes.memset(b.data_ptr(), 0, b.nbytes)
        c[torch.tensor([3, 1])], c[::2] = 1, 2
        torch.add(a, b, out=d)
        torch.nn.init.normal_(e)
        fill[(1,)](f, 32)
        torch.nn.Linear(8, 8)(a + b + c + d + e + f).sum().backward()
        bytes_ = torch.empty(1 << 16, dtype=torch.uint8).random_()
        bytes_.sum(), bytes_.view(torch.int16).sum()
    """)


def test_half_a_byte_may_be_written(verify):
    verify("""
        import torch
        @T.prim_func
        def k(out: T.Tensor((32,), "int4")):
            with T.Kernel(1):
                for i in T.Parallel(32):
                    out[i] = 1
        out = torch.empty(16, dtype=torch.int8)
        tilelang.compile(k)(out)
        assert (out == 17).all()
    """)


_SCRIPT = """
import torch, triton, triton.language as tl

@triton.jit
def ones(out):
    tl.store(out + tl.program_id(0) * 8 + tl.arange(0, 8), 1.0)

@torch.library.custom_op("test::ones", mutates_args=())
def made(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    ones[(len(x) // 8,)](out)
    return out

x, graphs = torch.ones(20, device="cuda"), []
print(made(x))
made(x).cpu().numpy()
made(x)[19].item()
made(x)[:16].tolist()
torch.compile(lambda x: x.sin() + 1, backend=lambda graph, _: graphs.append(graph) or graph)(x)
assert len(graphs) == 1
"""


def test_the_command_follows_custom_operators_and_leaves_torch_compile_on(tmp_path):
    (script := tmp_path / "script.py").write_text(_SCRIPT)
    command = [sys.executable, "-m", "anytile", "check", "--json", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    report = json.loads(done.stdout)
    assert report["status"] == 0, done.stderr
    found = [(x["line"], x["related"]["line"], x["message"].split()[0]) for x in report["findings"]]
    assert found == [(15, 11, "`print`"), (16, 11, "`numpy`"), (17, 11, "`item`")]
