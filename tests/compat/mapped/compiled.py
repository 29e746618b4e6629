"""`torch.compile` gives what eager code gives, and never compiles the mapping."""

import pytest
import torch
import torch.utils.checkpoint
from torch import nn
from torch.fx.experimental import proxy_tensor

from tests.compat.mapped.basics import double, triple
from tests.compat.mapped.where import AT, on_gpu, on_host

pytestmark = pytest.mark.filterwarnings("error:Dynamo")
BACKENDS = ["eager", "aot_eager", pytest.param("inductor", marks=pytest.mark.long)]


@pytest.fixture(params=BACKENDS)
def compile(request):
    torch.compiler.reset()
    torch.cuda.init()
    return lambda function, fullgraph=True: torch.compile(
        function, backend=request.param, fullgraph=fullgraph
    )


def test_operators_after_a_break_in_a_loop(compile):
    def function(x):
        for _ in range(2):
            double[(1,)](x, x)
            torch._dynamo.graph_break()
        with torch.cuda.stream(torch.cuda.current_stream()):
            return x + x, x * x, torch.cuda.is_available() and x.cpu()

    twice, square, host = compile(function, fullgraph=False)(torch.arange(4.0, device="cuda"))
    assert twice.tolist() == [0, 8, 16, 24] and square.tolist() == [0, 16, 64, 144]
    assert on_gpu(square) and on_host(host)
    assert not torch._dynamo.utils.orig_code_map.values  # It skipped the loop's frame.


def test_moves_copy_and_results_have_places(compile):
    @compile
    def function(x):
        y = x + 1
        return x.cpu(), x.cuda(), y, y.to("cpu"), y.to("npu"), torch.ones(2, device=x.device)

    for device in ("cpu", "cuda", "cpu"):
        x = torch.zeros(2, device=device)
        results = function(x)
        expected = ["cpu", "cuda", device, "cpu", "cuda", device]
        assert all(AT[place](y) for place, y in zip(expected, results, strict=True))
        assert AT[device](x)
        x += 5
        results[2].zero_()
        moved = (0, 3) if device == "cuda" else (1, 4)
        assert [results[i].tolist() for i in moved] == [[0, 0], [1, 1]]


def test_a_snapshot_is_taken_before_a_later_write(compile):
    @compile
    def function(x):
        before = x.cpu()
        x.add_(1)
        return before * 2

    assert function(torch.ones(1, device="cuda")).item() == 2


def test_traced_code_sees_the_gpu(compile):
    @compile
    def function(x):
        y = x + 1
        made = torch.ones(1, device=torch.device("npu" if torch.cuda.is_available() else "cpu"))
        return made, (y.is_cuda, y.is_cpu, y.device.type, y.get_device(), y.is_npu)

    made, seen = function(torch.ones(1, device="cuda"))
    assert on_gpu(made) and seen == (True, False, "cuda", 0, True)
    assert function(torch.ones(1))[1] == (False, True, "cpu", -1, False)
    assert on_gpu(torch.ones(1, device="cuda"))


def test_pytorchs_own_code_makes_tensors_beside_its_operands(compile):
    scale = compile(lambda x: torch.distributions.utils.broadcast_all(x, 1.0)[1] + 1)
    assert on_gpu(scale(torch.ones(1, device="cuda")))


def test_the_functions_that_we_replace_do_not_break_a_graph(compile):
    @compile
    def function(x):
        states = torch.is_autocast_enabled(), torch.get_autocast_dtype("cpu")
        modes = torch.overrides.has_torch_function((x,)), nn.functional.has_torch_function((x,))
        return x + 1, *states, *modes

    assert function(torch.ones(1))[1:] == (False, torch.bfloat16, False, False)


@pytest.mark.parametrize("kind", ["cuda", "cpu"])
def test_autocast_outside_and_inside(compile, kind):
    def products(host, gpu):
        return host @ host, gpu @ gpu, (gpu @ gpu).sum()

    def inside(host, gpu):
        with torch.autocast(kind):
            return products(host, gpu)

    host = torch.full((2, 2), 1.01)
    expected = inside(host, host.cuda())
    with torch.autocast(kind):
        outside = compile(products)(host, host.cuda())
    torch.testing.assert_close([outside, compile(inside)(host, host.cuda())], [expected] * 2)


