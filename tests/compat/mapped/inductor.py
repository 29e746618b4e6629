"""Inductor, with anytile as its Triton. These run under `anytile run`, with no GPU."""

import builtins
import pickle
import runpy
import sys
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from torch import nn
from torch._inductor import async_compile, config
from torch._inductor.async_compile import AsyncCompile, shutdown_compile_workers
from torch._inductor.codecache import PyCodeCache
from torch._inductor.runtime import triton_helpers, triton_heuristics
from torch._inductor.utils import fresh_cache
from triton.language.extra.libdevice import rsqrt

from anytile import runtime
from anytile.compat.inductor import cpu_backend, launches
from anytile.errors import KernelAssertionError
from anytile.runtime import context

SAVED = str(Path(__file__).with_name("output_code.txt"))


@pytest.fixture(autouse=True)
def launched():
    """The names of the kernels that anytile has launched."""
    names = []

    def watch(variant, sizes, make):
        names.append(variant.function.name)
        return make()

    torch.compiler.reset()
    settings = config.patch(cpu_backend="triton", compile_threads=1)
    with fresh_cache(), settings, runtime.watching(watch):
        yield names


def run_the_saved_code():
    w, m = torch.randn(50, 32, device="cuda"), torch.randn(32, 24, device="cuda") / 8
    i = torch.arange(8, device="cuda") * 7
    (out,) = runpy.run_path(SAVED)["call"]([w, i, m])
    assert out.is_cuda
    torch.testing.assert_close(out, (w[i] @ m).softmax(-1))


def test_code_saved_on_a_gpu_runs(launched):
    run_the_saved_code()
    assert set(launched) == {"triton_poi_fused_0", "triton_per_fused_1"}


@pytest.mark.long
def test_saved_code_runs_under_triton_interpret(launched, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    run_the_saved_code()
    assert launched


@pytest.mark.long
def test_types_that_pass_as_bytes(launched):
    bits = torch.tensor([126, 127, 130], dtype=torch.uint8)
    compiled = torch.compile(lambda x: x.view(torch.uint8) + 1)
    assert compiled(bits.view(torch.float8_e8m0fnu)).tolist() == [127, 128, 131] and launched


@pytest.mark.long
def test_the_checker_sees_inductors_kernels():
    w, i, m = torch.ones(50, 32), torch.full((8,), 49), torch.ones(32, 24)
    w, i, m, out = w.cuda(), i.cuda(), m.cuda(), torch.empty(8, 32, device="cuda")
    saved = runpy.run_path(SAVED)
    with runtime.checking() as record:
        saved["call"]([w, i, m])
        assert not record.findings
        saved["triton_poi_fused_0"].run(i, w[:49], out, 256, stream=0)
    assert any("in_ptr1" in str(x) for x in record.findings)


@pytest.mark.long
@pytest.mark.parametrize("mode", ["", "cuda"])
def test_reductions_of_dynamic_shapes(launched, mode):
    def function(x):
        return x.softmax(-1), x.var(0), x.argmax(1), x.cumsum(1), x.relu().t().contiguous()

    compiled = torch.compile(function, dynamic=True, options={"triton.autotune_pointwise": False})
    with runtime.interpreting(mode):
        for x in (torch.randn(5, 37), torch.randn(16, 48)):
            torch.testing.assert_close(compiled(x), function(x))
    assert launched and all(name.startswith("triton_") for name in launched)


@pytest.mark.long
def test_a_training_step(launched):
    layers = nn.Embedding(50, 32), nn.LayerNorm(32), nn.Linear(32, 50), nn.GELU()
    model, tokens = nn.Sequential(*layers).cuda(), torch.randint(50, (24,), device="cuda")

    def loss():
        return nn.functional.cross_entropy(model(tokens), tokens)

    def step(loss):
        return (value := loss()), torch.autograd.grad(value, [*model.parameters()])

    torch.testing.assert_close(step(torch.compile(loss)), step(loss))
    assert any("backward" in name for name in launched)


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="it borrows PyTorch's OpenMP")
def test_a_cpu_kernel_runs_again_with_no_python_unless_it_is_watched(launched, monkeypatch):
    calls, run = [], triton_heuristics.CachingAutotuner.run
    counted = lambda *args, **kwargs: calls.append(1) or run(*args, **kwargs)  # noqa: E731
    monkeypatch.setattr(triton_heuristics.CachingAutotuner, "run", counted)
    monkeypatch.setattr(context, "current", context.Context())
    compiled, rows = torch.compile(lambda x, i: x[i] + 1), torch.arange(8)
    for _ in range(3):
        x = torch.randn(9, 32)
        torch.testing.assert_close(compiled(x, rows), x[:8] + 1)
    with pytest.raises(KernelAssertionError, match="index out of bounds"):
        compiled(x, rows + 2)
    assert len(calls) == 1
    with torch.profiler.profile() as profile:
        compiled(x, rows)
    assert any(event.name.startswith("triton_poi") for event in profile.events())


