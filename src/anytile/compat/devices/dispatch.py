"""Runs the kernels that Python registers under PyTorch's `CUDA` key, for tensors on the stand-in.

The dispatcher takes such a tensor for a CPU's, and never looks under that key. So each of these
operators gets a *router* under `BackendSelect`, the last key before a device's own. It calls the
GPU's kernel, or passes the call on. Autograd, autocast and tracers are above it, as on a card.
"""

import functools
import sys
import warnings
from dataclasses import dataclass

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch._library.utils import RegistrationHandle, lookup_op
from torch._ops import OpOverload
from torch.library import Library
from torch.utils._pytree import tree_leaves

from anytile.compat.devices import places
from anytile.compat.devices.callers import Function, is_user, replaces
from anytile.compat.devices.modes import Args, Keywords, Mapping
from anytile.compat.devices.places import HOST

__tracebackhide__ = True

_BELOW_AUTOGRAD = torch._C._after_autograd_keyset
_BELOW_ROUTERS = torch._C._dispatch_keyset_full_after(DispatchKey.BackendSelect)
_COMPOSITES = (
    DispatchKey.CompositeExplicitAutogradNonFunctional,
    DispatchKey.CompositeExplicitAutograd,
    DispatchKey.CompositeImplicitAutograd,
)
# The key under which the dispatcher looks, for each that it would look under on a card.
_HOST_KEYS = {
    f"{kind}CUDA": getattr(DispatchKey, f"{kind}CPU")
    for kind in ("", "Sparse", "SparseCsr", "Quantized", "Autograd")
}


@dataclass(eq=False)
class _Kernel:
    key: DispatchKey
    call: Function
    takes_keys: bool


def has_kernel(name: str, key: str) -> bool:
    """A library may register a kernel before it defines the operator."""
    is_defined = torch._C._dispatch_has_kernel(name)
    return is_defined and torch._C._dispatch_has_kernel_for_dispatch_key(name, key)


class _Router:
    """It is registered for as long as its operator has a kernel for the GPU."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._kernels: list[_Kernel] = []
        self._library = Library(name.partition("::")[0], "IMPL")
        self._table = overridden if self._library.ns == "aten" else _routed
        self._table[name] = self
        # A factory has a kernel under the router's key, which the router replaces.
        is_factory = has_kernel(name, "BackendSelect")
        self._select = torch.library.get_kernel(name, "BackendSelect") if is_factory else None
        self._register(self._for_backend, "BackendSelect")
        self._is_above_autograd = False

    @functools.cached_property
    def _op(self) -> OpOverload:
        return lookup_op(self._name)

    def _register(self, route: Function, key: str) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that a factory's kernel is overridden
            self._library.m.impl(self._name, key, route, True)

    @functools.cached_property
    def _is_composite(self) -> bool:
        """Autograd would take it apart, were there no kernel for the device."""
        name = self._name
        return has_kernel(name, "CompositeImplicitAutograd") and not has_kernel(name, "Autograd")

    def add(self, kernel: _Kernel) -> RegistrationHandle:
        self._kernels.insert(0, kernel)
        needs_autograd = kernel.key == DispatchKey.AutogradCPU or self._is_composite
        if needs_autograd and not self._is_above_autograd:
            self._is_above_autograd = True
            self._register(self._for_autograd, "AutogradCPU")
        return RegistrationHandle(functools.partial(self._remove, kernel))

    def _remove(self, kernel: _Kernel) -> None:
        self._kernels.remove(kernel)
        if not self._kernels:
            self._library._destroy()
            del self._table[self._name]

    def _kernel_for(self, key: DispatchKey) -> _Kernel | None:
        return next((kernel for kernel in self._kernels if kernel.key == key), None)

    def _place(self, args: Args, kwargs: Keywords) -> torch.device:
        # PyTorch also calls its own operators to move tensors, and from its worker threads.
        if self._table is overridden and places.default.place is HOST:
            return HOST
        operands = (*args, *kwargs.values())
        devices = [x for x in operands if isinstance(x, torch.device)]
        if gpu := next(filter(places.is_gpu, devices), None):
            return places.named(gpu)
        if any(device.type != "cpu" for device in devices):
            return HOST
        has_tensor = any(isinstance(x, Tensor) for x in tree_leaves(operands))
        return places.common(operands) if has_tensor else places.default.place

    def _for_backend(self, keys: DispatchKeySet, /, *args: object, **kwargs: object) -> object:
        rest = keys & _BELOW_ROUTERS
        key = rest.highestPriorityTypeId()
        kernel = self._kernel_for(DispatchKey.CPU if key == DispatchKey.Undefined else key)
        if kernel and (place := self._place(args, kwargs)) is not HOST:
            return _run(kernel, place, keys, args, kwargs)
        if self._select:
            return self._select.call_boxed(keys, *args, **kwargs)
        return _pass_on(self._op, rest, args, kwargs)

    def _for_autograd(self, keys: DispatchKeySet, /, *args: object, **kwargs: object) -> object:
        kernel = self._kernel_for(DispatchKey.AutogradCPU)
        if not kernel and self._is_composite and not keys.has(DispatchKey.Python):
            kernel = self._kernel_for((keys & _BELOW_ROUTERS).highestPriorityTypeId())
        if kernel and (place := self._place(args, kwargs)) is not HOST:
            return _run(kernel, place, keys, args, kwargs)
        for alias in (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd):
            if self._op.has_kernel_for_dispatch_key(alias):
                return self._op._op_dk(alias, *args, **kwargs)
        return _pass_on(self._op, keys & _BELOW_AUTOGRAD, args, kwargs)


# By name: PyTorch's own operators, such as "aten::mm", and all others.
overridden: dict[str, _Router] = {}
_routed: dict[str, _Router] = {}


def is_routed(name: str) -> bool:
    """Whether an operator that is not PyTorch's own has a kernel for the GPU."""
    return name in _routed


