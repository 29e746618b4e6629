"""CUDA graphs on the stand-in. `test_devices.py` runs this folder under `anytile run`."""

import contextlib
import copy
import gc
import weakref

import cuda.tile as ct
import pytest
import tilelang
import tilelang.language as T
import torch
import triton
import triton.language as tl

from tests.compat.mapped.where import on_gpu


@triton.jit
def add_to(total, x, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(total + at, tl.load(total + at) + tl.load(x + at))


def captured(function):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        assert torch.cuda.is_current_stream_capturing()
        result = function()
    assert not torch.cuda.is_current_stream_capturing()
    return graph, result


@pytest.mark.parametrize("scope", [contextlib.nullcontext, torch.inference_mode])
def test_a_capture_runs_only_host_work_and_a_replay_only_the_gpus(scope):
    x, total = torch.ones(2, 2, device="cuda"), torch.zeros(4, device="cuda")
    calls, pinned = torch.zeros(()), torch.zeros(4, dtype=torch.int32).pin_memory()

    def step():
        calls.add_(1)
        y = torch.zeros(4, device="cuda")
        y += x.T.reshape(4) * 2 + pinned.to("cuda", non_blocking=True)
        y += pinned.to("cuda", torch.float32, non_blocking=True)
        for _ in range(2):
            add_to[(1,)](total, y, 4)
        return total[torch.arange(4, device="cuda").flip(0)].to(torch.half)

    with scope():
        graph, result = captured(step)
    assert total.tolist() == [0] * 4 and on_gpu(result)
    graph.replay()
    assert result.tolist() == [4] * 4
    x.copy_(torch.tensor([[1, 2], [3, 4]]))
    pinned[0] = 10
    graph.replay()
    assert result.tolist() == [20, 12, 16, 48] and calls == 1


def test_cutile_and_tilelang_launches_replay():
    @ct.kernel
    def negate(x):
        ct.store(x, (0,), -ct.load(x, (0,), (4,)))

    @T.prim_func
    def twice(x: T.Tensor(4, "float32"), y: T.Tensor(4, "float32")):
        with T.Kernel(1):
            for i in T.Parallel(4):
                y[i] = x[i] * 2

    x, kernel = torch.ones(4, device="cuda"), tilelang.compile(twice, out_idx=-1)

    def step():
        ct.launch(torch.cuda.current_stream(), (1,), negate, (x,))
        return kernel(x)

    graph, y = captured(step)
    assert [graph.replay() or y[0].item() for _ in "ab"] == [-2, 2]


@pytest.mark.long
def test_a_compiled_function_replays():
    function = torch.compile(lambda x: (x @ x).relu() + 1)
    function(x := torch.ones(2, 2, device="cuda"))
    graph, y = captured(lambda: function(x))
    x += 1
    graph.replay()
    assert y.tolist() == [[9, 9]] * 2


def test_a_training_step_replays():
    layers = torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.GELU()
    model, x = torch.nn.Sequential(*layers).cuda(), torch.randn(8, 4, device="cuda")
    eager = copy.deepcopy(model)

    def step(model):
        model.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            model(x).sum().backward()
        with torch.no_grad():
            parameters = [*model.parameters()]
            torch._foreach_add_(parameters, [p.grad for p in parameters], alpha=-0.1)

    graph, _ = captured(lambda: step(model))
    for _ in range(3):
        x.normal_()
        graph.replay()
        step(eager)
    torch.testing.assert_close(model.state_dict(), eager.state_dict(), rtol=0, atol=0)


def test_each_replay_draws_from_the_gpus_generator():
    graph, drawn = captured(lambda: torch.rand(4, device="cuda"))
    torch.manual_seed(0)
    expected, host = [torch.rand(4, device="cuda").tolist() for _ in "ab"], torch.get_rng_state()
    torch.manual_seed(0)
    assert [graph.replay() or drawn.tolist() for _ in "ab"] == expected
    assert torch.get_rng_state().equal(host)


@pytest.mark.parametrize("device_types", ["cuda", None])
def test_a_custom_operators_python_runs_once(device_types):
    calls = []

    @torch.library.custom_op(
        f"graphs::twice_{device_types}", mutates_args=(), device_types=device_types
    )
    def twice(x: torch.Tensor) -> torch.Tensor:
        calls.append(x.device.type)
        add_to[(1,)](y := x.clone(), x, 4)
        return y

    x = torch.ones(4, device="cuda")
    graph, y = captured(lambda: twice(x))
    x += 1
    graph.replay()
    assert y.tolist() == [4] * 4 and calls == ["cuda"]


@pytest.mark.parametrize(
    "read",
    [
        *(lambda x: x.item(), lambda x: x.tolist(), lambda x: x.cpu(), lambda x: x[x > 0]),
        *(lambda x: x.to("cpu", torch.half), lambda x: x.nonzero()),
    ],
)
def test_a_capture_cannot_read_the_gpu(read):
    x = torch.ones(1, device="cuda")
    with pytest.raises(RuntimeError, match="CUDA graph"):
        captured(lambda: read(x))
    assert (x + 1).item() == 2


def test_a_kernel_is_tuned_before_its_capture():
    configs = [triton.Config({"N": n}) for n in (2, 4)]
    tuned = triton.autotune(configs, [], restore_value=["total"])(add_to)
    total, x = torch.zeros(4, device="cuda"), torch.ones(4, device="cuda")
    with pytest.raises(RuntimeError, match="add_to cannot be tuned"):
        captured(lambda: tuned[(1,)](total, x))
    tuned[(1,)](total, x)
    captured(lambda: tuned[(1,)](total, x))[0].replay()
    assert total[:2].tolist() == [2, 2]


def test_a_graph_keeps_its_memory_for_as_long_as_it_lives():
    total, x = torch.zeros(4, device="cuda"), torch.ones(4, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        add_to[(1,)](total, x, 4)
    memory = weakref.ref(x.untyped_storage())
    del x
    graph.replay()
    assert memory() is not None and total.tolist() == [1] * 4
    del graph
    gc.collect()
    assert memory() is None


@pytest.mark.long
def test_an_optimiser_that_counts_on_the_host_is_refused():
    optimiser = torch.optim.Adam([torch.ones(1, device="cuda", requires_grad=True)])
    with pytest.raises(RuntimeError, match="cannot capture Adam"):
        captured(optimiser.step)
