"""The mapping, as a script sees it. `test_devices.py` runs this folder under `anytile run`."""

import copy
import functools
import importlib.metadata
import importlib.util
import io
import itertools
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.utils.checkpoint
import triton
from torch.utils._python_dispatch import TorchDispatchMode

from tests.compat.mapped.where import GPU, HOST, on_gpu, on_host


@pytest.fixture(autouse=True)
def gpu_in_use():
    torch.cuda.init()
    torch.device("npu")


@pytest.mark.parametrize("device", ["cuda", "cuda:0", "npu", "npu:0", 0, torch.device("cuda")])
def test_every_name_of_the_gpu(device):
    host = torch.ones(2)
    made = [
        torch.zeros(2, device=device),
        torch.zeros(2, device=torch.device(device)),
        torch.tensor([1, 2], device=device),
        torch.empty_like(host, device=device),
        host.new_zeros(2, device=device),
        host.to(device),
        host.to(device, torch.float16, non_blocking=True),
        host.to(device=device),
        host.cuda(device),
        torch.nn.Linear(2, 2).to(device).weight,
        torch.nn.Linear(2, 2, device=device).weight,
        torch.rand(2, device=device, generator=torch.Generator(device).manual_seed(1)),
    ]
    assert all(map(on_gpu, made)) and on_host(host)


@pytest.mark.filterwarnings("ignore:torch.range")
def test_a_factory_that_asks_no_mode():
    assert on_gpu(torch.range(0, 2, device="cuda")) and on_host(torch.range(0, 2))


def test_a_second_gpu_keeps_its_index():
    with torch.cuda.device(1):
        x = torch.zeros(1, device="cuda")
    assert (x + 1).device == torch.device("cuda:1") and x.get_device() == 1
    assert x.cuda().device == GPU


TO_GPU = {
    "cuda": lambda x: x.cuda(),
    "npu": lambda x: x.npu(),
    "to": lambda x: x.to("cuda"),
    "to a tensor": lambda x: x.to(torch.empty(1, device="cuda")),
    "type_as": lambda x: x.type_as(torch.empty(1, device="cuda")),
    "as_tensor": lambda x: torch.as_tensor(x, device="cuda"),
    "asarray": lambda x: torch.asarray(x, device="cuda"),
}


@pytest.mark.parametrize("move", TO_GPU.values(), ids=TO_GPU)
def test_a_move_to_the_gpu_copies_only_from_the_host(move):
    for host in (torch.ones(3, 2).T, torch.from_numpy(np.ones((2, 3), np.float32))):
        moved = move(host)
        assert on_gpu(moved) and on_host(host) and moved.stride() == host.stride()
        moved.zero_()
        assert host.sum() == 6
        assert move(moved) is moved
        assert move(moved[1:]).data_ptr() == moved[1:].data_ptr()


def test_a_numpy_array_is_copied_to_the_gpu():
    array = np.ones(2)
    torch.as_tensor(array, device="cuda").zero_()
    torch.from_numpy(array).view_as(torch.empty(2, device="cuda")).cuda().zero_()
    assert array.tolist() == [1, 1]
    assert torch.tensor(array, device="cuda", requires_grad=True).is_leaf


@pytest.mark.parametrize("move", [lambda x: x.cpu(), lambda x: x.to("cpu")])
def test_a_move_to_the_host_is_a_snapshot(move):
    x = torch.ones(2, device="cuda") * 2
    snapshot = move(x)
    x.zero_()
    assert snapshot.tolist() == [2, 2] and on_host(snapshot) and move(snapshot) is snapshot


def test_other_ways_to_the_host_are_snapshots_too():
    x = torch.ones(2, device="cuda")
    array, tensors = x.numpy(force=True), [x.type(torch.FloatTensor), x.type("torch.FloatTensor")]
    x.zero_()
    assert array.tolist() == [1, 1] and all(on_host(y) and y.tolist() == [1, 1] for y in tensors)
    assert x.type(x.type()) is x and x.type(torch.float32) is x and on_gpu(x.half().type(x.type()))
    tensors[0].numpy(force=True)[0] = 5
    assert tensors[0][0] == 5


