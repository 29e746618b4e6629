"""Carries places through what no torch function mode sees: files, processes, DLPack, tracers."""

import functools
import weakref
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler

import torch
from torch import Tensor, UntypedStorage
from torch._functorch import eager_transforms
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorConverter, FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.multiprocessing.reductions import reduce_storage
from torch.utils._pytree import tree_leaves

from anytile.compat.devices import places
from anytile.compat.devices.callers import Function, caller_is_user, replaces
from anytile.compat.devices.places import HOST

__tracebackhide__ = True

_exported = weakref.WeakValueDictionary[int, UntypedStorage]()  # by a tensor's address


def _tag(storage: UntypedStorage) -> str | None:
    """A GPU storage's location, as `torch.save` and `pickle` write it."""
    place = places.marked(storage)
    return str(place) if places.is_gpu(place) else None


def _restore(storage: UntypedStorage, location: str | None) -> UntypedStorage | None:
    if not places.is_gpu(location):
        return None
    places.mark(storage, places.named(location))
    return storage


def _receive(location: str, rebuild: Function, *args: object) -> UntypedStorage | None:
    return _restore(rebuild(*args), location)


def _send(storage: UntypedStorage) -> tuple[Function, tuple[object, ...]]:
    rebuild, args = reduce_storage(storage)
    location = _tag(storage)
    return (_receive, (location, rebuild, *args)) if location else (rebuild, args)


def _clone(original: Function, storage: UntypedStorage) -> UntypedStorage:
    copy = original(storage)
    _restore(copy, _tag(storage))
    return copy


def _move(storage: UntypedStorage, place: torch.device) -> UntypedStorage:
    if (places.marked(storage) or HOST) != place:
        storage = storage.clone()
        places.mark(storage, place)
    return storage


def _cpu(original: Function, storage: UntypedStorage) -> UntypedStorage:
    return _move(original(storage), HOST)


def _cuda(storage: UntypedStorage, device: object = None, non_blocking: bool = False) -> object:
    return _move(storage, places.named("cuda" if device is None else device))


def _set(original: Function, tensor: Tensor, /, *args: object, **kwargs: object) -> object:
    """With no source, `set_` gives the tensor a new storage."""
    if args or kwargs:
        return original(tensor, *args, **kwargs)
    place = places.of(tensor)
    places.settle(original(tensor), place)
    return tensor


def export(original: Function, tensor: Tensor, /, *args: object, **kwargs: object) -> object:
    """A DLPack capsule has no room for a place, so its importer looks up the address."""
    if places.of(tensor) is not HOST:
        _exported[tensor.data_ptr()] = places.storage_of(tensor)
    return original(tensor, *args, **kwargs)


def _import(original: Callable[[object], Tensor], capsule: object) -> Tensor:
    tensor = original(capsule)
    if (source := _exported.get(tensor.data_ptr())) is not None:
        places.put(tensor, places.marked(source))
    return tensor


def _run_unseen(original: Function, /, *args: object, **kwargs: object) -> object:
    result = original(*args, **kwargs)
    if places.gpu.used:
        places.inherit(result, tree_leaves((args, kwargs)))
    return result


def _convert(original: Callable[..., Tensor], /, *args: object, **kwargs: object) -> Tensor:
    """A tracer's stand-in for a tensor is where the tensor is."""
    result = original(*args, **kwargs)
    places.put(result, places.common(args))
    return result


def _convert_for_user(
    original: Callable[..., Tensor], /, *args: object, **kwargs: object
) -> Tensor:
    """PyTorch's own calls are for constants, which the call that made them will place."""
    return _convert(original, *args, **kwargs) if caller_is_user() else original(*args, **kwargs)


def _fake_device(original: Function, tensor: FakeTensor) -> object:
    """A fake tensor answers this itself, without asking the mode."""
    device = original(tensor)
    place = places.gpu.used and device == HOST and places.marked(places.storage_of(tensor))
    if not places.is_gpu(place):
        return device
    return place if caller_is_user() else places.disguised(place)


def install() -> None:
    torch.serialization.register_package(0, _tag, _restore)
    ForkingPickler.register(UntypedStorage, _send)
    replaces(UntypedStorage, "clone")(_clone)
    replaces(UntypedStorage, "cpu")(_cpu)
    UntypedStorage.cuda = _cuda
    replaces(Tensor, "set_")(_set)
    replaces(torch.utils.dlpack, "to_dlpack")(export)
    torch.to_dlpack = torch.utils.dlpack.to_dlpack
    replaces(torch._C, "_from_dlpack")(_import)
    replaces(torch.ScriptFunction, "__call__")(_run_unseen)
    replaces(torch.ScriptMethod, "__call__")(_run_unseen)
    # `gradcheck` copies each output through this node.
    replaces(torch._C._functions, "UndefinedGrad")(
        lambda make: functools.partial(_run_unseen, make())
    )
    replaces(FakeTensorMode, "from_tensor")(_convert)
    replaces(FakeTensorConverter, "from_real_tensor")(_convert_for_user)
    FakeTensor.device = property(functools.partial(_fake_device, FakeTensor.device.fget))
    replaces(eager_transforms, "_unwrap_functional_tensor")(_convert)
    replaces(FunctionalTensor, "from_functional")(_convert)
    replaces(FunctionalTensor, "to_functional")(_convert)
    FunctionalTensor.to_functional = staticmethod(FunctionalTensor.to_functional)
    FunctionalTensor.cuda = Tensor.cuda  # Its own asks the driver for the current device.
