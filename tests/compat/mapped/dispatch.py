"""Kernels under PyTorch's `CUDA` key, and launches that a card would refuse."""

import pytest
import torch
import triton
import triton.language as tl
from torch.library import _scoped_library
from torch.utils.flop_counter import FlopCounterMode

from anytile.errors import LaunchError
from tests.compat.mapped.where import GPU, on_gpu, on_host


@pytest.fixture
def aten():
    with _scoped_library("aten", "IMPL") as library:
        yield library


@pytest.fixture
def own():
    with _scoped_library("routed", "DEF") as library:
        library.define("op(Tensor x) -> Tensor")
        yield library


def filled(value):
    def kernel(x, *others):
        assert on_gpu(x)
        return torch.full(x.shape, value, dtype=x.dtype, device="cuda")

    return kernel


def test_an_override_serves_the_gpu_alone_and_while_it_is_registered():
    host, gpu = torch.zeros(1), torch.zeros(1, device="cuda")
    with _scoped_library("aten", "IMPL", "CUDA") as library:
        library.impl(torch.ops.aten.tan.default, filled(7))
        assert on_gpu(gpu.tan()) and on_host(host.tan())
        assert (gpu.tan().item(), host.tan().item()) == (7, 0)
        assert gpu.to("meta").tan().is_meta and gpu.to_sparse().tan().is_sparse
    assert gpu.tan().item() == 0


def test_the_latest_kernel_that_is_left_wins():
    x = torch.zeros(1, device="cuda")
    libraries = [torch.library.Library("aten", "IMPL") for _ in range(3)]
    for value, library in enumerate(libraries, 1):
        library.impl("tan", filled(value), "CUDA", allow_override=True)
    for gone, value in ((0, 3), (2, 2), (1, 0)):
        libraries[gone]._destroy()
        assert x.tan().item() == value


def test_a_sparse_tensor_has_its_own_key(aten):
    aten.impl("tan", lambda x: x * 3, "SparseCUDA")
    x = torch.ones(1, device="cuda")
    assert x.to_sparse().tan().to_dense().item() == 3 and x.tan().item() < 2


def test_backward_runs_it_for_the_part_of_a_graph_that_is_on_the_gpu(aten):
    aten.impl("tanh_backward", lambda gradient, y: gradient + filled(3)(y), "CUDA")
    x = torch.zeros(1, requires_grad=True)
    x.tanh().cuda().tanh().tanh().sum().backward()
    assert x.grad.item() == 7 and on_host(x.grad)


def test_it_is_reached_inside_a_composite_and_gets_the_type_given(aten):
    aten.impl("mm", filled(5), "CUDA")
    x = torch.ones(2, 2, device="cuda", dtype=torch.bfloat16)
    assert (x @ x).eq(5).all() and torch.nn.functional.linear(x[None], x).eq(5).all()
    seen = []
    aten.impl("_softmax", lambda x, *_: seen.append(x.dtype) or x.clone(), "CUDA")
    x.softmax(0)
    assert seen == [torch.bfloat16]


def test_a_composite_is_overridden_whole_and_keeps_its_gradients_on_the_host(aten):
    aten.impl("square", filled(9), "CUDA")
    host = torch.full((1,), 2.0, requires_grad=True)
    host.square().sum().backward()
    assert host.grad.item() == 4 and host.cuda().square().item() == 9
    with torch.inference_mode():
        assert (host.square().item(), host.cuda().square().item()) == (4, 9)


def test_a_factory_is_told_its_device(aten):
    def ones(size, *, device=None, **options):
        assert device == GPU
        return torch.full(size, 2.0, device=device)

    aten.impl("ones", ones, "CUDA")
    assert (torch.ones(1, device="cuda").item(), torch.ones(1).item()) == (2, 1)