def test_results_are_where_their_operands_are():
    for device, there in (("cuda", on_gpu), ("cpu", on_host)):
        x = torch.ones(2, 2, device=device, requires_grad=True)
        x.sum().backward()
        results = [x * torch.tensor(2), x.T, x.half(), x.to(torch.int8), torch.cat([x, x]), x.grad]
        results += [*x.max(0), torch.zeros_like(x), torch.relu(input=x), copy.deepcopy(x)]
        assert all(map(there, results))
        assert x.to(x.device) is x


def test_copying_into_a_tensor_leaves_it_where_it_is():
    host, gpu = torch.ones(2), torch.zeros(2, device="cuda")
    assert on_host(host.copy_(gpu)) and on_gpu(gpu.copy_(host))


def test_other_kinds_of_tensor_are_left_alone():
    x = torch.eye(2, device="cuda")
    assert x.to("meta").device.type == "meta" and not x.to("meta").is_cuda
    assert torch.equal(x.to_sparse().cuda().to_dense(), x)
    assert torch.vmap(lambda row: (row + torch.ones(2, device="cuda")).sum())(x).tolist() == [3, 3]
    assert on_gpu(torch.nn.LazyLinear(1).cuda()(x))
    with torch.device("meta"):
        assert torch.ones(1).is_meta


def test_memory_is_freed_with_its_tensor():
    x = torch.ones(2, device="cuda") + 1
    storage = weakref.ref(x.untyped_storage())
    del x
    assert storage() is None


def test_a_launcher_sees_the_truth():
    x = torch.ones(1, device="cuda")
    with torch._C.DisableTorchFunction():
        assert (x.device, x.is_cuda, x.is_cpu) == (HOST, False, True)
    assert eval("x.device.type, x.is_cuda", {"__name__": "anytile.runtime", "x": x}) == ("cpu", 0)


def test_the_default_device():
    with torch.device("cuda"):
        assert on_gpu(torch.ones(1)) and on_host(torch.ones(1, device="cpu"))
    torch.set_default_device("npu")
    try:
        assert on_gpu(torch.nn.Linear(1, 1).weight) and torch.get_default_device() == GPU
    finally:
        torch.set_default_device(None)
    assert on_host(torch.ones(1)) and torch.get_default_device() == HOST


def test_modules_move_both_ways():
    model = torch.nn.BatchNorm1d(2)
    weight = model.weight
    assert model.cuda() is model and on_gpu(weight) and on_gpu(model.running_mean)
    assert on_host(model.to("cpu").weight) and on_gpu(model.npu().weight)
    assert on_host(model.cpu().weight)


def test_pinned_memory_is_host_memory():
    assert on_host(torch.ones(2, pin_memory=True)) and on_host(torch.ones(2).pin_memory())


def test_saved_tensors_load_where_they_are_asked_for():
    file = io.BytesIO()
    torch.save(torch.ones(2, device="cuda"), file)
    for device, there in (("cuda", on_gpu), ("cpu", on_host), (GPU, on_gpu)):
        file.seek(0)
        assert there(torch.load(file, map_location=device))


def test_other_threads():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: on_gpu(torch.ones(1, device="cuda"))).result()


class Double(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda")
    def forward(ctx, x):
        assert on_gpu(x)
        return x * 2

    @staticmethod
    @torch.amp.custom_bwd(device_type="cuda")
    def backward(ctx, gradient):
        assert on_gpu(gradient)
        return gradient * torch.full((1,), 2, device="cuda")


def test_backward():
    x = torch.ones(2, device="cuda", requires_grad=True)
    Double.apply(x).sum().backward()
    recomputed = torch.utils.checkpoint.checkpoint(Double.apply, x, use_reentrant=False)
    assert torch.autograd.grad(recomputed.sum(), x)[0].tolist() == x.grad.tolist() == [2, 2]


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}])
def test_adam_trains(options):
    model = torch.nn.Linear(4, 1).cuda()
    optimiser = torch.optim.Adam(model.parameters(), lr=0.05, **options)
    scaler = torch.amp.GradScaler("cuda")
    x, losses = torch.randn(16, 4, device="cuda"), []
    for _ in range(30):
        optimiser.zero_grad()
        losses.append((model(x) - 3).square().mean())
        scaler.scale(losses[-1]).backward()
        scaler.unscale_(optimiser)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimiser)
        scaler.update()
    assert scaler.is_enabled() and losses[-1] < losses[0] / 2