def _run(
    kernel: _Kernel, place: torch.device, keys: DispatchKeySet, args: Args, kwargs: Keywords
) -> object:
    if "device" in kwargs:
        kwargs = {**kwargs, "device": place}
    args = tuple(place if isinstance(x, torch.device) else x for x in args)
    # The kernel makes its tensors in sight.
    with places.defaulting_to(HOST), torch._C._EnableTorchFunction():
        return kernel.call(*((keys, *args) if kernel.takes_keys else args), **kwargs)


def _pass_on(op: OpOverload, keys: DispatchKeySet, args: Args, kwargs: Keywords) -> object:
    """A number that PyTorch had wrapped in a tensor reaches Python as a number again."""
    formals = op._schema.arguments
    numbers = [
        i
        for i, x in enumerate(args)
        if isinstance(x, int | float | complex) and formals[i].type == torch._C.TensorType.get()
    ]
    if not numbers:
        return op.redispatch(keys, *args, **kwargs)
    with torch._C.DisableTorchFunction():
        if not torch._C._should_allow_numbers_as_tensors(op.overloadpacket.__name__):
            other = next(x for x in reversed(args) if isinstance(x, Tensor))
            args = tuple(
                torch.scalar_tensor(x, dtype=torch.result_type(other, x)) if i in numbers else x
                for i, x in enumerate(args)
            )
        key = keys.highestPriorityTypeId()
        keys_to_try = key, *_COMPOSITES
        return op._op_dk(next(filter(op.has_kernel_for_dispatch_key, keys_to_try)), *args, **kwargs)


def _is_users(kernel: Function) -> bool:
    function = kernel.func if isinstance(kernel, functools.partial) else kernel
    return is_user(getattr(function, "__module__", None) or "")


def install(mode: Mapping) -> None:
    @replaces(Library, "impl")
    def register(
        original: Function,
        library: Library,
        op_name: str | OpOverload,
        fn: Function,
        dispatch_key: str = "",
        **options: bool,
    ) -> None:
        # A mode is off during the calls that it handles.
        mapped = functools.partial(mode.call, fn)
        kernel = mapped if callable(fn) and _is_users(fn) else fn
        original(library, op_name, kernel, dispatch_key, **options)
        key = dispatch_key or library.dispatch_key
        if key in _HOST_KEYS and fn is not torch.library.fallthrough_kernel:
            short = (op_name if isinstance(op_name, str) else op_name.name()).rpartition("::")[2]
            name = f"{library.ns}::{short}"
            router = overridden.get(name) or _routed.get(name) or _Router(name)
            routed = _Kernel(_HOST_KEYS[key], mapped, options.get("with_keyset", False))
            library._registration_handles.append(router.add(routed))

    @replaces(OpOverload, "redispatch")
    def redispatch(
        original: Function, op: OpOverload, keys: DispatchKeySet, /, *args: object, **kwargs: object
    ) -> object:
        """A kernel falls back on PyTorch's own by this, which no mode sees."""
        if not (overridden and is_user(sys._getframe(2).f_globals.get("__name__") or "")):
            return original(op, keys, *args, **kwargs)
        place = places.named(kwargs.get("device")) or places.common((*args, *kwargs.values()))
        if "device" in kwargs:
            kwargs["device"] = places.real_device(kwargs["device"])
        with torch._C.DisableTorchFunction():
            result = original(op, keys, *args, **kwargs)
        places.settle(result, place)
        return result