def test_numbers_keep_their_meaning_on_the_host(aten):
    x, i = torch.tensor([0.3, 7.0]).half(), torch.tensor([7], dtype=torch.int8)

    def results():
        return [x * 1e-3, 2 - x, x % 2, i & 3, i % 2.5, x[0] * 3, torch.xlogy(2, x), x + 1]

    expected = results()
    for name in ("mul", "sub", "remainder", "bitwise_and", "xlogy"):
        aten.impl(f"{name}.Tensor", filled(0), "CUDA")
    torch.testing.assert_close(results(), expected, rtol=0, atol=0)


def test_a_cast_runs_it_and_a_move_does_not(aten):
    aten.impl("_to_copy", lambda x, dtype, **_: torch.full(x.shape, 4, dtype=dtype).cuda(), "CUDA")
    x = torch.ones(1).cuda()
    assert [y.item() for y in (x, x.cpu(), x.half(), x.to(torch.int8))] == [1, 1, 4, 4]


def test_a_kernel_falls_back_on_pytorchs_own(aten):
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CompositeExplicitAutograd)
    aten.impl("neg", lambda x: torch.ops.aten.neg.default.redispatch(keys, x) * 2, "CUDA")
    y = -torch.ones(1, device="cuda")
    assert on_gpu(y) and y.item() == -2


def test_each_device_has_its_own_kernel(own):
    own.impl("op", filled(1), "CUDA")
    x = torch.zeros(1)
    with pytest.raises(NotImplementedError, match="'CPU' backend"):
        torch.ops.routed.op(x)
    own.impl("op", lambda x: x + 2, "CPU")
    assert (torch.ops.routed.op(x.cuda()).item(), torch.ops.routed.op(x).item()) == (1, 2)
    with FlopCounterMode(display=False):
        assert torch.ops.routed.op(x.cuda()).item() == 1


def test_a_custom_operator_has_a_kernel_for_each_device():
    @torch.library.custom_op("routed_custom::op", mutates_args=(), device_types="cuda")
    def op(x: torch.Tensor) -> torch.Tensor:
        return filled(1)(x)

    op.register_kernel("cpu", lambda x: x + 2)
    assert (op(torch.zeros(1, device="cuda")).item(), op(torch.zeros(1)).item()) == (1, 2)


@pytest.mark.parametrize("key", ["AutogradCUDA", "CompositeExplicitAutograd", "Autograd", ""])
def test_the_mapping_is_on_under_any_key(own, key):
    own.impl("op", filled(6), key)
    assert torch.ops.routed.op(torch.zeros(1, device="cuda")).item() == 6


@triton.jit
def move(source, target, n):
    if n:
        tl.store(target, tl.load(source))


def test_a_launch_does_not_mix_the_host_with_the_gpu():
    gpu, host = torch.zeros(1, device="cuda"), torch.ones(1)
    with pytest.raises(LaunchError, match="`source` on cpu and `target` on cuda:0"):
        move[(1,)](host, gpu, 1)
    assert gpu.item() == 0
    move[(1,)](host, host.clone(), 1)
    move[(1,)](torch.empty(0), gpu, 0)
    for pinned in (host.pin_memory(), torch.ones(1, pin_memory=True)):
        move[(1,)](pinned, gpu.zero_(), 1)
        assert pinned.is_pinned() and gpu.item() == 1


def test_a_repeated_launch_is_refused_if_only_a_place_has_changed():
    source, target = torch.ones(1, device="cuda"), torch.ones(1, device="cuda")
    move[(1,)](source, target, 1)
    with pytest.raises(LaunchError, match="one device"):
        move[(1,)](torch.from_numpy(source.numpy()), target, 1)


def test_a_fake_kernel_makes_its_results_where_its_arguments_are():
    def empty(x):
        return torch.empty(x.shape, device=x.device)

    with torch.library._scoped_library("fakes", "DEF") as library:
        library.define("copy(Tensor x) -> Tensor")
        library.impl("copy", lambda x: empty(x).copy_(x), "CUDA")
        torch.library.register_fake("fakes::copy", empty, lib=library)
        arguments = (torch.ones(3, device="cuda"),)
        torch.library.opcheck(torch.ops.fakes.copy, arguments, test_utils="test_faketensor")
