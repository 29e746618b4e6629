"""Makes CPU tensors stand in for GPU ones: what they report, and when a move copies them."""

import functools
from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor
from torch._C import _is_any_autocast_enabled, _len_torch_function_stack
from torch._ops import OpOverload
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext, _device_constructors

from anytile.compat.devices import (
    autocast,
    copies,
    cuda_graphs,
    dispatch,
    generators,
    gradients,
    numerics,
    places,
)
from anytile.compat.devices.callers import Function, caller_is_user
from anytile.compat.devices.modes import Args, Keywords
from anytile.compat.devices.npu import replace_device, respell
from anytile.compat.devices.places import HOST, real_device

__tracebackhide__ = True

Handler = Callable[[Function, Args, Keywords], object]

_HANDLERS: dict[Function, Handler] = {}
_CONVERSIONS = (torch.tensor, torch.as_tensor, torch.asarray)
NOT_TENSORS = {int, float, bool, torch.Size, torch.dtype, type(None)}


def _handles(*funcs: Function) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _HANDLERS.update(dict.fromkeys(funcs, handler))
        return handler

    return register


def _by_rule(rule: Handler, func: Function, /, *args: object, **kwargs: object) -> object:
    return rule(func, args, kwargs)


def _is_watched() -> bool:
    """Routers and captures see operators, and learn from the default place where each one runs."""
    return bool(dispatch.overridden) or places.gpu.is_capturing


def _run_at(place: torch.device, func: Function, args: Args, kwargs: Keywords) -> object:
    """Makes a call with the generator, the autocast and the numerics of `place`."""
    draws = places.gpu.used and generators.draws(func)
    if place is not HOST and (rule := numerics.RULES.get(func)):
        func = functools.partial(_by_rule, rule, func)
    if draws:
        func = functools.partial(generators.draw_at, place, func)
    if _is_watched() and place is not places.default.place:
        with places.defaulting_to(place):
            return _call_at(place, func, args, kwargs)
    return _call_at(place, func, args, kwargs)


def _call_at(place: torch.device, func: Function, args: Args, kwargs: Keywords) -> object:
    if place is HOST:
        return func(*args, **kwargs)
    if _is_any_autocast_enabled():
        return autocast.call_on_the_gpu(func, args, kwargs)
    return func(*args, **kwargs)


@functools.lru_cache(4096)
def _needs_place_first(func: Function) -> bool:
    """An update in place may replace the storage that has the mark, as a sparse tensor's does."""
    name = getattr(func, "__name__", "")
    is_in_place = name.endswith("_") and not name.endswith("__")
    return is_in_place or generators.draws(func) or func in numerics.RULES


def _compute(func: Function, args: Args, kwargs: Keywords) -> object:
    """A call that names no device. It runs where its operands are."""
    if not places.gpu.used:
        return func(*args, **kwargs)
    operands = (*args, *kwargs.values()) if kwargs else args
    if _needs_place_first(func) or _is_watched() or _is_any_autocast_enabled():
        place = places.common(operands)
        result = _run_at(place, func, args, kwargs)
        places.settle(result, place)
        return result
    result = func(*args, **kwargs)
    if type(result) not in NOT_TENSORS:
        places.inherit(result, operands)
    return result


def _arrive(result: object, source: object, place: torch.device | None) -> object:
    """Puts `result` at `place`, copying it if its memory is an operand's that lies elsewhere."""
    if place is None or not places.gpu.used or not isinstance(result, Tensor):
        return result
    tensor, storage = result, places.storage_of(result)
    origin = places.of(source) if isinstance(source, Tensor) else HOST
    if place is HOST and origin is not HOST and cuda_graphs.is_capturing():
        places.refuse_read("cpu")
    is_borrowed = not (isinstance(source, Tensor) or storage is None or storage.resizable())
    if (places.marked(storage) or (HOST if is_borrowed else place)) != place:
        with places.defaulting_to(place if places.gpu.is_capturing else places.default.place):
            tensor = tensor.to(copy=True)
    if origin != place and isinstance(source, Tensor) and tensor.grad_fn is not None:
        gradients.move_back(tensor.grad_fn, origin, place)
    places.put(tensor, place)
    return tensor


def default_device() -> torch.device | None:
    """That of `with torch.device(...)` or `set_default_device`, whose mode is beneath ours."""
    modes = reversed(_get_current_function_mode_stack())
    return next((mode.device for mode in modes if isinstance(mode, DeviceContext)), None)


def _pinned(tensor: Tensor) -> Tensor:
    if (storage := places.storage_of(tensor)) is not None:
        setattr(storage, places.PINNED, True)
    return tensor