def updates_and_joins(x, mean):
    mean.mul_(0.9).add_(x.mean(0))
    return torch.cat([x.amax(1), x.sum(1), x[0]]), nn.functional.dropout(x, 1e-9)


def steps_together(x, y):
    torch._foreach_add_([x, y], 1.0)


@pytest.mark.long
@pytest.mark.parametrize(
    ("function", "options"),
    [
        (updates_and_joins, {}),
        (steps_together, {}),
        (
            lambda x, y: (x[:, :64].t() @ x[:, :64]).relu(),
            {
                "max_autotune": True,
                "max_autotune_gemm_backends": "TRITON",
                "test_configs.max_mm_configs": 2,
            },
        ),
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_no_kernel_is_traced_again_for_its_first_launch(monkeypatch, function, options, dynamic):
    built, trace = [], runtime.Kernel._specialize
    monkeypatch.setattr(context, "current", context.Context())
    monkeypatch.setattr(
        runtime.Kernel, "_specialize", lambda *x: built.append(trace(*x)) or built[-1]
    )
    ours = torch.randn(24, 3000), torch.randn(3000)
    plain = [x.clone() for x in ours]
    result = torch.compile(function, dynamic=dynamic, options=options)(*ours)
    torch.testing.assert_close((result, ours), (function(*plain), plain), atol=1e-2, rtol=1e-4)
    assert built and not any(x.function.body.ops for x in built)


@pytest.mark.long
def test_a_bad_index_raises_at_its_line():
    with pytest.raises(KernelAssertionError, match=r"(?s)index out of bounds.*tl\.device_assert"):
        torch.compile(lambda x, i: x[i] + 1)(torch.ones(4, 8), torch.tensor([1, 4]))


@pytest.mark.long
def test_workers_compile_with_anytile(launched, monkeypatch):
    monkeypatch.setattr(AsyncCompile, "use_process_pool", classmethod(lambda cls: True))
    monkeypatch.setattr(runtime, "precompile", None)  # so only a worker can
    with config.patch(compile_threads=2):
        try:
            run_the_saved_code()
        finally:
            shutdown_compile_workers()
    assert launched


@pytest.mark.long
def test_the_cpp_wrapper_is_refused():
    with pytest.raises(Exception, match="`cpp_wrapper` are not supported for Triton kernels"):
        torch.compile(torch.cos, options={"cpp_wrapper": True})(torch.ones(4))


@pytest.mark.long
def test_aotinductor_is_refused(tmp_path):
    program = torch.export.export(nn.GELU(), (torch.ones(4),))
    with pytest.raises(Exception, match="AOTInductor and "):
        torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "a.pt2"))


OFFSET: tl.constexpr = tl.constexpr(3.0)


@triton.jit
def shifted(x):
    return triton_helpers.maximum(x, 0.0) + OFFSET


