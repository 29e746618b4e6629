"""The operators that take other types, keep more precision or are far faster on a GPU."""

from collections.abc import Callable, Iterable, Iterator
from typing import cast

import torch
from torch import Tensor
from torch._C import is_autocast_enabled
from torch._guards import TracingContext
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from anytile.compat.devices import dispatch
from anytile.compat.devices.modes import Args, Keywords
from anytile.compat.devices.places import NOT_ARRAYS, PLAIN

__tracebackhide__ = True

Operator = Callable[..., Tensor]

# The types that this processor has no matrix instructions for. PyTorch then takes up to a
# hundred times as long over them as over float32.
_SLOW_TYPES = {
    dtype
    for dtype, name in ((torch.bfloat16, "bf16"), (torch.float16, "fp16"))
    if not torch.backends.mkldnn.is_available()
    or not getattr(torch.ops.mkldnn, f"_is_mkldnn_{name}_supported")()
}
_NARROW_TYPES = (torch.float16, torch.bfloat16)
_BYTE_FLOATS = (torch.float8_e4m3fn, torch.float8_e5m2)
_FILLS = (torch.masked_fill, Tensor.masked_fill, Tensor.masked_fill_)
_SCALARS = {str, int, float, bool, type(None)}
_TYPES = {torch.dtype, type}
_SMALL = 1024  # elements of a matrix, below which converting it costs more than a slow product


def _converted(value: object, dtype: torch.dtype) -> object:
    if isinstance(value, Tensor):
        return value.to(dtype=dtype) if value.is_floating_point() else value
    if isinstance(value, (list, tuple)) and value and isinstance(value[0], Tensor):
        return [_converted(x, dtype) for x in value]
    return value


def _in_type(dtype: torch.dtype, func: Operator, args: Args, kwargs: Keywords) -> Tensor:
    options = kwargs.copy()
    for name, x in kwargs.items():
        if type(x) not in NOT_ARRAYS and name != "out":
            options[name] = _converted(x, dtype)
    return func(*[x if type(x) in NOT_ARRAYS else _converted(x, dtype) for x in args], **options)