def test_autocast():
    x = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda"):
        assert (x @ x).dtype == torch.float16 and torch.is_autocast_enabled()
    with torch.autocast(device_type=x.device.type, dtype=torch.bfloat16):
        assert (x @ x).dtype == torch.get_autocast_dtype("cuda") == torch.bfloat16
    with pytest.warns(FutureWarning), torch.cuda.amp.autocast():
        assert (x @ x).dtype == torch.float16
    assert (x @ x).dtype == torch.float32 and not torch.is_autocast_enabled("cuda")


@torch.library.custom_op("mapped::triple", mutates_args=(), device_types="cuda")
def triple(x: torch.Tensor) -> torch.Tensor:
    assert on_gpu(x)
    return x * torch.full((1,), 3.0, device="cuda")


triple.register_fake(torch.empty_like)


def test_a_custom_operator_for_cuda():
    assert triple(torch.ones(1, device="cuda")).item() == 3


def test_compile_makes_one_graph_and_finds_our_triton():
    from torch.utils._triton import has_triton_package

    @torch.compile(backend="aot_eager", fullgraph=True)
    def function(x):
        return triple(x.detach()) + (x.cuda() * torch.full((2,), 2, device="cuda")).to("cuda")

    x = torch.ones(2, device="cuda", requires_grad=True)
    y = function(x)
    y.sum().backward()
    assert on_gpu(y) and y.tolist() == [5, 5] and x.grad.tolist() == [2, 2]
    assert triton.__name__ == "anytile.triton" and has_triton_package()


def test_compile_traces_a_device_scope():
    @torch.compile(backend="aot_eager", fullgraph=True)
    def function(x):
        device = x.device
        with torch.cuda.device(device), torch.cuda.device(device.index), torch.cuda.device_of(x):
            return x + 1

    assert function(torch.ones(1, device="cuda")).item() == 2


def test_compile_survives_a_graph_break():
    @torch.compile(backend="eager")
    def function(x):
        y = x + 1
        torch.cuda.synchronize()
        return y.cpu().tolist(), torch.ones(1, device="cuda") + y

    values, total = function(torch.ones(1, device="cuda"))
    assert values == [2] and total.item() == 3 and on_gpu(total)


def test_histc_counts_integers():
    for bins in (3, 49, 60):
        experts = torch.arange(200, device="cuda") % bins
        counts = torch.histc(experts, bins=bins, min=0, max=bins)
        assert on_gpu(counts) and counts.dtype == torch.int64
        assert counts.equal(experts.bincount())


def test_volumes_of_halves_are_pooled():
    x = torch.arange(8, device="cuda").half().view(1, 1, 2, 2, 2)
    mean = torch.nn.AvgPool3d(2)(x)
    assert on_gpu(mean) and (mean.dtype, mean.item()) == (torch.float16, 3.5)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
@pytest.mark.parametrize(
    "call",
    [
        *("x.gather(0, i)", "torch.gather(input=x, dim=0, index=i)", "x.masked_fill(i > 0, -2)"),
        *("x.masked_fill_(mask=i > 1, value=x[0].float())", "x.index_copy_(0, i, x.clone())"),
    ],
)
def test_bytes_of_floats_are_moved(call, dtype):
    x, i = torch.tensor([0.5, -1, 3], device="cuda"), torch.tensor([2, 0, 1], device="cuda")
    narrow = x.to(dtype)
    result, expected = (eval(call, {"torch": torch, "x": y, "i": i}) for y in (narrow, x))
    assert on_gpu(result) and result.dtype == dtype and (result is narrow) == (expected is x)
    assert (result.float().tolist(), narrow.float().tolist()) == (expected.tolist(), x.tolist())


