"""The torch function mode of a machine with no GPU, and its short ways through the usual calls.

`tensors.route` is right for every call. A shortcut gives the same result in fewer Python calls,
and leaves anything unusual to that function.
"""

import sys
from typing import cast

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _is_any_autocast_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
    _len_torch_function_stack,
)
from torch.compiler import is_dynamo_compiling
from torch.nn import functional

from anytile.compat.devices import autocast, dispatch, generators, numerics, places, tensors
from anytile.compat.devices.callers import Function, is_users_frame
from anytile.compat.devices.modes import Args, Keywords, Mapping
from anytile.compat.devices.places import HOST, MARK, PLAIN, gpu, known, named
from anytile.compat.devices.tensors import NOT_TENSORS, Handler, route

__tracebackhide__ = True

_METADATA = {
    *(Tensor.shape.__get__, Tensor.dtype.__get__, Tensor.ndim.__get__, Tensor.is_contiguous),
    *(Tensor.size, Tensor.stride, Tensor.dim, Tensor.numel, Tensor.data_ptr, Tensor.element_size),
}
_OPTIONS = {"device", "dtype", "requires_grad", "size", "fill_value", "generator"}
_MOVE_OPTIONS = {"device", "dtype", "non_blocking"}
_MOST_SHORTCUTS = 4096  # A program may make functions without end.


def _settled(result: Tensor, place: torch.device) -> object:
    """The result may be anything else too."""
    if type(result) is Tensor and result.is_cpu:
        try:
            result.untyped_storage().__dict__.setdefault(MARK, place)
        except RuntimeError:  # It is sparse, or wrapped by `torch.func`.
            places.settle(result, place)
    elif isinstance(result, tuple) and result and type(result[0]) is Tensor:
        for item in result:
            _settled(item, place)
    elif type(result) not in NOT_TENSORS:
        places.settle(result, place)
    return result


def _compute(func: Function, args: Args, kwargs: Keywords) -> object:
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
    return route(func, args, kwargs)


def _operate(func: Function, args: Args, kwargs: Keywords) -> object:
    """One of `torch.ops.aten`, which has other rules within a compiled graph."""
    return (_compute if places.default.place is HOST else route)(func, args, kwargs)


def _by_rule(func: Function, args: Args, kwargs: Keywords) -> object:
    place = known((*args, *kwargs.values()) if kwargs else args)
    if place is None:
        return route(func, args, kwargs)
    if place is HOST:
        return _settled(func(*args, **kwargs), place)
    return _settled(numerics.RULES[func](func, args, kwargs), place)


def _attend(func: Function, args: Args, kwargs: Keywords) -> object:
    may_drop = len(args) > 4 or kwargs.get("dropout_p")
    return (route if may_drop else _by_rule)(func, args, kwargs)


def _einsum(func: Function, args: Args, kwargs: Keywords) -> object:
    """Its Python wrapper has run once to get here, and has no more to do for two operands."""
    if len(args) == 3 and (place := known(args)) and numerics.are_small(args, kwargs):
        return _settled(torch._VF.einsum(args[0], args[1:]), place)
    return _by_rule(func, args, kwargs)


def _drop(func: Function, args: Args, kwargs: Keywords) -> object:
    """`dropout` takes no generator. Its steps do, which saves lending the host's the stream."""
    if not (training := kwargs.get("training", True)):
        return _compute(func, args, kwargs)
    place, p = known(args), kwargs.get("p")
    is_usual = training is True and not kwargs.get("inplace") and place and place is not HOST
    if not (is_usual and type(p) is float and 0 < p < 1):
        return route(func, args, kwargs)
    x: Tensor = args[0]
    is_traced = _len_torch_dispatch_stack() or _is_tracing() or _are_functorch_transforms_active()
    if is_traced or x.is_nested or not x.is_floating_point():
        return route(func, args, kwargs)
    kept = generators.fill_at(place, Tensor.bernoulli_, (torch.empty_like(x), 1 - p), {})
    return _settled(x * kept.div_(1 - p), place)