def _create(func: Function, args: Args, kwargs: Keywords) -> object:
    """A call that may be given a device."""
    if kwargs.get("pin_memory"):
        return _pinned(_create(func, args, {**kwargs, "pin_memory": False}))
    device = kwargs.get("device")
    if device is None and _len_torch_function_stack() and func in _device_constructors():
        device = default_device()
    if (place := places.named(device)) is None:
        return _compute(func, args, kwargs)
    places.common((*args, *kwargs.values()))
    result = _run_at(place, func, args, {**kwargs, "device": real_device(device)})
    if result is kwargs.get("out"):
        return result
    source = args[0] if args else kwargs.get("data", kwargs.get("obj"))
    return _arrive(result, source, place)


def _lowered(func: Function, args: Args, kwargs: Keywords) -> object:
    """An operator of a compiled graph, where a move is a plain copy and each device is the CPU."""
    place = places.default.place
    places.common((*args, *kwargs.values()))
    args, kwargs = replace_device(real_device, func, args, kwargs)
    result = _run_at(place, func, args, kwargs)
    places.settle(result, place)
    return result


@_handles(*_CONVERSIONS, torch.arange, torch.linspace, torch.logspace, torch.eye, torch.full)
@_handles(torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn, torch.randint)
def _create_from_numbers(func: Function, args: Args, kwargs: Keywords) -> object:
    """A GPU tensor that gives a size or a value is read as a number, and decides no place."""
    source = args[0] if args else kwargs.get("data", kwargs.get("obj"))
    is_placed = kwargs.get("device") is not None or kwargs.get("out") is not None
    is_converted = func in _CONVERSIONS and isinstance(source, Tensor)
    if places.gpu.used and not (is_placed or is_converted):
        kwargs = {**kwargs, "device": default_device() or HOST}
    return _create(func, args, kwargs)


def create_unseen(func: Function, /, *args: object, **kwargs: object) -> object:
    """For a factory that asks no mode."""
    return _create_from_numbers(func, args, kwargs)


@_handles(Tensor.to, Tensor.type_as)
def _to(func: Function, args: Args, kwargs: Keywords) -> object:
    target = args[1] if len(args) > 1 else None
    target = kwargs.get("device", kwargs.get("tensor", kwargs.get("other", target)))
    place = places.of(target) if isinstance(target, Tensor) else places.named(target)
    args, kwargs = replace_device(real_device, func, args, kwargs)
    if _is_watched() and place in (None, origin := places.of(args[0])):
        result = _run_at(origin, func, args, kwargs)  # It is a cast, and no move.
    elif places.gpu.is_capturing and place is not None:
        result = _run_at(place, func, args, kwargs)
    else:
        result = func(*args, **kwargs)
    if place is None:
        places.inherit(result, args[:1])
    return _arrive(result, args[0], place)


@_handles(Tensor.cuda)
def _cuda(func: Function, args: Args, kwargs: Keywords) -> object:
    device = args[1] if len(args) > 1 else kwargs.get("device")
    options = {name: value for name, value in kwargs.items() if name != "device"}
    return _to(Tensor.to, (args[0], "cuda" if device is None else device), options)


@_handles(Tensor.cpu)
def _cpu(func: Function, args: Args, kwargs: Keywords) -> object:
    return _arrive(func(*args, **kwargs), args[0], HOST)


@_handles(Tensor.pin_memory)
def _pin_memory(func: Function, args: Args, kwargs: Keywords) -> object:
    if _is_pinned(func, args, kwargs):
        return args[0]
    return _pinned(_arrive(Tensor.clone(args[0]), args[0], HOST))


@_handles(Tensor.is_pinned)
def _is_pinned(func: Function, args: Args, kwargs: Keywords) -> bool:
    return hasattr(places.storage_of(args[0]), places.PINNED)


class _SamePlaceType(str):
    """A GPU tensor's `type()`. As in `x.type(y.type())`, it is no request to move to the host."""


@_handles(Tensor.type)
def _type(func: Function, args: Args, kwargs: Keywords) -> object:
    """A type such as `torch.FloatTensor` names the host too."""
    result, place = func(*args, **kwargs), places.of(args[0])
    if isinstance(result, str):
        return result if place is HOST else _SamePlaceType(result)
    target = args[1] if len(args) > 1 else kwargs["dtype"]
    is_move = not isinstance(target, torch.dtype | _SamePlaceType)
    return _arrive(result, args[0], HOST if is_move else place)


@_handles(Tensor.numpy)
def _numpy(func: Function, args: Args, kwargs: Keywords) -> object:
    """`force` includes a move to the host."""
    x = args[0]
    return func(_arrive(x, x, HOST) if kwargs.get("force") else x, *args[1:], **kwargs)


@_handles(Tensor.tolist)
def _tolist(func: Function, args: Args, kwargs: Keywords) -> object:
    if cuda_graphs.is_capturing() and places.of(args[0]) is not HOST:
        places.refuse_read("tolist")
    return func(*args)


