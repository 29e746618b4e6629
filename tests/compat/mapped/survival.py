"""A tensor's place survives every way of copying it, and of computing from it."""

import copy
import io
import pickle
import threading

import numpy as np
import pytest
import tilelang
import tilelang.language as T
import torch
import torch.autograd.forward_ad as forward_ad
import torch.utils.checkpoint
from torch import nn
from torch.nn.utils import rnn
from torch.utils import dlpack

from tests.compat.mapped.where import AT, on_gpu, on_host

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(params=AT)
def device(request):
    torch.cuda.init()
    return request.param


def saved(x, **options):
    file = io.BytesIO()
    torch.save(x, file, **options)
    file.seek(0)
    return torch.load(file)


def doubled(x):
    return x * 2


def tangent(x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(forward_ad.make_dual(x, x).sin()).tangent


def with_attribute(x):
    holder = torch.zeros(1)
    holder.extra = x
    return copy.deepcopy(holder).extra


WAYS = {
    "save": saved,
    "save, in the old format": lambda x: saved(x, _use_new_zipfile_serialization=False),
    "save a view": lambda x: saved({"whole": x, "part": x[1:]})["part"],
    "save a parameter": lambda x: saved(nn.Parameter(x)),
    "save a sparse tensor": lambda x: saved(x.to_sparse()),
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "deepcopy a parameter": lambda x: copy.deepcopy(nn.Parameter(x)),
    "deepcopy an attribute": with_attribute,
    "clone the storage": lambda x: x.new_empty(0).set_(x.untyped_storage().clone()),
    "set_": lambda x: x.set_(),
    "update a sparse tensor": lambda x: x.to_sparse().add_(x.to_sparse()).zero_(),
    "a module moved beside it": lambda x: nn.Linear(1, 1).to(x).weight,
    "a module moved from the GPU": lambda x: nn.Linear(1, 1).cuda().to(tensor=x).weight,
    "share_memory_": lambda x: x.share_memory_(),
    "dlpack": torch.from_dlpack,
    "a capsule": lambda x: dlpack.from_dlpack(dlpack.to_dlpack(x[1:])),
    "data": lambda x: x.data,
    "tensor": torch.tensor,
    "new_tensor": lambda x: x.new_tensor([1]),
    "new": lambda x: x.new(2),
    "a subclass": lambda x: x.as_subclass(type("Subclass", (torch.Tensor,), {})) + 1,
    "sparse": lambda x: x.to_sparse() * 2,
    "compressed": lambda x: x.to_sparse_csr().to_dense(),
    "nested": lambda x: torch.nested.as_nested_tensor([x, x]).unbind()[0],
    "jagged": lambda x: (torch.nested.nested_tensor([x, x], layout=torch.jagged) * 2).values(),
    "quantized": lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8).dequantize(),
    "an operator": lambda x: torch.ops.aten.add.Tensor(x, x),
    "foreach": lambda x: torch._foreach_add([x, x], 1)[1],
    "a distribution": lambda x: torch.distributions.Normal(x, 1.0).sample(),
    "script": lambda x: torch.jit.script(doubled)(x),
    "trace a module": lambda x: torch.jit.trace(nn.ReLU(), x)(x),
    "fx": lambda x: torch.fx.symbolic_trace(doubled)(x),
    "vmap": torch.vmap(doubled),
    "grad": torch.func.grad(lambda x: x.sin().sum()),
    "jacrev": torch.func.jacrev(doubled),
    "jacfwd": torch.func.jacfwd(doubled),
    "jvp": lambda x: torch.func.jvp(doubled, (x,), (x,))[1],
    "functionalize": torch.func.functionalize(lambda x: x.clone().add_(1)),
    "a tangent": tangent,
    "hessian": lambda x: torch.autograd.functional.hessian(lambda x: x.sin().sum(), x),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_place_survives(way, device):
    assert AT[device](way(torch.ones(2, 2, device=device)))


def test_tensors_know_their_place_inside_a_transform(device):
    def checked(x):
        assert AT[device](x) and AT[device](x + 1)
        return x.cpu().sum() + x.cuda().sum().cpu()

    x = torch.ones(2, 2, device=device)
    for transform in (torch.vmap, torch.func.grad, torch.func.functionalize):
        transform(checked)(x)


def test_a_file_names_the_gpu_and_can_be_mapped(tmp_path):
    torch.save([torch.ones(1, device="cuda"), torch.ones(1)], path := tmp_path / "both.pt")
    for options in ({}, {"mmap": True}, {"map_location": {"cuda:1": "cpu"}}):
        first, second = torch.load(path, **options)
        assert on_gpu(first) and on_host(second)
    assert all(map(on_host, torch.load(path, map_location={"cuda:0": "cpu"})))
    assert all(map(on_gpu, torch.load(path, map_location=lambda storage, _: storage.cuda())))


def test_a_storage_is_copied_to_the_host():
    x = torch.ones(1, device="cuda", dtype=torch.uint8)
    snapshot = x.untyped_storage().cpu()
    x.zero_()
    assert snapshot.tolist() == [1]


def answer(requests, answers):
    x = requests.get()
    answers.put((x.device.type, x + 1))
    requests.get()


def test_a_place_is_sent_to_another_process(device):
    context = torch.multiprocessing.get_context("fork")
    requests, answers = context.SimpleQueue(), context.SimpleQueue()
    child = context.Process(target=answer, args=(requests, answers))
    child.start()
    requests.put(torch.ones(1, device=device))
    seen, returned = answers.get()
    requests.put(None)
    child.join()
    assert seen == device and AT[device](returned)


def test_what_is_made_without_a_device_is_on_the_host():
    n = torch.tensor(2, device="cuda")
    made = [torch.Tensor(2), torch.FloatTensor([1]), torch.from_numpy(np.ones(2)), torch.zeros(n)]
    made += [torch.arange(n), torch.full((1,), n), torch.tensor([n, n])]
    made += [torch.Tensor(2).view_as(torch.ones(2, device="cuda")), torch.get_rng_state()]
    made += next(iter(torch.utils.data.DataLoader([(1, 2)], num_workers=1)))
    assert all(map(on_host, made))


def test_tilelang_allocates_beside_its_arguments(device):
    @T.prim_func
    def negate(x: T.Tensor((4,)), out: T.Tensor((4,))):
        with T.Kernel(1):
            for i in T.Parallel(4):
                out[i] = -x[i]

    kernel = tilelang.compile(negate, out_idx=[1])
    for place in (device, "cuda", "cpu"):
        assert AT[place](kernel(torch.ones(4, device=place)))
    assert on_gpu(kernel.get_profiler().run_once())
    assert on_gpu(tilelang.compile(negate, out_idx=[0, 1])()[1])


def test_a_sparse_tensor_copies_values_from_the_host():
    values = torch.ones(1)
    sparse = torch.sparse_coo_tensor(torch.zeros(1, 1, device="cuda").long(), values, device="cuda")
    values.zero_()
    assert on_gpu(sparse) and on_host(values) and sparse.to_dense().item() == 1


def test_the_lengths_of_sequences_stay_on_the_host():
    packed = rnn.pack_padded_sequence(torch.ones(2, 2, device="cuda"), [2, 1])
    padded, lengths = rnn.pad_packed_sequence(packed)
    assert on_gpu(packed.data) and on_host(packed.batch_sizes)
    assert on_gpu(padded) and on_host(lengths)


class Expecting(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, seen):
        ctx.seen = seen
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        ctx.seen.append(gradient)
        assert on_host(torch.Tensor(1))
        return gradient * 2, None


def test_gradients_cross_back_over_each_move():
    seen = []
    host = torch.ones(2, requires_grad=True)
    gpu = Expecting.apply(host, seen).cuda()
    gpu.register_hook(seen.append)
    back = Expecting.apply(Expecting.apply(gpu, seen).cpu(), seen)
    back.backward(given := torch.ones(2))
    assert [x.device.type for x in seen] == ["cpu", "cuda", "cuda", "cpu"]
    assert on_host(given) and on_host(host.grad) and host.grad.tolist() == [8, 8]


def test_the_gradient_of_an_unused_output_has_a_place(device):
    class Pair(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2, x * 3

        @staticmethod
        def backward(ctx, used, unused):
            assert AT[device](used) and AT[device](unused)
            return used * 2 + unused * 3

    x = torch.ones(1, dtype=torch.float64, device=device, requires_grad=True)
    Pair.apply(x)[0].backward()
    assert x.grad.item() == 2 and torch.autograd.gradcheck(Pair.apply, x)


@pytest.mark.parametrize("register", ["register_hook", "register_post_accumulate_grad_hook"])
def test_a_hook_leaves_a_host_tensor_on_the_host(register):
    def hook(value):
        log.copy_(value.detach())

    log = torch.Tensor(1)  # which the mapping has not seen yet
    x = torch.ones(1, device="cuda", requires_grad=True)
    getattr(x, register)(hook)
    x.sum().backward()
    assert on_host(log) and log.item() == 1


def test_a_modules_hook_leaves_a_host_tensor_on_the_host():
    def hook(module, inputs, outputs):
        assert on_gpu(inputs[0]) and on_gpu(outputs[0])
        log.copy_(outputs[0])

    log, module = torch.Tensor(1), nn.Linear(1, 1).cuda()
    module.register_full_backward_hook(hook)
    module(torch.ones(1, device="cuda", requires_grad=True)).backward()
    assert on_host(log) and log.item() == 1


def test_gradients_are_where_their_tensors_are(device):
    x = torch.ones(2, device=device, requires_grad=True)
    for move in (torch.Tensor.cpu, torch.Tensor.cuda):
        assert AT[device](torch.autograd.grad(move(x).sin().sum(), x)[0])
    x.sin().sum().backward()
    assert AT[device](copy.deepcopy(x).grad)


def test_saved_tensors_come_back_from_the_host():
    class Saving(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            assert on_gpu(ctx.saved_tensors[0])
            return gradient

    with torch.autograd.graph.save_on_cpu():
        y = Saving.apply(torch.ones(1, device="cuda", requires_grad=True))
    y.backward()


def test_an_optimiser_restores_its_state_beside_its_parameters(device):
    def optimiser_on(device):
        return torch.optim.Adam([torch.ones(1, device=device, requires_grad=True)])

    old, new = optimiser_on("cpu"), optimiser_on(device)
    old.param_groups[0]["params"][0].grad = torch.ones(1)
    old.step()
    new.load_state_dict(old.state_dict())
    (state,) = new.state.values()
    assert AT[device](state["exp_avg"]) and on_host(state["step"])


def test_the_encoder_keeps_its_fast_path(device):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    model = nn.TransformerEncoder(layer, 2).to(device).eval()
    padding = torch.tensor([[False, False, True], [False] * 3], device=device)
    with torch.no_grad():
        y = model(torch.randn(2, 3, 16, device=device), src_key_padding_mask=padding)
    assert AT[device](y) and not y[0, 2].any()


def test_the_host_and_the_gpu_draw_apart():
    torch.manual_seed(1)
    on_the_host, on_the_gpu = torch.rand(4), torch.rand(4, device="cuda")
    assert not on_the_host.equal(on_the_gpu) and torch.cuda.initial_seed() == 1
    torch.manual_seed(1)
    assert torch.rand(4, device="cuda").equal(on_the_gpu)
    torch.cuda.manual_seed_all(2)
    nn.functional.dropout(nn.Linear(2, 2, device="cuda").weight)
    assert torch.rand(4).equal(on_the_host)
    generator = torch.Generator("cuda").manual_seed(1)
    for twin in (copy.deepcopy(generator), generator.clone_state(), generator):
        assert torch.rand(4, device=twin.device, generator=twin).equal(on_the_gpu)
        assert twin.device.type == "cuda"


def test_a_custom_operator_with_a_random_name_draws_anew(device):
    @torch.library.custom_op(f"survival_{device}::dropout", mutates_args=())
    def dropout(x: torch.Tensor) -> torch.Tensor:
        return torch.rand_like(x)

    x = torch.ones(8, device=device)
    assert not dropout(x).equal(dropout(x))


@pytest.mark.parametrize("module", [torch, torch.cuda, torch.cuda.random], ids=lambda x: x.__name__)
def test_another_threads_draw_does_not_undo_a_seed(module):
    class Slow(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            drawing.set()
            seeded.wait(0.1)

    drawing, seeded = threading.Event(), threading.Event()
    module.manual_seed(1)
    x = torch.ones(1, device="cuda").as_subclass(Slow)
    (thread := threading.Thread(target=torch.bernoulli, args=(x,))).start()
    drawing.wait()
    module.manual_seed(2)
    seeded.set()
    thread.join()
    assert module.initial_seed() == 2


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_a_checkpoint_replays_its_draws_and_its_autocast(use_reentrant, device):
    def function(x):
        types.append((x @ x).dtype)
        return nn.functional.dropout(x) * x

    x, types = torch.ones(8, 8, device=device, requires_grad=True), []
    with torch.autocast(device, torch.bfloat16):
        y = torch.utils.checkpoint.checkpoint(function, x, use_reentrant=use_reentrant)
    y.sum().backward()
    assert x.grad.equal(2 * y) and types == [torch.bfloat16] * 2


def test_each_autocast_touches_its_own_tensors():
    host, gpu = torch.ones(2, 2), torch.ones(2, 2, device="cuda")

    def types():
        return (host @ host).dtype, (gpu @ gpu).dtype

    with torch.autocast("cuda"):
        assert types() == (torch.float32, torch.float16) and not torch.is_autocast_enabled("cpu")
        assert nn.functional.normalize(host.half()).dtype == torch.float16
        assert nn.functional.normalize(gpu.half()).dtype == torch.float32
    with torch.autocast("cpu"):
        assert types() == (torch.bfloat16, torch.float32) and not torch.is_autocast_enabled()
        with torch.autocast("npu"):
            assert types() == (torch.bfloat16, torch.float16)


def test_a_custom_operator_casts_only_its_gpu_inputs():
    @torch.library.custom_op("survival::clone", mutates_args=())
    def clone(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    clone.register_autocast("cuda", torch.bfloat16)
    with torch.autocast("cuda"):
        assert clone(torch.ones(1, device="cuda")).dtype == torch.bfloat16
        assert clone(torch.ones(1)).dtype == torch.float32


def test_a_function_casts_only_its_gpu_inputs():
    class Types(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
        def forward(ctx, host, gpu):
            return host.clone(), gpu @ gpu

    x = torch.ones(2, 2, dtype=torch.float16)
    with torch.autocast("cuda"):
        assert [y.dtype for y in Types.apply(x, x.cuda())] == [torch.float16, torch.float32]
