"""Launches in each language stay in Dynamo's graph, and mean there what they mean in eager code."""

import dataclasses

import cuda.tile as ct
import pytest
import tilelang
import tilelang.language as T
import torch
import triton
import triton.language as tl
from torch._dynamo.testing import CompileCounterWithBackend
from torch._inductor import config
from triton.tools.tensor_descriptor import TensorDescriptor

from anytile import runtime
from anytile.errors import AnytileError

pytestmark = pytest.mark.filterwarnings("error:Dynamo")
STEP = tl.constexpr(1)
SHIFT = 1


@pytest.fixture(params=["aot_eager", pytest.param("inductor", marks=pytest.mark.long)])
def backend(request):
    torch.compiler.reset()
    with config.patch(cpu_backend="triton", compile_threads=1):
        yield CompileCounterWithBackend(request.param)


@triton.jit
def triton_kernel(x, out, n, scale=2.0, KIND: tl.constexpr = tl.float32, B: tl.constexpr = 16):
    i = tl.program_id(0) * B + tl.arange(0, B)
    tl.store(out + i, tl.load(x + i, i < n).to(KIND) * scale + STEP, i < n)


@ct.kernel
def cutile_kernel(x, out, scale, B: ct.Constant[int]):
    ct.store(out, (ct.bid(0),), ct.load(x, (ct.bid(0),), (B,)) * scale + SHIFT)


@tilelang.jit
def tilelang_kernel(x, scale: T.float32, block=16):
    n = T.dynamic("n")
    x: T.Tensor[(n,), T.float32]
    out = T.empty((n,), T.float32)
    with T.Kernel(T.ceildiv(n, block)) as b:
        for i in T.Parallel(block):
            out[b * block + i] = x[b * block + i] * scale + SHIFT
    return out


@tilelang.jit
def tilelang_factory(block):
    n = T.dynamic("n")

    @T.prim_func
    def kernel(x: T.Tensor((n,), "float32"), out: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, block)) as b:
            for i in T.Parallel(block):
                out[b * block + i] = x[b * block + i] * 2 + SHIFT

    return kernel


tuned = tilelang.autotune(configs=[{"block": 8}, {"block": 16}], warmup=1, rep=1)(tilelang_kernel)


def in_triton(x):
    out = torch.empty_like(x)
    triton_kernel[lambda meta: (triton.cdiv(len(x), meta["B"]),)](x, out, len(x))
    return out


def in_cutile(x):
    out = torch.empty_like(x)
    ct.launch(torch.cuda.current_stream(), (ct.cdiv(len(x), 16),), cutile_kernel, (x, out, 2.0, 16))
    return out


def from_a_factory(x):
    tilelang_factory(16)(x, out := torch.empty_like(x))
    return out


AFFINE = {
    "triton": in_triton,
    "cutile": in_cutile,
    "tilelang": lambda x: tilelang_kernel(x, 2.0),
    "factory": from_a_factory,
    "tuned": pytest.param(lambda x: tuned(x, 2.0), marks=pytest.mark.long),
}
for_each_language = pytest.mark.parametrize("affine", AFFINE.values(), ids=AFFINE)


@for_each_language
def test_one_graph_serves_every_size_until_a_global_changes(backend, affine, monkeypatch):
    compiled = torch.compile(lambda x: affine(affine(x).neg()).abs(), backend=backend)
    for size in (20, 33, 50):
        x = torch.arange(float(size), device="cuda")
        torch._dynamo.mark_dynamic(x, 0)
        result = compiled(x)
        assert result.is_cuda and result.tolist() == [4 * i + 1 for i in range(size)]
        assert x._version == 0
    assert backend.frame_count == 1
    monkeypatch.setitem(globals(), "STEP", tl.constexpr(3))
    monkeypatch.setitem(globals(), "SHIFT", 3)
    assert compiled(x)[0] == 3


@pytest.mark.long
@for_each_language
def test_a_function_with_gradients(backend, affine):
    class Affine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return affine(x)

        @staticmethod
        def backward(ctx, gradient):
            return affine(gradient.contiguous()) - 1

    x = torch.arange(20.0, device="cuda", requires_grad=True)
    loss = torch.compile(lambda x: Affine.apply(x).square().sum(), backend=backend, fullgraph=True)
    torch.testing.assert_close(torch.autograd.grad(loss(x), x)[0], 4 * (2 * x + 1))


@ct.kernel
def write_then_read(pair, seen):
    ct.store(pair[0], (0,), ct.full((4,), 7, ct.float32))
    ct.store(pair[1], (0,), ct.load(seen, (0,), (4,)) + 1)


def test_views_of_one_tensor_stay_views(backend):
    def function(x):
        before = x * 1
        ct.launch(None, (1,), write_then_read, ((x[:4], x[4:]), x[:4]))
        return before, x * 2

    x = torch.zeros(8, device="cuda")
    before, after = torch.compile(function, backend=backend, fullgraph=True)(x)
    assert not before.any() and x.tolist() == [7] * 4 + [8] * 4 and torch.equal(after, 2 * x)