def test_a_custom_operator_is_given_gpu_tensors_both_ways(compile):
    triple.register_autograd(lambda ctx, gradient: triple(gradient + 1))
    x = torch.ones(2, requires_grad=True)
    y = compile(lambda x: triple(x.cuda() + torch.ones(2, device="cuda")).cpu())(x)
    y.sum().backward()
    assert on_host(y) and on_host(x.grad) and (y.tolist(), x.grad.tolist()) == ([6, 6], [6, 6])


def test_a_module_moves_after_it_is_compiled(compile):
    model = nn.Linear(2, 2)
    function = compile(lambda: model.weight * 2)
    assert on_host(function())
    model.cuda()
    assert on_gpu(function())


# PyTorch's "eager" back end recomputes a checkpoint with new draws.
@pytest.mark.parametrize("compile", BACKENDS[1:], indirect=True)
def test_draws_on_the_gpu_leave_the_host_alone_and_replay(compile):
    def function(x):
        return torch.utils.checkpoint.checkpoint(
            lambda x: nn.functional.dropout(x) * x, x, use_reentrant=False
        )

    x, before = torch.ones(64, device="cuda", requires_grad=True), torch.get_rng_state()
    y = compile(function)(x)
    y.sum().backward()
    assert x.grad.equal(2 * y) and torch.get_rng_state().equal(before)


def test_control_flow_and_functions(compile):
    class Doubling(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * torch.full((1,), 2.0, device=x.device)

        @staticmethod
        def backward(ctx, gradient):
            return gradient * torch.full((1,), 2.0, device="cuda")

    @compile
    def function(x):
        return torch.cond(x.sum() > 0, torch.neg, torch.exp, (Doubling.apply(x),))

    x = torch.ones(2, device="cuda", requires_grad=True)
    (y := function(x)).sum().backward()
    assert on_gpu(y) and on_gpu(x.grad) and x.grad.tolist() == y.tolist() == [-2, -2]


def test_a_generator_and_a_seed(compile):
    def function(x):
        torch.manual_seed(1)
        return torch.rand_like(x) + torch.rand(2, device="cuda", generator=generator)

    x, generator = torch.ones(2, device="cuda"), torch.Generator("cuda").manual_seed(2)
    compiled = compile(function, fullgraph=False)
    first, second = compiled(x), compiled(x)
    generator.manual_seed(2)
    assert on_gpu(first) and not first.equal(second) and first.equal(compiled(x))


def test_an_operator_sees_the_gpu_while_it_is_traced(compile):
    @torch.library.triton_op("compiled::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        assert x.is_cuda
        out = torch.empty(4, device="cuda")
        torch.library.wrap_triton(double)[(1,)](x, out)
        return out

    twice.register_autograd(lambda ctx, gradient: twice(gradient.contiguous()))
    x = torch.ones(4, device="cuda", requires_grad=True)
    y = compile(lambda x: twice(x + 1) * 3)(x)
    y.sum().backward()
    assert on_gpu(y) and y.tolist() == [12] * 4 and x.grad.tolist() == [6] * 4


def test_a_graph_that_a_user_traces_names_the_gpu():
    def function(x):
        assert x.device.type == "cuda"
        return torch.where(x > 0, torch.full_like(x, 2), 0.0), torch.ones(1)

    x = torch.tensor([1.0, -1.0], device="cuda")
    traced = proxy_tensor.make_fx(function, tracing_mode="fake")(x)
    devices = [node.kwargs["device"].type for node in traced.graph.nodes if "device" in node.kwargs]
    chosen, ones = traced(x)
    assert devices == ["cuda", "cpu"] and chosen.tolist() == [2, 0]
    assert on_gpu(chosen) and on_host(ones)