def tensors_in(values: Iterable[object]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from tensors_in(value)


def are_small(args: Args, kwargs: Keywords) -> bool:
    x: Tensor
    for x in (*args, *kwargs.values()) if kwargs else args:
        if type(x) in PLAIN:  # A fake tensor may have symbolic sizes.
            if x.numel() > _SMALL:
                return False
        elif type(x) not in _SCALARS:
            return False
    return True


def _product(
    func: Operator, args: Args, kwargs: Keywords, sum_type: torch.dtype = torch.float32
) -> Tensor:
    """A GPU sums 16-bit products in f32 too, and rounds once."""
    first: Tensor = args[0] if args else None
    if type(first) in PLAIN and first.dtype not in _SLOW_TYPES:
        return func(*args, **kwargs)
    types = {x.dtype for x in tensors_in((*args, *kwargs.values()))}
    types.discard(torch.bool)  # attention's mask
    is_slow = len(types) == 1 and types <= _SLOW_TYPES
    # A library's own kernel must get the type that the program gave.
    if not is_slow or dispatch.overridden or kwargs.get("out") is not None:
        return func(*args, **kwargs)
    if is_autocast_enabled("cuda"):  # It casts first, and then comes here.
        return func(*args, **kwargs)
    if TracingContext.try_get():  # Inductor would fuse the rounding away.
        return func(*args, **kwargs)
    wide = _in_type(sum_type, func, args, kwargs)
    return wide if wide is NotImplemented else wide.to(dtype=types.pop())


def matrix_product(func: Operator, args: Args, kwargs: Keywords) -> Tensor:
    """The CPU's slow kernels for these sum in f32 as well, so small operands stay as they are."""
    return func(*args, **kwargs) if are_small(args, kwargs) else _product(func, args, kwargs)


def convolution(func: Operator, args: Args, kwargs: Keywords) -> Tensor:
    """A small one is quicker in f64, since oneDNN takes 30 us to start one in f32."""
    is_small = len(args) > 1 and are_small(args[:2], {})
    return _product(func, args, kwargs, torch.float64 if is_small else torch.float32)


def _attend(func: Operator, args: Args, kwargs: Keywords) -> Tensor:
    """The CPU's two back ends serve for any that the program has left on."""
    cuda = torch.backends.cuda
    fused = cuda.flash_sdp_enabled, cuda.mem_efficient_sdp_enabled, cuda.cudnn_sdp_enabled
    if cuda.math_sdp_enabled() or not any(is_on() for is_on in fused):
        return _product(func, args, kwargs)
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
        return _product(func, args, kwargs)


def _multiply(func: Operator, args: Args, kwargs: Keywords) -> Tensor:
    """PyTorch has `out_dtype` only on a GPU. Here the operands take that type."""
    if not kwargs and type(args[-1]) is not torch.dtype:
        return matrix_product(func, args, kwargs)
    kwargs = dict(kwargs)
    if args and isinstance(args[-1], torch.dtype):
        args, kwargs["out_dtype"] = args[:-1], args[-1]
    if not (dtype := kwargs.pop("out_dtype", None)):
        return matrix_product(func, args, kwargs)
    with torch.autocast("cuda", enabled=False):  # It would narrow them again.
        return _in_type(dtype, func, args, kwargs)


def _count(func: Operator, args: Args, kwargs: Keywords) -> Tensor:
    """`histc` takes integers only on a GPU."""
    x: Tensor = args[0] if args else kwargs["input"]
    if (
        x.is_floating_point()
        or "aten::histc" in dispatch.overridden
        or kwargs.get("out") is not None
    ):
        return func(*args, **kwargs)
    options = {name: value for name, value in kwargs.items() if name != "input"}
    return func(x.double(), *args[1:], **options).to(x.dtype)


def _pool(func: Operator, args: Args, kwargs: Keywords) -> Tensor:
    """The CPU has no kernel for 16-bit floats."""
    x: Tensor = args[0] if args else kwargs["input"]
    if x.dtype not in _NARROW_TYPES or "aten::avg_pool3d" in dispatch.overridden:
        return func(*args, **kwargs)
    return _in_type(torch.float32, func, args, kwargs).to(x.dtype)


def _move_bytes(func: Operator, args: Args, kwargs: Keywords) -> Tensor:
    """The CPU has no kernel for 8-bit floats, though these only copy their elements."""
    x: Tensor = args[0] if args else kwargs["input"]
    if (dtype := x.dtype) not in _BYTE_FLOATS or dispatch.overridden:
        return func(*args, **kwargs)
    # Bytes have no gradients, and would hide a mixture of types.
    operands = tensors_in((*args, *kwargs.values()))
    if any(y.requires_grad or y.dtype is torch.uint8 for y in operands):
        return func(*args, **kwargs)

    def as_bytes(value: object) -> object:
        is_such = isinstance(value, Tensor) and value.dtype is dtype
        return cast(Tensor, value).view(torch.uint8) if is_such else value

    if func in _FILLS:
        value = kwargs["value"] if "value" in kwargs else args[-1]
        if isinstance(value, Tensor):
            byte = value.to(dtype)
        else:  # Unlike a cast, a fill of several elements refuses a number that is out of range.
            byte = torch.full((2,), value, dtype=dtype)[0]
        args, kwargs = args[:2], {**kwargs, "value": byte}
    result = func(*map(as_bytes, args), **{name: as_bytes(y) for name, y in kwargs.items()})
    if isinstance(out := kwargs.get("out"), Tensor):
        return out.resize_(result.shape)  # Only its view has been resized.
    return x if func.__name__.endswith("_") else result.view(dtype)


def names_a_type(arguments: Args) -> bool:
    """Python's `float` serves as a dtype too."""
    return not _TYPES.isdisjoint(map(type, arguments))


def _widen(func: Operator, args: Args, kwargs: Keywords) -> Tensor:
    """On a GPU, unlike the CPU, these compute their gradients or their coordinates in f32."""
    x: Tensor = args[0] if args else kwargs["input"]
    # A call with `out` has no gradients, and must write that very tensor.
    if x.dtype not in _NARROW_TYPES or kwargs.get("out") is not None:
        return func(*args, **kwargs)
    if dispatch.overridden:
        return func(*args, **kwargs)
    result = _in_type(torch.float32, func, args, kwargs)
    is_typed = names_a_type((*args, *kwargs.values()))
    return result if is_typed or is_autocast_enabled("cuda") else result.to(dtype=x.dtype)


RULES: dict[Operator, Callable[[Operator, Args, Keywords], Tensor]] = {
    **dict.fromkeys((functional.layer_norm, functional.group_norm, functional.grid_sample), _widen),
    **dict.fromkeys((torch.softmax, Tensor.softmax, functional.softmax), _widen),
    **dict.fromkeys((torch.log_softmax, Tensor.log_softmax, functional.log_softmax), _widen),
    **dict.fromkeys((torch.mm, torch.bmm, torch.addmm, torch.baddbmm), _multiply),
    **dict.fromkeys((Tensor.mm, Tensor.bmm, Tensor.addmm, Tensor.baddbmm), matrix_product),
    **dict.fromkeys((torch.matmul, Tensor.matmul, functional.linear), matrix_product),
    **dict.fromkeys((Tensor.__matmul__, Tensor.__rmatmul__), matrix_product),
    **dict.fromkeys((torch.einsum, torch.tensordot), matrix_product),
    **dict.fromkeys((torch.conv1d, torch.conv2d, torch.conv3d), convolution),
    **dict.fromkeys((torch.addbmm, torch.conv_transpose1d, torch.conv_transpose2d), _product),
    functional.scaled_dot_product_attention: _attend,
    functional.cross_entropy: _widen,
    functional.avg_pool3d: _pool,
    **dict.fromkeys((torch.gather, Tensor.gather, *_FILLS), _move_bytes),
    **dict.fromkeys((torch.index_copy, Tensor.index_copy, Tensor.index_copy_), _move_bytes),
    **dict.fromkeys((torch.histc, Tensor.histc), _count),
}
