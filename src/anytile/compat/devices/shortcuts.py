"""The torch function mode of a machine with no GPU, and its short ways through the usual calls.

`tensors.route` is right for every call. A shortcut gives the same result in fewer Python calls,
and leaves anything unusual to that function.
"""

import torch
from torch import Tensor
from torch._C import (
    _is_any_autocast_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
    _len_torch_function_stack,
)
from torch.compiler import is_dynamo_compiling

from anytile.compat.devices import dispatch, generators, numerics, places, tensors
from anytile.compat.devices.callers import Function
from anytile.compat.devices.modes import Args, Keywords, Mapping
from anytile.compat.devices.places import HOST, MARK, gpu, known
from anytile.compat.devices.tensors import NOT_TENSORS, Handler, plain, route

__tracebackhide__ = True

_METADATA = {
    *(Tensor.shape.__get__, Tensor.dtype.__get__, Tensor.ndim.__get__, Tensor.is_contiguous),
    *(Tensor.size, Tensor.stride, Tensor.dim, Tensor.numel, Tensor.data_ptr, Tensor.element_size),
}
_OPTIONS = {"device", "dtype", "requires_grad"}
_is_cpu = Tensor.is_cpu.__get__


def _settled(result: Tensor, place: torch.device) -> object:
    """The result may be anything else too."""
    if type(result) is Tensor and result.is_cpu:
        try:
            result.untyped_storage().__dict__.setdefault(MARK, place)
        except RuntimeError:  # It is sparse, or wrapped by `torch.func`.
            places.settle(result, place)
    elif type(result) not in NOT_TENSORS:
        places.settle(result, place)
    return result


def _compute(func: Function, args: Args, kwargs: Keywords | None) -> object:
    """A call that needs no rule, and whose result takes its operands' place."""
    if not kwargs:
        if not gpu.used:
            return func(*args)
        if place := known(args):
            return _settled(func(*args), place)
    elif "device" not in kwargs and "pin_memory" not in kwargs:
        if not gpu.used:
            return func(*args, **kwargs)
        if place := known((*args, *kwargs.values())):
            return _settled(func(*args, **kwargs), place)
    return route(func, args, kwargs or {})


def _compute_if_wide(func: Function, args: Args, kwargs: Keywords) -> object:
    is_wide = args and getattr(args[0], "dtype", None) is torch.float32
    if is_wide and type(args[-1]) is not torch.dtype and "out_dtype" not in kwargs:
        return _compute(func, args, kwargs)
    return route(func, args, kwargs)


def _is_at(place: torch.device | None, x: object) -> bool:
    return place is not None and known((x,)) == place and _is_cpu(x)


def _to(func: Function, args: Args, kwargs: Keywords) -> object:
    """A cast, or a move to where the tensor is."""
    if args and len(args) + len(kwargs) == 2:
        target = kwargs.get("dtype", kwargs.get("device")) if kwargs else args[1]
        if type(target) is torch.dtype and (place := known(args[:1])):
            return _settled(func(args[0], target), place)
        if _is_at(places.named(target), args[0]):
            return args[0]
    return route(func, args, kwargs)


def _move(func: Function, args: Args, kwargs: Keywords) -> object:
    if len(args) + len(kwargs) == 1 and args:
        place = HOST if func is Tensor.cpu else places.named("cuda")
        if _is_at(place, args[0]):
            return args[0]
    return route(func, args, kwargs)


def _report(func: Function, args: Args, kwargs: Keywords) -> object:
    if args and (place := known(args)) and _is_cpu(args[0]):
        return tensors.report_at(place, func, args)
    return route(func, args, kwargs)


def _place_to_create_at(kwargs: Keywords) -> torch.device | None:
    if not (gpu.used and kwargs.keys() <= _OPTIONS):
        return None
    device = kwargs.get("device")
    return HOST if device is None else places.named(device)


def _create(func: Function, args: Args, kwargs: Keywords) -> object:
    if place := _place_to_create_at(kwargs):
        return _settled(func(*args, **{**kwargs, "device": HOST}), place)
    return route(func, args, kwargs)


def _convert(func: Function, args: Args, kwargs: Keywords) -> object:
    is_numbers = args and isinstance(args[0], (list, tuple, int, float))
    return _create(func, args, kwargs) if is_numbers else route(func, args, kwargs)


def _is_recorded() -> bool:
    """A trace must not keep the GPU's generator as an argument."""
    return _len_torch_dispatch_stack() > 0 or _is_tracing()


def _create_random(func: Function, args: Args, kwargs: Keywords) -> object:
    if (place := _place_to_create_at(kwargs)) and not _is_recorded():
        return _settled(generators.fill_at(place, func, args, {**kwargs, "device": HOST}), place)
    return route(func, args, kwargs)


def _fill_random(func: Function, args: Args, kwargs: Keywords) -> object:
    if args and not kwargs and (place := known(args)) and _is_cpu(args[0]) and not _is_recorded():
        return _settled(generators.fill_at(place, func, args, kwargs), place)
    return route(func, args, kwargs)


_SHORTCUTS: dict[Function, Handler] = {
    **dict.fromkeys(numerics.FOR_NARROW_TYPES, _compute_if_wide),
    Tensor.to: _to,
    **dict.fromkeys((Tensor.cpu, Tensor.cuda), _move),
    **dict.fromkeys(tensors.GETTERS, _report),
    **dict.fromkeys((torch.empty, torch.zeros, torch.ones, torch.full, torch.arange), _create),
    torch.tensor: _convert,
    **dict.fromkeys((torch.rand, torch.randn, torch.randint), _create_random),
    **dict.fromkeys((torch.rand_like, torch.randn_like), _fill_random),
    **dict.fromkeys((Tensor.normal_, Tensor.uniform_), _fill_random),
}


class CpuIsGpu(Mapping):
    """The mapping of tensors on a machine with no GPU."""

    def __torch_function__(
        self, func: Function, types: object, args: Args = (), kwargs: Keywords | None = None
    ) -> object:
        # A call that Dynamo traces goes into its graph as it is.
        if is_dynamo_compiling() or func in _METADATA:
            return func(*args, **kwargs) if kwargs else func(*args)
        is_watched = dispatch.overridden or gpu.is_capturing
        if is_watched or _is_any_autocast_enabled() or _len_torch_function_stack():
            return route(func, args, kwargs or {})
        if func in plain:
            return _compute(func, args, kwargs)
        return _SHORTCUTS.get(func, route)(func, args, kwargs or {})