@triton.jit
def copy_block(source, target):
    target.store([4], source.load([0]))


def test_a_descriptor_is_written_through(backend):
    def function(x):
        out = torch.zeros_like(x)
        copy_block[(1,)](*[TensorDescriptor.from_tensor(y, [4]) for y in (x, out)])
        return out + 1

    compiled = torch.compile(function, backend=backend, fullgraph=True)
    assert compiled(torch.ones(8, device="cuda")).tolist() == [1] * 4 + [2] * 4


@tilelang.jit
def two_outputs(x):
    n = T.dynamic("n")
    x: T.Tensor[(n,), T.float32]
    firsts, copy = T.empty((T.ceildiv(n, 4),), T.float16), T.empty((n,), T.float32)
    with T.Kernel(T.ceildiv(n, 4), threads=32) as b:
        firsts[b] = x[4 * b]
        for i in T.Parallel(4):
            copy[4 * b + i] = x[4 * b + i]
    return firsts, copy


def test_outputs_whose_sizes_are_expressions(backend):
    compiled = torch.compile(lambda x: two_outputs(x + 1), backend=backend, fullgraph=True)
    for size in (8, 13):
        firsts, copy = compiled(x := torch.arange(float(size), device="cuda"))
        assert torch.equal(copy, x + 1) and torch.equal(firsts, copy[::4].half())


FACTOR = 2.5


@triton.jit
def by_a_float_global(x):
    tl.store(x, tl.load(x) * FACTOR)


@triton.jit
def by_address(x, table):
    tl.store(x, tl.load(x) * tl.load(tl.load(table).to(tl.pointer_type(tl.float32))))


@triton.jit
def by_a_tuple(pair, enabled):
    tl.store(pair[0], tl.load(pair[0]) * pair[1])


@dataclasses.dataclass
class Record:
    x: torch.Tensor


@ct.kernel
def by_a_record(record):
    ct.store(record.x, (0,), ct.load(record.x, (0,), (1,)) * 2.5)


with_heuristics = triton.heuristics({"enabled": lambda arguments: True})(by_a_tuple)
factor = torch.tensor([2.5], device="cuda")
table = torch.tensor([factor.data_ptr()], device="cuda")
BREAKING = {
    "global": lambda x: by_a_float_global[(1,)](x),
    "run": lambda x: by_a_float_global.run(x, grid=(1,)),
    "address": lambda x: by_address[(1,)](x, table),
    "tuple": lambda x: by_a_tuple[(1,)]((x, 2.5), True),
    "heuristics": lambda x: with_heuristics[(1,)]((x, 2.5)),
    "option": lambda x: triton_kernel[(1,)](x, x, 1, 2.0, enable_fp_fusion=False),
    "record": lambda x: ct.launch(None, (1,), by_a_record, (Record(x),)),
}


@pytest.mark.parametrize("launch", BREAKING.values(), ids=BREAKING)
def test_what_a_graph_cannot_hold_runs_between_graphs(backend, launch):
    def function(x):
        launch(y := x + 1)
        return y - 1

    assert torch.compile(function, backend=backend)(torch.ones(1, device="cuda")).item() == 4
    assert backend.frame_count == 2
    traced = {code.co_name for code in torch._dynamo.utils.orig_code_map.values.values()}
    assert not traced & {"_dispatch", "_specialize", "_trace", "run", "_start"}


def test_a_float_that_changes_is_not_compiled_in(backend):
    def function(x, scale):
        triton_kernel[(1,)](x + 1, out := torch.empty_like(x), 4, scale)
        return tilelang_kernel(out, scale)

    compiled, x = torch.compile(function, backend=backend), torch.zeros(4, device="cuda")
    for scale in (1.5, 2.5, 3.5):
        assert compiled(x, scale)[0] == (scale + 1) * scale + 1
    with torch.compiler.set_stance("fail_on_recompile"):
        assert compiled(x, 4.5)[0] == 5.5 * 4.5 + 1


def test_the_checker_names_the_users_own_file(backend):
    def function(x):
        triton_kernel[(1,)](x, out := x.new_empty(16), 16)
        return out

    with runtime.checking() as record:
        torch.compile(function, backend=backend)(torch.zeros(4, device="cuda"))
    assert record.findings and all("launches.py" in str(x) for x in record.findings)


def test_a_launch_is_not_exported():
    with pytest.raises(Exception, match="would outlive this process"):
        torch._dynamo.export(from_a_factory)(torch.zeros(4, device="cuda"))


def test_a_bad_launch_raises_as_in_eager_code(backend):
    x = torch.zeros(4, device="cuda")
    with pytest.raises(AnytileError, match="must have dtype float32"):
        torch.compile(lambda x: tilelang_kernel(x.half(), 2.0), backend=backend)(x)
    with pytest.raises(triton.CompilationError, match="arange"):
        torch.compile(lambda x: triton_kernel[(1,)](x, x + 1, 4, B=-3), backend=backend)(x)
    with pytest.raises(Exception, match=r"cannot hold this launch .* given a Record"):
        torch.compile(BREAKING["record"], backend=backend, fullgraph=True)(x)
