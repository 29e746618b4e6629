"""Makes CPU tensors stand in for GPU ones: what they report, and when a move copies them."""

from collections.abc import Callable
from typing import Any

import torch
import torch.utils._device as default_device
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from anytile.compat.devices import places
from anytile.compat.devices.callers import caller_is_user
from anytile.compat.devices.npu import replace_device, respell
from anytile.compat.devices.places import HOST

__tracebackhide__ = True

Args = tuple[Any, ...]
Keywords = dict[str, Any]
Handler = Callable[[Any, Args, Keywords], Any]

# What PyTorch's own code reads as the device of a GPU tensor. When this very object comes back,
# as in `x.to(y.device)`, it is no request to move to the host.
SAME_PLACE = torch.device("cpu")


def real_device(device: Any) -> Any:
    return "cpu" if places.is_gpu(device) else device


def _place_named(device: Any) -> torch.device | None:
    return None if device is SAME_PLACE else places.named(device)


def _arrive(result: Any, source: Any, place: torch.device | None) -> Any:
    """Puts `result` at `place`, copying it if it is still the memory of `source`, elsewhere."""
    if place is None or not isinstance(result, Tensor):
        return result
    if not isinstance(source, Tensor):
        moved = place is not HOST and places.known(result) is HOST
    else:
        moved = places.gpu.used and result is source and places.known(source) != place
    if moved:
        result = result.to(copy=True)
    places.put(result, place)
    return result


def _call(func: Any, args: Args, kwargs: Keywords) -> Any:
    """Any function without a handler of its own, factories among them."""
    device = kwargs.get("device")
    default = default_device.CURRENT_DEVICE
    if default and device is None and func in default_device._device_constructors():
        device = default if places.is_gpu(default) else None
    if kwargs.get("pin_memory"):
        kwargs = {**kwargs, "pin_memory": False}
    if device is None:
        result = func(*args, **kwargs)
        places.inherit(result, (*args, *kwargs.values()))
        return result
    place = _place_named(device)
    result = func(*args, **{**kwargs, "device": real_device(device)})
    if result is kwargs.get("out"):
        return result
    return _arrive(result, args[0] if args else kwargs.get("data", kwargs.get("obj")), place)


def _to(func: Any, args: Args, kwargs: Keywords) -> Any:
    target = args[1] if len(args) > 1 else None
    target = kwargs.get("device", kwargs.get("tensor", kwargs.get("other", target)))
    if isinstance(target, Tensor):
        place = places.assumed(target) if target.is_cpu else None
    else:
        place = _place_named(target)
    args, kwargs = replace_device(real_device, func, args, kwargs)
    result = func(*args, **kwargs)
    if place is None:
        places.inherit(result, args[:1])
    return _arrive(result, args[0], place)


def _cuda(
    tensor: Tensor,
    device: Any = None,
    non_blocking: bool = False,
    memory_format: torch.memory_format = torch.preserve_format,
) -> Tensor:
    target = "cuda" if device is None else device
    return _to(Tensor.to, (tensor, target), {"memory_format": memory_format})


class _SamePlaceType(str):
    """A GPU tensor's `type()`. As in `x.type(y.type())`, it is no request to move to the host."""


def _type(func: Any, args: Args, kwargs: Keywords) -> Any:
    """A type such as `torch.FloatTensor` names the host too."""
    result = _call(func, args, kwargs)
    if isinstance(result, str):
        return result if places.assumed(args[0]) is HOST else _SamePlaceType(result)
    target = args[1] if len(args) > 1 else kwargs["dtype"]
    is_move = not isinstance(target, torch.dtype | _SamePlaceType)
    return _arrive(result, args[0], HOST if is_move else None)


def _numpy(func: Any, args: Args, kwargs: Keywords) -> Any:
    """`force` includes a move to the host."""
    x = args[0]
    return func(_arrive(x, x, HOST) if kwargs.get("force") else x, *args[1:], **kwargs)


def _name_device(func: Any, args: Args, kwargs: Keywords) -> Any:
    """`torch.device` and its kin keep the GPU's name. The tensors made there are what we map."""
    args, kwargs = replace_device(
        lambda device: f"cuda:{device}" if type(device) is int else respell(device),
        func,
        args,
        kwargs,
    )
    return func(*args, **kwargs)


def _device(func: Any, args: Args, kwargs: Keywords) -> torch.device:
    real = func(*args)
    if real != HOST or (place := places.assumed(args[0])) is HOST:
        return real
    return place if caller_is_user() else SAME_PLACE


def _reports(on_gpu: Callable[[torch.device], Any]) -> Handler:
    def report(func: Any, args: Args, kwargs: Keywords) -> Any:
        if args[0].is_cpu and (place := places.assumed(args[0])) is not HOST and caller_is_user():
            return on_gpu(place)
        return func(*args, **kwargs)

    return report


def _multiply(func: Any, args: Args, kwargs: Keywords) -> Any:
    """PyTorch has `out_dtype` only on a GPU. Here the operands take that type."""
    kwargs = dict(kwargs)
    if args and isinstance(args[-1], torch.dtype):
        args, kwargs["out_dtype"] = args[:-1], args[-1]
    if not (dtype := kwargs.pop("out_dtype", None)):
        return _call(func, args, kwargs)

    def converted(value: Any) -> Any:
        return _to(Tensor.to, (value, dtype), {}) if isinstance(value, Tensor) else value

    kwargs = {name: x if name == "out" else converted(x) for name, x in kwargs.items()}
    with torch.autocast("cpu", enabled=False):  # it would narrow them again
        return _call(func, tuple(map(converted, args)), kwargs)