@_handles(Tensor.__dlpack__)
def _dlpack(func: Function, args: Args, kwargs: Keywords) -> object:
    return copies.export(func, *args, **kwargs)


@_handles(torch._pack_padded_sequence, torch._pad_packed_sequence)
def _pack(func: Function, args: Args, kwargs: Keywords) -> object:
    """The lengths of sequences are always on the host."""
    data, lengths = cast(Args, func(*args, **kwargs))
    places.put(lengths, HOST)
    places.inherit(data, args)
    return data, lengths


@_handles(Tensor.grad.__get__)
def _grad(func: Function, args: Args, kwargs: Keywords) -> object:
    if (gradient := func(*args)) is not None:
        places.put(gradient, places.of(args[0]))
    return gradient


@_handles(torch.autograd.grad)
def _grads(func: Function, args: Args, kwargs: Keywords) -> object:
    found = cast(Args, func(*args, **kwargs))
    for gradient, x in zip(found, cast(Args, args[1]), strict=True):
        if gradient is not None:
            # An edge of the graph has no place of its own.
            beside = [x] if isinstance(x, Tensor) else [*args, *kwargs.values()]
            places.put(gradient, places.common(beside))
    return found


@_handles(Tensor.register_hook, Tensor.register_post_accumulate_grad_hook)
def _register_hook(func: Function, args: Args, kwargs: Keywords) -> object:
    if not places.gpu.used:
        return func(*args, **kwargs)
    place, hook = places.of(args[0]), cast(Function, args[1])

    @functools.wraps(hook)
    def placed(gradient: Tensor) -> object:
        places.settle(gradient, place)
        with places.defaulting_to(HOST):  # for the tensors that the hook is the first to touch
            return hook(gradient)

    return func(args[0], placed)


@_handles(Tensor.record_stream)
def _record_stream(func: Function, args: Args, kwargs: Keywords) -> None:
    """Nothing is still running when memory is freed."""


@_handles(torch._C._nn._parse_to)
def _parse_to(func: Function, args: Args, kwargs: Keywords) -> object:
    """`Module.to` takes a tensor too, for its type and its place."""
    device, *others = cast(Args, _name_device(func, args, kwargs))
    target = args[0] if args else kwargs.get("device", kwargs.get("tensor"))
    place = places.of(target) if isinstance(target, Tensor) else places.undisguised(target)
    return place if isinstance(place, torch.device) and places.is_gpu(place) else device, *others


@_handles(torch.device)
def _name_device(func: Function, args: Args, kwargs: Keywords) -> object:
    """`torch.device` and its kin keep the GPU's name. The tensors made there are what we map."""
    args, kwargs = replace_device(_spelled_out, func, args, kwargs)
    return func(*args, **kwargs)


def _spelled_out(device: object) -> object:
    return f"cuda:{device}" if type(device) is int else respell(device)


# What a GPU tensor tells users, given its place.
REPORTS: dict[str, Callable[[torch.device], object]] = {
    "device": lambda place: place,
    "is_cuda": lambda place: True,
    "is_cpu": lambda place: False,
    "get_device": lambda place: place.index,
}


GETTERS: dict[Function, str] = {
    Tensor.device.__get__: "device",
    Tensor.is_cuda.__get__: "is_cuda",
    Tensor.is_cpu.__get__: "is_cpu",
    Tensor.get_device: "get_device",
    torch.get_device: "get_device",
}


@_handles(*GETTERS)
def _report(func: Function, args: Args, kwargs: Keywords) -> object:
    args = args or (*kwargs.values(),)
    return report_at(places.common(args), func, args)


def report_at(place: torch.device, func: Function, args: Args) -> object:
    if place is HOST:
        return func(*args)
    name = GETTERS[func]
    if caller_is_user():
        return REPORTS[name](place)
    return places.disguised(place) if name == "device" else func(*args)


def is_pytorchs_operator(func: Function) -> bool:
    return isinstance(func, OpOverload) and func.namespace in ("aten", "prims")


def has_rule(func: Function) -> bool:
    """Whether there is more to a call than that its result takes its operands' place."""
    return func in _HANDLERS or func in numerics.RULES or generators.draws(func)


def route(func: Function, args: Args, kwargs: Keywords) -> object:
    """Makes any of PyTorch's calls as a machine with a GPU would."""
    if handler := _HANDLERS.get(func):
        return handler(func, args, kwargs)
    if places.default.place is not HOST and is_pytorchs_operator(func):
        return _lowered(func, args, kwargs)
    if "device" in kwargs or "pin_memory" in kwargs or _len_torch_function_stack():
        return _create(func, args, kwargs)
    return _compute(func, args, kwargs)
