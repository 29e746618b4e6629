"""Unusual arguments are read rightly or refused, in each language and after an ordinary launch."""

import gc
import weakref

import ml_dtypes
import numpy as np
import pytest

import anytile.cutile as ct
import anytile.tilelang.language as T
import anytile.triton.language as tl
from anytile import runtime, tilelang, triton
from anytile.errors import AnytileError, LaunchError
from tests.support.arrays import OnlyDLPack


@triton.jit
def triton_first(x, out, n):
    tl.store(out, tl.load(x) + n)


@triton.jit
def triton_nested(x, out):
    tl.store(out, tl.load(x[0][0]) + x[1])


@ct.kernel
def cutile_first(x, out, n):
    ct.store(out, 0, ct.load(x, 0, 1) + n)


@ct.kernel
def cutile_nested(x, out):
    ct.store(out, 0, ct.load(x[0][0], 0, 1) + x[1])


@tilelang.jit
def tilelang_first(x, out, n: T.float32):
    size, stride = T.dynamic("size"), T.dynamic("stride")
    x: T.StridedTensor[(size,), (stride,), T.float32]
    out: T.Tensor[(1,), T.float32]
    with T.Kernel(1, threads=1):
        out[0] = x[0] + n


tuned = triton.autotune([triton.Config({"n": 0}), triton.Config({"n": 0.0, "debug": 0})], ["x"])

LAUNCHES = {
    "triton": lambda x, out, n=0: triton_first[(1,)](x, out, n),
    "triton-nested": lambda x, out, n=0: triton_nested[(1,)](((x,), n), out),
    "cutile": lambda x, out, n=0: ct.launch(None, (1,), cutile_first, (x, out, n)),
    "cutile-nested": lambda x, out, n=0: ct.launch(None, (1,), cutile_nested, (([x], n), out)),
    "tilelang": lambda x, out, n=0: tilelang_first(x, out, n),
}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(params=LAUNCHES)
def launch(request):
    """Stores `x[0] + n` in `out`."""
    return LAUNCHES[request.param]


def refused(cause):
    return pytest.raises(LaunchError, match=rf"(?s)argument `x[][0]*`.*{cause}")


@pytest.mark.parametrize(
    "n", [np.int64(3), np.uint8(3), np.float32(3), np.float64(3), ml_dtypes.bfloat16(3)], ids=repr
)
def test_a_numpy_scalar_is_a_number(launch, n):
    launch(np.ones(1, np.float32), out := np.zeros(1, np.float32), n)
    assert out == 4


@pytest.mark.parametrize(
    ("change", "cause"),
    [(np.ma.masked_array, "mask"), (lambda x: x.view(x.dtype.newbyteorder()), "byte order")],
)
def test_a_numpy_array_that_is_more_than_its_memory(launch, change, cause):
    x, out = np.ones(4, np.float32), np.zeros(1, np.float32)
    launch(x, out)
    with refused(cause):
        launch(change(x), out)


@pytest.mark.parametrize("device", DEVICES)
def test_the_neg_bit(launch, device, torch):
    z, out = torch.full((4,), 1 + 2j, device=device), torch.zeros(1, device=device)
    launch(z.imag, out)
    with refused("resolve_neg"):
        launch(z.conj().imag, out)
    with refused("complex64"):
        launch(z.conj(), out)
    launch(z.conj().imag.resolve_neg(), out)
    assert out.item() == -2


def fake(torch, x):
    return torch._subclasses.FakeTensorMode().from_tensor(x)


def wrapped(torch, x):
    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *args, **kwargs):
            raise NotImplementedError

    return torch.Tensor._make_wrapper_subclass(Wrapper, x.shape, device=x.device)


UNREADABLE = {
    "fake": fake,
    "Wrapper": wrapped,
    "meta": lambda torch, x: x.to("meta")[1:],
    "functional": lambda torch, x: torch._to_functional_tensor(x),
    "zero": lambda torch, x: torch._efficientzerotensor(4),
    "sparse_coo": lambda torch, x: x.to_sparse(),
    "sparse_csr": lambda torch, x: x[None].to_sparse_csr(),
    "nested": lambda torch, x: torch.nested.nested_tensor([x, x[1:]], layout=torch.jagged),
    "qint8": lambda torch, x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8),
    "not a multiple": lambda torch, x: torch.frombuffer(bytearray(17), dtype=x.dtype, offset=1),
}