@triton.autotune([triton.Config({"B": 8}), triton.Config({"B": 16})], key=["n"])
@triton.jit
def inverse_root(x, out, n, scale, B: tl.constexpr):
    i = tl.program_id(0) * B + tl.arange(0, B)
    tl.store(out + i, scale * rsqrt(shifted(tl.load(x + i, i < n))), i < n)


@pytest.mark.parametrize(
    ("backend", "cpu_backend"),
    [
        ("aot_eager", "cpp"),
        pytest.param("inductor", "cpp", marks=pytest.mark.long),
        pytest.param("inductor", "triton", marks=pytest.mark.long),
    ],
)
def test_a_kernel_stays_in_a_full_graph(backend, cpu_backend):
    def function(x):
        out, n = torch.empty_like(x), x.numel()
        inverse_root[lambda meta: (triton.cdiv(n, meta["B"]),)](x, out, n, 2.0)
        return out + 1

    compiled = torch.compile(function, backend=backend, fullgraph=True, dynamic=True)
    with config.patch(cpu_backend=cpu_backend):
        for x in (torch.randn(20, device="cuda"), torch.randn(33, device="cuda")):
            before = x._version
            torch.testing.assert_close(compiled(x), 2 * (x.relu() + 3).rsqrt() + 1)
            assert x._version == before  # it would be copied back if it were taken as written


@pytest.mark.long
@pytest.mark.parametrize("fullgraph", [True, False])
def test_heuristics_around_a_tuner(fullgraph):
    kernel = triton.heuristics({"scale": lambda arguments: arguments["n"] / 4})(inverse_root)

    def function(x):
        kernel[(1,)](x + 1, out := torch.empty_like(x), x.numel())
        return out

    out = torch.compile(function, fullgraph=fullgraph)(torch.zeros(8))
    torch.testing.assert_close(out, torch.ones(8))


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention_has_gradients_on_the_gpu():
    from torch.nn.attention.flex_attention import flex_attention

    q, k, v = inputs = [torch.randn(1, 1, 8, 16, device="cuda", requires_grad=True) for _ in "qkv"]
    ours, plain = flex_attention(q, k, v), (q @ k.mT / 4).softmax(-1) @ v
    torch.testing.assert_close(*[torch.autograd.grad(x, inputs, q) for x in (ours, plain)])


@pytest.mark.long
def test_compiled_flex_attention_keeps_its_cpp_template(launched):
    from torch.nn.attention.flex_attention import flex_attention

    q, k, v = (torch.randn(1, 2, 128, 16) for _ in range(3))
    ours = torch.compile(lambda q, k, v: flex_attention(q.sin(), k, v).relu())(q, k, v)
    torch.testing.assert_close(ours, ((q.sin() @ k.mT / 4).softmax(-1) @ v).relu())
    assert launched


@pytest.mark.long
@pytest.mark.parametrize("threads", [1, 2])  # with more, templates are loaded before their turn
def test_max_autotune(launched, threads):
    model = nn.Sequential(nn.Conv2d(4, 8, 3), nn.Flatten(), nn.Linear(288, 32), nn.GELU())
    x = torch.randn(16, 4, 8, 8)
    with (
        torch.no_grad(),
        config.patch({"test_configs.max_mm_configs": 2, "compile_threads": threads}),
    ):
        torch.testing.assert_close(torch.compile(model, mode="max-autotune")(x), model(x))
    assert launched


@triton.jit
def store_one(a, b, table, WHERE: tl.constexpr):
    if WHERE == "b":
        tl.atomic_add(b, tl.load(a))
    elif WHERE == "either":
        tl.store(tl.where(tl.load(table) > 0, a, b), 1.0)
    else:
        tl.store(tl.load(table).to(tl.pointer_type(tl.float32)), 1.0)


@pytest.mark.parametrize(
    ("where", "written"), [("b", ["b"]), ("either", ["a", "b"]), ("address", ["a", "b", "table"])]
)
def test_pytorch_is_told_what_a_kernel_writes(where, written):
    from torch._higher_order_ops.triton_kernel_wrap import get_mutated_tensors, kernel_side_table

    tensors = {"a": torch.ones(1), "b": torch.ones(1), "table": torch.tensor([0])}
    kernel = kernel_side_table.add_kernel(store_one)
    constants = kernel_side_table.add_constant_args({"WHERE": where})
    assert get_mutated_tensors(kernel, constants, tensors, {}) == written


