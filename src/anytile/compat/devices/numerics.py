"""The operators that take other types, or keep more precision, on a GPU than on the CPU."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from anytile.compat.devices.modes import Args, Keywords

__tracebackhide__ = True

Operator = Callable[..., Tensor]


def _in_type(dtype: torch.dtype, func: Operator, args: Args, kwargs: Keywords) -> Tensor:
    def converted(value: object) -> object:
        return value.to(dtype) if isinstance(value, Tensor) else value

    kwargs = {name: x if name == "out" else converted(x) for name, x in kwargs.items()}
    return func(*map(converted, args), **kwargs)


def _multiply(func: Operator, args: Args, kwargs: Keywords) -> Tensor:
    """PyTorch has `out_dtype` only on a GPU. Here the operands take that type."""
    kwargs = dict(kwargs)
    if args and isinstance(args[-1], torch.dtype):
        args, kwargs["out_dtype"] = args[:-1], args[-1]
    if not (dtype := kwargs.pop("out_dtype", None)):
        return func(*args, **kwargs)
    with torch.autocast("cuda", enabled=False):  # It would narrow them again.
        return _in_type(dtype, func, args, kwargs)


def _count(func: Operator, args: Args, kwargs: Keywords) -> Tensor:
    """`histc` takes integers only on a GPU."""
    x: Tensor = args[0] if args else kwargs["input"]
    if x.is_floating_point() or kwargs.get("out") is not None:
        return func(*args, **kwargs)
    return _in_type(torch.float64, func, args, kwargs).to(x.dtype)


def _normalize(func: Operator, args: Args, kwargs: Keywords) -> Tensor:
    """On a GPU, unlike the CPU, these sum their gradients in f32."""
    x: Tensor = args[0] if args else kwargs["input"]
    # A call with `out` has no gradients, and must write that very tensor.
    if x.dtype not in (torch.float16, torch.bfloat16) or kwargs.get("out") is not None:
        return func(*args, **kwargs)
    result = _in_type(torch.float32, func, args, kwargs)
    is_typed = any(isinstance(value, torch.dtype) for value in (*args, *kwargs.values()))
    return result if is_typed or torch.is_autocast_enabled("cuda") else result.to(x.dtype)


RULES: dict[Operator, Callable[[Operator, Args, Keywords], Tensor]] = {
    **dict.fromkeys((functional.layer_norm, functional.group_norm), _normalize),
    **dict.fromkeys((torch.softmax, Tensor.softmax, functional.softmax), _normalize),
    **dict.fromkeys((torch.log_softmax, Tensor.log_softmax, functional.log_softmax), _normalize),
    **dict.fromkeys((torch.mm, torch.bmm, torch.addmm, torch.baddbmm), _multiply),
    **dict.fromkeys((torch.histc, Tensor.histc), _count),
}