@pytest.mark.filterwarnings("ignore:.*(beta|deprecated|prototype)")
@pytest.mark.parametrize("cause", UNREADABLE)
def test_a_tensor_that_cannot_be_read_in_place(launch, cause, torch):
    x, out = torch.ones(4), torch.zeros(1)
    launch(x, out)
    with refused(cause):
        launch(UNREADABLE[cause](torch, x), out)


def test_a_batched_tensor(launch, torch):
    with refused("batched"):
        torch.vmap(lambda x: launch(x, torch.zeros(1)))(torch.ones(2, 4))


@pytest.mark.filterwarnings("ignore:.*prototype")
def test_a_strided_nested_tensor_is_a_pointer_without_a_shape(torch):
    x, out = torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]), torch.zeros(1)
    LAUNCHES["triton"](x, out)
    assert out == 1
    for language in "cutile", "tilelang":
        with refused("nested"):
            LAUNCHES[language](x, out)


@pytest.mark.filterwarnings("ignore::anytile.errors.OutOfBoundsWarning")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("start", [0, 1])
def test_a_freed_storage(launch, device, start, torch):
    x, out = torch.ones(4, device=device)[start:], torch.zeros(1, device=device)
    launch(x, out)
    if device == "cpu":
        launch(torch.ones(0), out)  # it has the same address, and as little storage
    x.untyped_storage().resize_(0)
    with refused("freed"):
        launch(x, out)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("part", [slice(None), slice(None, None, 16)])
def test_a_shrunken_storage(launch, device, part, torch):
    x, out = torch.ones(64, device=device), torch.zeros(1, device=device)
    head, beyond = x[:8], x[part]
    x.untyped_storage().resize_(32)
    launch(head, out)
    assert out.item() == 1
    with refused("shrunk to 32 bytes"):
        launch(beyond, out)


def test_a_loan_of_a_freed_storage(launch, torch):
    x = torch.ones(4)
    x.untyped_storage().resize_(0)
    with refused("freed"):
        launch(OnlyDLPack(x), torch.zeros(1))


def test_subclasses_with_their_own_memory_are_read(launch, torch):
    class Tagged(torch.Tensor):
        pass

    for x in torch.nn.Parameter(torch.ones(4)), torch.ones(4).as_subclass(Tagged):
        launch(x, out := torch.zeros(1))
        assert out == 1


def test_tuning_names_the_argument(torch):
    with refused("fake"):
        tuned(triton_first)[(1,)](fake(torch, torch.ones(4)), torch.zeros(1))


@pytest.mark.parametrize("way", ["", "1", "check"])
@pytest.mark.parametrize("n", [0, "no number"])
def test_a_launch_keeps_no_argument_alive(launch, way, n):
    x, out = np.ones(4, np.float32), np.zeros(1, np.float32)
    alive = weakref.ref(x)
    gc.disable()
    try:
        with runtime.checking() if way == "check" else runtime.interpreting(way):
            try:
                launch(x, out, n)
            except AnytileError:
                assert n
        del x
        assert alive() is None
    finally:
        gc.enable()


def test_torch_functions_do_not_see_a_launch_read_its_tensors(torch):
    seen = []

    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **kwargs or {})

    class Subclass(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            seen.append(function)
            return super().__torch_function__(function, types, args, kwargs)

    launch, x, out = LAUNCHES["triton"], torch.ones(1), torch.zeros(1)
    launch(x, out)
    launch(x.as_subclass(Subclass), out, 1)
    negated = torch._neg_view(x)
    with Mode():
        launch(x, out, 2)
        with refused("neg bit"):
            launch(negated, out)
        assert seen == []
        assert out.item() == 3
    assert seen == [torch.Tensor.item]