@pytest.mark.long
def test_a_kernel_with_a_closure_runs_between_graphs_and_in_an_operator():
    factor = 2.5

    @triton.jit
    def scale(x):
        tl.store(x, tl.load(x) * factor)

    @torch.library.triton_op("inductor_cases::scale", mutates_args=())
    def scaled(x: torch.Tensor) -> torch.Tensor:
        torch.library.wrap_triton(scale)[(1,)](out := x.clone())
        return out

    def bare(x):
        scale[(1,)](out := x + 1)
        return out

    x = torch.ones(1)
    assert torch.compile(bare)(x).item() == 5
    assert torch.compile(lambda x: scaled(x + 1), fullgraph=True)(x).item() == 5
    with pytest.raises(Exception, match=r"(?s)factor.*tl\.load\(x\) \* factor"):
        torch.compile(lambda x: bare(x) + 1, fullgraph=True)(x)


@pytest.mark.parametrize(
    ("length", "outputs", "is_inner", "threads", "parts"),
    [
        (4096, 512, True, 16, 1),
        (1 << 20, 1, True, 16, 16),
        (1000, 1, True, 16, 1),
        (50176, 64, False, 1, 14),  # which divides it, unlike 13
        (4099, 64, False, 1, 2),
        (2048, 128, False, 8, 4),
    ],
)
def test_a_cpu_splits_a_reduction_for_threads_and_accuracy(
    length, outputs, is_inner, threads, parts
):
    assert cpu_backend.split_of(length, outputs, is_inner, threads) == parts


@pytest.mark.long
@pytest.mark.parametrize("shape", [(20011, 70), (300, 1500), (40000, 3)])
def test_reductions_down_columns_and_along_rows_are_accurate(launched, shape):
    def function(x):
        return x.sum(0), x.var(0), x.argmax(0), x.mean(1), x.sum()

    x = torch.rand(shape) + 1
    results = torch.compile(function)(x), function(x.double())
    torch.testing.assert_close(*results, rtol=1e-5, atol=0, check_dtype=False)
    assert launched


REDUCTION = """
import triton, triton.language as tl
from torch._inductor.runtime import triton_heuristics
from torch._inductor.runtime.hints import DeviceProperties, ReductionHint
@triton_heuristics.reduction(
    size_hints={"x": 1 << 16, "r0_": 1 << 14}, reduction_hint=ReductionHint.INNER,
    filename=__file__,
    triton_meta={
        "signature": {"x": "*fp64", "xnumel": "i32", "r0_numel": "i32", "XBLOCK": "constexpr",
                      "R0_BLOCK": "constexpr"},
        "device": DeviceProperties(type="cuda", index=0, multi_processor_count=132, cc=90, major=9,
            regs_per_multiprocessor=65536, max_threads_per_multi_processor=2048, warp_size=32),
        "constants": {}, "configs": [{}]},
    inductor_meta={"grid_type": "Grid1D", "kernel_name": "kernel"})
@triton.jit
def kernel(x, xnumel, r0_numel, XBLOCK: tl.constexpr, R0_BLOCK: tl.constexpr):
    total = tl.zeros([R0_BLOCK], tl.float64)
    for start in range(0, r0_numel, R0_BLOCK):
        total += tl.sin(tl.load(x + start + tl.arange(0, R0_BLOCK)))
    tl.store(x + tl.program_id(0), tl.sum(total))
"""