def _moved(x: Tensor, place: torch.device | None, dtype: torch.dtype | None) -> object | None:
    """`x` at `place` and as `dtype`, where those are given. None leaves the call to `route`."""
    if type(x) not in PLAIN or (origin := known((x,))) is None:
        return None
    dtype = dtype or x.dtype
    if place is None or place == origin:
        return x if dtype is x.dtype else _settled(x.to(dtype=dtype), origin)
    if x.requires_grad:
        return None
    return _settled(x.clone() if dtype is x.dtype else x.to(dtype=dtype, copy=True), place)


def _to(func: Function, args: Args, kwargs: Keywords) -> object:
    if not args or not kwargs.keys() <= _MOVE_OPTIONS:
        return route(func, args, kwargs)
    place, dtype = None, kwargs.get("dtype")
    for target in (*args[1:], kwargs["device"]) if "device" in kwargs else args[1:]:
        if type(target) is torch.dtype:
            dtype = target
        elif type(target) in PLAIN and (place := known((target,))):
            dtype = cast(Tensor, target).dtype
        elif not (place := named(target)):
            return route(func, args, kwargs)
    result = _moved(args[0], place, dtype)
    return route(func, args, kwargs) if result is None else result


def _cast(func: Function, args: Args, kwargs: Keywords) -> object:
    is_cast = len(args) == 2 and type(args[1]) is torch.dtype
    return (_compute if is_cast else route)(func, args, kwargs)


def _move(func: Function, args: Args, kwargs: Keywords) -> object:
    if len(args) == 1 and not kwargs:
        result = _moved(args[0], HOST if func is Tensor.cpu else named("cuda"), None)
        if result is not None:
            return result
    return route(func, args, kwargs)


def _report(func: Function, args: Args, kwargs: Keywords) -> object:
    if args and (place := known(args)):
        if place is not HOST and is_users_frame(sys._getframe(1).f_back):
            return tensors.REPORTS[tensors.GETTERS[func]](place)
        return tensors.report_at(place, func, args)
    return route(func, args, kwargs)


def _grad(func: Function, args: Args, kwargs: Keywords) -> object:
    gradient = func(*args)
    if gradient is None or ((place := known(args)) and known((gradient,)) is place):
        return gradient
    return route(func, args, kwargs)


def _call_new(func: Function, args: Args, kwargs: Keywords, default: torch.device | None) -> object:
    """A call whose result has new memory, at the place that it names or else at `default`."""
    options = kwargs.copy()
    device = options.pop("device", None)
    if place := default if device is None else named(device):
        return _settled(func(*args, **options), place)
    return route(func, args, kwargs)


def _create(func: Function, args: Args, kwargs: Keywords) -> object:
    if gpu.used and kwargs.keys() <= _OPTIONS:
        return _call_new(func, args, kwargs, HOST)
    return route(func, args, kwargs)


def _create_like(func: Function, args: Args, kwargs: Keywords) -> object:
    if args and kwargs.keys() <= _OPTIONS and (place := known(args)):
        return _call_new(func, args, kwargs, place)
    return route(func, args, kwargs)


def _convert(func: Function, args: Args, kwargs: Keywords) -> object:
    if len(args) == 1 and not kwargs and type(args[0]) is Tensor:
        return _compute(func, args, kwargs)
    is_numbers = args and isinstance(args[0], (list, tuple, int, float))
    return _create(func, args, kwargs) if is_numbers else route(func, args, kwargs)


def _draw_new(func: Function, args: Args, kwargs: Keywords) -> object:
    # A trace must not keep the GPU's generator as an argument.
    if (
        gpu.used
        and kwargs.keys() <= _OPTIONS
        and not (_len_torch_dispatch_stack() or _is_tracing())
    ):
        options = kwargs.copy()
        device = options.pop("device", None)
        if place := HOST if device is None else named(device):
            return _settled(generators.fill_at(place, func, args, options), place)
    return route(func, args, kwargs)