def test_moving_bytes_hides_nothing():
    x = torch.tensor([0.5, 3], device="cuda").to(torch.float8_e4m3fn)
    i, out = torch.tensor([1, 0], device="cuda"), x.new_empty(0)
    assert torch.gather(x, 0, i, out=out) is out and out.float().tolist() == [3, 0.5]
    for source in (x.view(torch.uint8), x.clone().requires_grad_()):
        with pytest.raises(RuntimeError):
            x.index_copy(0, i, source)
    with pytest.raises(RuntimeError, match="overflow"):
        x.masked_fill(i > 0, 1e4)


def test_the_profilers_switches():
    x, gpu_alone = torch.ones(1, device="cuda"), [torch.profiler.ProfilerActivity.CUDA]
    assert torch.cuda.cudart().cudaProfilerStart() == 0
    with torch.autograd.profiler.emit_nvtx(), torch.profiler.profile(activities=gpu_alone) as run:
        x.neg()
    assert "aten::neg" in [event.key for event in run.key_averages()]
    assert torch.cuda.memory_summary() and torch.cuda.memory.max_memory_allocated() == 0


def test_only_users_are_told_of_a_gpu():
    for api in (torch.cuda, torch.npu, torch.accelerator):
        assert api.is_available() and api.device_count() == 1
    assert not eval("torch.cuda.is_available()", {"__name__": "torch.optim", "torch": torch})


def test_streams_and_events():
    side, default = torch.cuda.Stream(), torch.cuda.current_stream()
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    assert side != default
    side.wait_stream(default)
    with torch.cuda.stream(side), torch.cuda.nvtx.range("work"):
        assert torch.cuda.current_stream() is side
        start.record()
        time.sleep(0.01)
        end.record()
    torch.cuda.synchronize()
    assert start.elapsed_time(end) >= 10 and torch.cuda.current_stream() is default


def test_the_accelerators_own_streams_and_events():
    start, end = torch.Event(enable_timing=True), torch.Event("cuda", enable_timing=True)
    stream = torch.Stream()
    with torch.accelerator.device_index(1), torch.cuda.profiler.profile(), stream:
        assert torch.cuda.current_device() == 1 and torch.accelerator.current_stream() is stream
        start.record()
        torch.cuda._sleep(10**7)
        end.record()
    assert start.elapsed_time(end) >= 5 and torch.cuda.current_device() == 0
    assert isinstance(stream, torch.Stream) and isinstance(torch.Stream("cpu"), torch.Stream)
    assert (stream.device, torch.Stream("cpu").device) == (GPU, HOST)


@pytest.mark.parametrize("is_default", [False, True])
def test_a_seed_and_an_offset_are_all_of_a_generators_state(is_default):
    generator = torch.cuda.default_generators[0] if is_default else torch.Generator("cuda")

    def draw():
        return torch.rand(4, device="cuda", generator=None if is_default else generator).tolist()

    generator.manual_seed(5)
    torch.nn.functional.dropout(torch.ones(1, device="cuda"), training=False)
    assert generator.get_state().view(torch.int64).tolist() == [5, 0]
    first, offset, second = draw(), generator.get_offset(), draw()
    assert first != second and offset > 0
    generator.set_state(torch.tensor([5, offset]).view(torch.uint8))
    assert copy.deepcopy(generator).get_offset() == offset and draw() == second
    generator.set_offset(0)
    assert draw() == first