@pytest.mark.long
def test_a_worker_compiles_the_halved_block_of_a_reduction(monkeypatch):
    tuner_class = triton_heuristics.CachingAutotuner
    monkeypatch.setattr(tuner_class, "__init__", tuner_class.__init__.__wrapped__)  # as on a GPU
    tuner = PyCodeCache.load(REDUCTION).kernel
    (first,) = (x.kwargs["R0_BLOCK"] for x in tuner.configs)
    tuner.precompile(warm_cache_only=True)
    tuner.prepare_for_pickle()
    tuner = pickle.loads(pickle.dumps(tuner))
    blocks = [x.config.kwargs["R0_BLOCK"] for x in tuner.compile_results]
    assert blocks == [first, first // 2]
    monkeypatch.setattr(tuner_class, "_make_launchers", lambda self: None)
    tuner.precompile()
    assert len(tuner.compile_results) == len(blocks)


@pytest.mark.long
def test_a_block_whose_few_threads_leave_room_is_not_halved(monkeypatch):
    tuner_class = triton_heuristics.CachingAutotuner
    monkeypatch.setattr(tuner_class, "__init__", tuner_class.__init__.__wrapped__)
    facts = {"sizes": {"xnumel": 1 << 16, "r0_numel": 1 << 14}, "overlaps": None}
    text = REDUCTION.replace("inductor_meta={", f"inductor_meta={{'anytile_launch': {facts}, ")
    aligned = {(i,): [["tt.divisibility", 16]] for i in (0, 2)}
    text = text.replace("[{}]", f"[{aligned}]").replace("fp64", "bf16").replace("t64", "t32")
    text = text.replace("tl.sin(", "tl.exp(").replace("BLOCK)))", "BLOCK)).to(tl.float32))")
    tuner = PyCodeCache.load(text).kernel
    count = len(tuner.configs)
    tuner.precompile(warm_cache_only=True)
    kernel = tuner.compile_results[0].kernel
    assert kernel.n_regs <= 32 < kernel._code.resources().registers
    assert len(tuner.compile_results) == count


@pytest.mark.long
def test_a_gpus_later_launches_go_straight_to_our_launcher(monkeypatch):
    def function(x, rows):
        return x.T.contiguous().sin() + 1, x[rows].sum(1)

    monkeypatch.setattr(launches._Run, "_repeater", lambda run, args: run._direct())
    usual, run = [], triton_heuristics.CachingAutotuner.run
    counted = lambda *args, **kwargs: usual.append(1) or run(*args, **kwargs)  # noqa: E731
    monkeypatch.setattr(triton_heuristics.CachingAutotuner, "run", counted)
    compiled, counts = torch.compile(function, dynamic=True), []
    for size, is_profiled in [(40, False), (40, False), (700, False), (40, True)]:
        given = torch.randn(size, size + 3), torch.randint(size, (size - 1,))
        with torch.autograd.profiler.profile(is_profiled):
            torch.testing.assert_close(compiled(*given), function(*given), atol=1e-4, rtol=0)
        counts.append(len(usual))
    assert counts == [counts[0]] * 3 + [2 * counts[0]] and counts[0]
    with pytest.raises(KernelAssertionError):
        compiled(given[0], given[1] + 40)


def test_inductor_imports_without_our_hook(monkeypatch):
    hook, seen = builtins.__import__, []
    monkeypatch.delitem(sys.modules, "tilelang", raising=False)  # whose TVM must stay hidden
    x = torch.ones(3, requires_grad=True)
    with config.patch(post_grad_custom_post_pass=lambda _: seen.append(__import__)):
        torch.compile(lambda x: x.sin())(x).backward(torch.ones(3))
    assert len(seen) == 2 and hook not in seen and builtins.__import__ is hook


@pytest.mark.parametrize(("backend", "starts"), [("inductor", True), ("eager", False)])
def test_workers_start_before_dynamo_traces_for_a_gpu(monkeypatch, backend, starts):
    started = []
    monkeypatch.setattr(torch.cuda, "_initialized", True)
    monkeypatch.setattr(async_compile, "maybe_warm_pool", lambda: started.append(True))
    assert torch.compile(lambda x: x, backend=backend)(x := torch.ones(1)) is x  # no graph
    assert bool(started) == starts