def _count(func: Any, args: Args, kwargs: Keywords) -> Any:
    """`histc` takes integers only on a GPU."""
    if not args or args[0].is_floating_point() or "out" in kwargs:
        return _call(func, args, kwargs)
    result = func(args[0].double(), *args[1:], **kwargs).to(args[0].dtype)
    places.inherit(result, args)
    return result


def _normalize(func: Any, args: Args, kwargs: Keywords) -> Any:
    """On a GPU, unlike the CPU, these sum their gradients in f32, and autocast makes them f32."""
    x = args[0] if args else kwargs["input"]
    is_narrow = x.dtype in (torch.float16, torch.bfloat16)
    # A call with `out` has neither gradients nor autocast, and must write that very tensor.
    if not is_narrow or places.assumed(x) is HOST or kwargs.get("out") is not None:
        return _call(func, args, kwargs)

    def widened(value: Any) -> Any:
        return value.float() if isinstance(value, Tensor) else value

    result = func(*map(widened, args), **{k: widened(v) for k, v in kwargs.items()})
    is_typed = any(isinstance(value, torch.dtype) for value in (*args, *kwargs.values()))
    if not (is_typed or torch.is_autocast_enabled("cpu")):
        result = result.to(x.dtype)
    places.inherit(result, (x,))
    return result


def _widen_in_autocast(func: Any, args: Args, kwargs: Keywords) -> Any:
    """A GPU's autocast computes these in f32. The CPU's leaves them narrow, and they overflow."""
    if not torch.is_autocast_enabled("cpu") or kwargs.get("out") is not None:
        return _call(func, args, kwargs)

    def widened(value: Any) -> Any:
        is_narrow = isinstance(value, Tensor) and value.dtype in (torch.float16, torch.bfloat16)
        if is_narrow and places.assumed(value) is not HOST:
            return _to(Tensor.to, (value, torch.float32), {})
        return value

    return _call(func, tuple(map(widened, args)), {k: widened(v) for k, v in kwargs.items()})


_WIDE_IN_AUTOCAST = (
    *("sum", "prod", "cumsum", "cumprod", "logsumexp", "softplus", "softmin"),
    *("norm", "vector_norm", "matrix_norm", "rms_norm", "renorm", "normalize"),
    *("pow", "__pow__", "__rpow__", "square", "reciprocal", "__rdiv__", "rsqrt"),
    *("exp", "expm1", "log", "log2", "log10", "log1p", "dist", "cosine_similarity"),
    *("acos", "asin", "tan", "cosh", "sinh", "erfinv"),
)

_HANDLERS: dict[Any, Handler] = {
    **{
        getattr(owner, name): _widen_in_autocast
        for owner in (torch, Tensor, functional, torch.linalg)
        for name in _WIDE_IN_AUTOCAST
        if hasattr(owner, name)
    },
    **dict.fromkeys((functional.layer_norm, functional.group_norm), _normalize),
    **{
        getattr(owner, name): _normalize
        for owner in (torch, Tensor, functional)
        for name in ("softmax", "log_softmax")
    },
    **dict.fromkeys((torch.mm, torch.bmm, torch.addmm, torch.baddbmm), _multiply),
    **dict.fromkeys((torch.histc, Tensor.histc), _count),
    Tensor.to: _to,
    Tensor.type_as: _to,
    Tensor.type: _type,
    Tensor.numpy: _numpy,
    Tensor.cuda: lambda func, args, kwargs: _cuda(*args, **kwargs),
    Tensor.cpu: lambda func, args, kwargs: _arrive(func(*args, **kwargs), args[0], HOST),
    Tensor.pin_memory: lambda func, args, kwargs: _arrive(args[0].clone(), args[0], HOST),
    Tensor.record_stream: lambda func, args, kwargs: None,
    torch.device: _name_device,
    torch._C._nn._parse_to: _name_device,
    Tensor.device.__get__: _device,
    Tensor.is_cuda.__get__: _reports(lambda place: True),
    Tensor.is_cpu.__get__: _reports(lambda place: False),
    Tensor.get_device: _reports(lambda place: place.index),
    torch.get_device: _reports(lambda place: place.index),
}


_NOT_TENSORS = {int, float, bool, torch.Size, torch.dtype}


def _traced(func: Any, args: Args, kwargs: Keywords) -> Any:
    """What `torch.compile` sees of the mapping. It cannot trace places, so a move does nothing."""
    if func is Tensor.cuda:
        return args[0]
    args, kwargs = replace_device(real_device, func, args, kwargs)
    return func(*args, **kwargs)


class CpuIsGpu(TorchFunctionMode):
    """The mapping of tensors on a machine with no GPU."""

    real_kind = staticmethod(real_device)

    def __torch_function__(
        self, func: Any, types: Any, args: Args = (), kwargs: Keywords | None = None
    ) -> Any:
        if is_dynamo_compiling():
            return _traced(func, args, kwargs or {})
        if kwargs or func in _HANDLERS or default_device.CURRENT_DEVICE:
            return _HANDLERS.get(func, _call)(func, args, kwargs or {})
        # Most calls come this way, `x.shape` among them.
        result = func(*args)
        if type(result) not in _NOT_TENSORS:
            places.inherit(result, args)
        return result