def _draw_like(func: Function, args: Args, kwargs: Keywords) -> object:
    place = known((*args, *kwargs.values()) if kwargs else args)
    is_placed = "device" in kwargs or "pin_memory" in kwargs
    if place is None or is_placed or _len_torch_dispatch_stack() or _is_tracing():
        return route(func, args, kwargs)
    return _settled(generators.fill_at(place, func, args, kwargs.copy()), place)


_shortcuts: dict[Function, Handler] = {
    **dict.fromkeys(numerics.RULES, _by_rule),
    functional.scaled_dot_product_attention: _attend,
    torch.einsum: _einsum,
    functional.dropout: _drop,
    **dict.fromkeys((Tensor.to, Tensor.type_as), _to),
    Tensor.type: _cast,
    Tensor.grad.__get__: _grad,
    **dict.fromkeys((Tensor.cpu, Tensor.cuda), _move),
    **dict.fromkeys(tensors.GETTERS, _report),
    **dict.fromkeys((torch.empty, torch.zeros, torch.ones, torch.full, torch.arange), _create),
    **dict.fromkeys((torch.empty_strided, torch.eye, torch.linspace), _create),
    **dict.fromkeys((torch.empty_like, torch.zeros_like, torch.ones_like), _create_like),
    **dict.fromkeys((Tensor.new_empty, Tensor.new_zeros, Tensor.new_ones), _create_like),
    **dict.fromkeys((torch.full_like, Tensor.new_full), _create_like),
    **dict.fromkeys((torch.tensor, torch.as_tensor), _convert),
    **dict.fromkeys((torch.rand, torch.randn, torch.randint, torch.randperm), _draw_new),
    **dict.fromkeys((torch.rand_like, torch.randn_like, torch.randint_like), _draw_like),
    **dict.fromkeys((Tensor.normal_, Tensor.uniform_, Tensor.exponential_), _draw_like),
    **dict.fromkeys((Tensor.random_, Tensor.bernoulli_), _draw_like),
    **dict.fromkeys((torch.bernoulli, torch.multinomial), _draw_like),
}


def _learn(func: Function, args: Args, kwargs: Keywords) -> object:
    """A function's first call."""
    if len(_shortcuts) < _MOST_SHORTCUTS:
        plain = _operate if tensors.is_pytorchs_operator(func) else _compute
        _shortcuts[func] = route if tensors.has_rule(func) else plain
    return route(func, args, kwargs)


# These reach no operator that either autocast has a policy for, or leave it to `route`.
_NEVER_CAST = {
    *(_to, _cast, _move, _report, _grad, _create, _create_like, _convert),
    *(_draw_new, _draw_like, _drop, _learn, route),
}


def _under_autocast(func: Function, args: Args, kwargs: Keywords) -> object:
    shortcut = _shortcuts.get(func, _learn)
    if shortcut in _NEVER_CAST or not gpu.used:
        return shortcut(func, args, kwargs)
    place = known((*args, *kwargs.values()) if kwargs else args)
    if place is None or "device" in kwargs or "pin_memory" in kwargs:
        return route(func, args, kwargs)
    if place is HOST:
        return shortcut(func, args, kwargs)
    if func in autocast.POLICIES and autocast.can_cast_first(func, args, kwargs):
        return _settled(autocast.cast_first(func, args, kwargs), place)
    if shortcut is _compute:
        return _settled(autocast.call_on_the_gpu(func, args, kwargs), place)
    return route(func, args, kwargs)


class CpuIsGpu(Mapping):
    """The mapping of tensors on a machine with no GPU."""

    def __torch_function__(
        self, func: Function, types: object, args: Args = (), kwargs: Keywords | None = None
    ) -> object:
        # A call that Dynamo traces goes into its graph as it is.
        if is_dynamo_compiling() or func in _METADATA:
            return func(*args, **kwargs) if kwargs else func(*args)
        if dispatch.overridden or gpu.is_capturing or _len_torch_function_stack():
            return route(func, args, kwargs or {})
        if _is_any_autocast_enabled():
            return _under_autocast(func, args, kwargs or {})
        return _shortcuts.get(func, _learn)(func, args, kwargs or {})