class _AnotherMode(torch.overrides.TorchFunctionMode):
    """Beneath the mapping, it turns the shortcuts off."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        return func(*args, **kwargs or {})


@pytest.mark.parametrize("device", ["cuda", "cpu"])
@pytest.mark.parametrize(
    "call",
    [
        *("x.to(torch.half)", "x.to(dtype=torch.float)", "x.to(d)", "x.to(device='cuda')"),
        *("x.to('cuda:1')", "x.to(copy=True)", "x.to(x.half())", "x.cpu()", "x.cuda()"),
        *("F.relu(x)", "F.softmax(x, 0)", "F.gelu(x, approximate='tanh')", "x.to_sparse()"),
        *("torch.zeros(2)", "torch.tensor([1, 2], device=d)", "torch.tensor([x[0]])"),
        *("torch.randn(20, device=d)", "torch.rand(0, device=d)", "torch.randint(9, (3,))"),
        *("torch.randn_like(x)", "torch.rand_like(x)", "x.normal_(1, 2)", "x.uniform_()"),
        *("x.to('cpu', torch.half)", "x.to(device='cuda', dtype=torch.int8)", "x.type(torch.half)"),
        *("x.to(torch.ones(1).half())", "x.type_as(torch.ones(1, device='cuda').int())"),
        *("x.to('cuda', non_blocking=True)", "x.to('cuda', torch.float, False, True)"),
        *("x.clone().requires_grad_().cuda()", "x.clone().requires_grad_().cpu()"),
        *("torch.zeros_like(x, device='cuda')", "x.new_ones(2, device='cpu')", "x.new_ones(2)"),
        *("torch.full_like(x, 2, dtype=torch.half)", "torch.eye(2, device=d)", "x.sort()[1]"),
        *("torch.as_tensor(x)", "torch.as_tensor([1], device=d)", "torch.ops.aten.neg.default(x)"),
        *("torch.randperm(9, device=d)", "torch.randint_like(x, 9)", "x.exponential_()"),
        *("torch.bernoulli(x.abs())", "torch.multinomial(x.abs(), 2)", "x.normal_(std=2)"),
        *("torch.rand(2, device=d, generator=torch.Generator(d))", "x.bernoulli_(0.5)"),
        *("F.dropout(x)", "F.dropout(x, training=False)", "x.half() @ x.half()"),
        *("x.half().softmax(0)", "F.scaled_dot_product_attention(*[x[:, None]] * 3)"),
        "F.scaled_dot_product_attention(*[x[:, None]] * 3, dropout_p=0.5)",
        *("F.dropout(x.bfloat16().expand(9, 4).T, 0.3)", "F.dropout(x.double(), 0.1)"),
        *("F.dropout(x, 1.0)", "F.dropout(x, 0.0)", "F.dropout(x, inplace=True)"),
        *("F.dropout(x[:0])", "torch.vmap(lambda y: F.dropout(x) + y, randomness='different')(x)"),
        *("x @ x", "x.double() @ x.double()", "x.long() @ x.long()", "torch.einsum('i,j', x, x)"),
        *("F.linear(x, x[None], bias=x[:1])", "torch.mm(x[None], x[:, None], out=x.new_empty(0))"),
        *("x.half().sum()", "x.half().sum(dtype=torch.half)", "torch.pow(2, x.half())"),
        *("torch.exp(x.half(), out=x.half())", "F.log_softmax(x.half(), 0)", "x.half().norm()"),
        *("F.layer_norm(x.half(), (4,), x.half())", "F.conv1d(*[x.half()[None, None]] * 2)"),
    ],
)
@pytest.mark.parametrize("autocast", [None, "cuda", "cpu"])
def test_a_shortcut_changes_nothing(call, device, autocast):
    @torch.autocast(autocast or "cuda", enabled=bool(autocast))
    def observe():
        torch.manual_seed(1)
        names = {"torch": torch, "F": torch.nn.functional, "d": device}
        x = names["x"] = torch.linspace(-1, 1, 4, device=device)
        eval(call, names)  # The mapping learns which functions need no rule.
        y = eval(call, names)
        states = torch.get_rng_state().tolist(), torch.cuda.get_rng_state().tolist()
        return y is x, y.device, y.dtype, y.to_dense().tolist(), states

    quick, mapping = observe(), torch._C._pop_torch_function_stack()
    try:
        with _AnotherMode(), mapping:
            assert observe() == quick
    finally:
        torch._C._push_on_torch_function_stack(mapping)


@pytest.mark.parametrize("size", [8, 400])
def test_a_slow_convolution_rounds_once(size, monkeypatch):
    monkeypatch.setattr("anytile.compat.devices.numerics._SLOW_TYPES", {torch.half})
    x, w = (torch.randint(99, (4, 4, n), device="cuda").half() / 64 for n in (size, 3))
    results = []
    for operands in ((x, w), (x.double(), w.double())):
        y = torch.conv1d(*[z.requires_grad_() for z in operands])
        results.append((y, *torch.autograd.grad(y, operands, torch.ones_like(y))))
    assert all(on_gpu(a) and a.equal(b.half()) for a, b in zip(*results, strict=True))


@pytest.mark.parametrize("name", ["EFFICIENT_ATTENTION", "FLASH_ATTENTION", "CUDNN_ATTENTION"])
def test_attention_takes_any_back_end(name):
    from torch.nn.attention import SDPBackend, sdpa_kernel

    q, v = torch.randn(1, 1, 4, 8, device="cuda"), torch.ones(1, 1, 4, 16, device="cuda")
    with sdpa_kernel(getattr(SDPBackend, name)):
        torch.testing.assert_close(torch.nn.functional.scaled_dot_product_attention(q, q, v), v)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_slow_products_go_through_float32(dtype, monkeypatch):
    monkeypatch.setattr("anytile.compat.devices.numerics._SLOW_TYPES", {dtype})
    seen = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if "mm" in op.name():
                seen.append(args[0].dtype)
            return op(*args, **kwargs or {})

    x = torch.randn(40, 40, device="cuda", dtype=dtype, requires_grad=True)
    with Watch():
        products = [x @ x, torch.einsum("ij,jk", [x, x]), torch.nn.functional.linear(x, x.T)]
        with torch.autocast("cuda", dtype):
            products.append(x.float() @ x)
        products[0].sum().backward()
    assert set(seen) == {torch.float32} and x.grad.dtype == dtype
    for product in products:
        torch.testing.assert_close(product, (x.double() @ x.double()).to(dtype))
    with pytest.raises(RuntimeError, match="dtype"):
        x @ x.float()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("shape", [(1, 999, 1), (3, 333, 3), (1, 333, 3), (3, 333, 1)])
def test_small_products_round_once_too(dtype, shape):
    m, k, n = shape
    a, b = (torch.full(size, 1.1, device="cuda", dtype=dtype) for size in ((m, k), (k, n)))
    expected = (a.double() @ b.double()).to(dtype)
    for x, y in itertools.product((a, a.T.contiguous().T), (b, b.T.contiguous().T)):
        products = x @ y, torch.bmm(x[None], y[None])[0], torch.nn.functional.linear(x, y.T)
        assert all(product.equal(expected) for product in products)
        assert (x[0] @ y).equal(expected[0]) and (x @ y[:, 0]).equal(expected[:, 0])


def test_device_queries():
    properties = torch.cuda.get_device_properties(torch.cuda.current_device())
    assert torch.cuda.get_device_capability() == (properties.major, properties.minor)
    assert properties.multi_processor_count == 132 and "H100" in properties.name
    assert (torch.get_device_module(), torch.get_device_module("cpu")) == (torch.cuda, torch.cpu)
    assert isinstance(torch.default_generator, torch.Generator)
    assert torch.cuda.memory.get_allocator_backend() == "native"


def test_seeding_repeats():
    def draw():
        torch.cuda.manual_seed(3)
        return torch.rand(4, device="cuda")

    assert torch.equal(draw(), draw())


def test_torch_npu_imports_but_is_not_advertised():
    assert importlib.util.find_spec("torch_npu") is None
    import torch_npu

    assert torch_npu.npu is torch.npu and torch.ones(1).npu().is_npu


def test_the_driver_names_the_mapped_device():
    driver = triton.runtime.driver.active
    assert (driver.get_active_torch_device(), driver.get_current_target().backend) == (GPU, "cuda")


def test_the_package_reports_a_version():
    assert importlib.metadata.version("triton") == triton.__version__


def test_products_take_an_output_type():
    x = torch.full((1, 1), 257, device="cuda", dtype=torch.float16)
    for is_autocast in (False, True):
        with torch.autocast("cuda", enabled=is_autocast):
            products = [
                torch.mm(x, x, out_dtype=torch.float32),
                torch.mm(x, x, torch.float32),
                torch.addmm(x, x, mat2=x, beta=0, out_dtype=torch.float32),
            ]
        assert all(on_gpu(product) and product.item() == 257**2 for product in products)


def test_a_narrow_softmax_takes_its_tensors_by_keyword():
    x, out = torch.zeros(2, 4, device="cuda", dtype=torch.float16)
    assert torch.softmax(x, 0, out=out) is out and out.tolist() == [0.25] * 4
    assert on_gpu(torch.softmax(input=x, dim=0))


def test_a_norm_sums_its_gradients_in_full_precision():
    x = torch.randn(6000, 2, device="cuda").bfloat16()
    norm = torch.nn.LayerNorm(2, device="cuda", dtype=torch.bfloat16)
    (y := norm(x)).backward(torch.ones_like(x))
    assert on_gpu(y) and y.dtype == x.dtype
    assert norm.bias.grad.tolist() == [6016, 6016]


def test_a_narrow_cross_entropy_has_accurate_gradients():
    logits, labels = torch.randn(8, 32000).bfloat16(), torch.arange(8)
    narrow, wide = logits.cuda().requires_grad_(), logits.float().requires_grad_()
    for x in (narrow, wide):
        loss = torch.nn.functional.cross_entropy(x, labels.to(x.device), reduction="sum")
        loss.backward()
        assert loss.dtype == x.dtype
    assert narrow.grad.cpu().equal(wide.grad.bfloat16())


def test_a_narrow_grid_is_sampled_at_full_precision():
    x, grid = torch.randn(1, 1, 64, 64).half(), torch.rand(1, 8, 8, 2).half()
    sample = functools.partial(torch.nn.functional.grid_sample, align_corners=False)
    assert sample(x.cuda(), grid.cuda()).cpu().equal(sample(x.float(), grid.float()).half())


def test_autocast_widens_what_it_does_on_a_gpu():
    x = torch.ones(2, device="cuda", dtype=torch.float16)
    with torch.autocast("cuda"):
        assert x.softmax(0).dtype == torch.float32
    assert x.softmax(0).dtype == torch.float16
    assert x.softmax(0, torch.float64).dtype == x.softmax(0, float).dtype == torch.float64


def test_sums_and_powers_do_not_overflow_under_autocast():
    x = torch.full((256,), 512.0, device="cuda", dtype=torch.float16, requires_grad=True)
    with torch.autocast("cuda"):
        results = [x.sum(), torch.cumsum(x, 0)[-1], (x**2)[0], x.square()[0], (2**-x)[0], 1 / x[0]]
        assert x.cpu().sum().dtype == x.sum(dtype=torch.float16).dtype == torch.float16
    assert [y.item() for y in results] == [2**17, 2**17, 2**18, 2**18, 0, 2**-9]
    assert all(on_gpu(y) and y.dtype == torch.float32 for y in results)
    results[0].backward()
    assert x.grad.dtype == x.sum().dtype == torch.float16


def test_the_generator_forks():
    with torch.random.fork_rng(devices=[0]):
        drawn = torch.rand(1, device="cuda")
    assert torch.rand(1, device="cuda") == drawn


@triton.jit
def double(x, out):
    i = triton.language.arange(0, 4)
    triton.language.store(out + i, 2 * triton.language.load(x + i))


@pytest.mark.filterwarnings("error:Dynamo")
def test_kernels_run_under_torch_compile():
    @torch.library.triton_op("mapped::double", mutates_args=())
    def operator(x: torch.Tensor) -> torch.Tensor:
        torch.library.wrap_triton(double)[(1,)](x, out := torch.empty_like(x))
        return out

    def both(x):
        double[(1,)](operator(x + 1), x)
        return x + 1

    for run in (both, torch.compile(both, backend="aot_eager")):
        assert run(torch.arange(4.0, device="cuda")).tolist() == [5, 9, 13, 17]
