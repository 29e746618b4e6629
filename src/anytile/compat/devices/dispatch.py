"""Runs the kernels that Python registers under PyTorch's `CUDA` key, for tensors on the stand-in.

The dispatcher takes such a tensor for a CPU's, and never looks under that key. So each of these
operators gets a *router* under `BackendSelect`, the last key before a device's own. It calls the
GPU's kernel, or passes the call on. Autograd, autocast and tracers are above it, as on a card.
"""

import functools
import sys
import warnings
from collections import Counter
from collections.abc import Iterable

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch._library.utils import RegistrationHandle, lookup_op
from torch._ops import OpOverload
from torch.library import Library

from anytile.compat.devices import places
from anytile.compat.devices.callers import Function, is_user, replaces
from anytile.compat.devices.modes import Args, Keywords, Mapping
from anytile.compat.devices.places import HOST

__tracebackhide__ = True

_ROUTERS = "_anytile_routers"
_BELOW_AUTOGRAD = torch._C._after_autograd_keyset
_BELOW_ROUTERS = torch._C._dispatch_keyset_full_after(DispatchKey.BackendSelect)

# The names of PyTorch's own operators that have a router, such as "mm".
overridden: Counter[str] = Counter()


def _has_kernel(name: str, key: str) -> bool:
    """A library may register a kernel before it defines the operator."""
    is_defined = torch._C._dispatch_has_kernel(name)
    return is_defined and torch._C._dispatch_has_kernel_for_dispatch_key(name, key)


class _Route:
    """One kernel for the GPU."""

    def __init__(self, mode: Mapping, name: str, kernel: Function, takes_keys: bool) -> None:
        self._mode, self._name, self._kernel, self._takes_keys = mode, name, kernel, takes_keys
        # A factory has a kernel under the router's key, which the router replaces.
        is_factory = _has_kernel(name, "BackendSelect")
        self._select = torch.library.get_kernel(name, "BackendSelect") if is_factory else None

    @functools.cached_property
    def _op(self) -> OpOverload:
        return lookup_op(self._name)

    def _place(self, keys: DispatchKeySet, args: Args, kwargs: Keywords) -> torch.device:
        # PyTorch also calls its own operators to move tensors, and from its worker threads.
        if self._name.startswith("aten::") and places.default.place is HOST:
            return HOST
        operands = (*args, *kwargs.values())
        devices = [x for x in operands if isinstance(x, torch.device)]
        if gpu := next(filter(places.is_gpu, devices), None):
            return places.named(gpu)
        backend = (keys & _BELOW_ROUTERS).highestPriorityTypeId()
        if keys.has(DispatchKey.Python) or any(x.type != "cpu" for x in devices):
            return HOST
        if backend == DispatchKey.Undefined:  # It has no tensor.
            return places.default.place
        return places.common(operands) if backend == DispatchKey.CPU else HOST

    def _run(
        self, place: torch.device, keys: DispatchKeySet, args: Args, kwargs: Keywords
    ) -> object:
        if "device" in kwargs:
            kwargs = {**kwargs, "device": place}
        args = tuple(place if isinstance(x, torch.device) else x for x in args)
        # The kernel makes its tensors in sight.
        with places.defaulting_to(HOST), torch._C._EnableTorchFunction():
            given = (keys, *args) if self._takes_keys else args
            return self._mode.call(self._kernel, *given, **kwargs)

    def for_backend(self, keys: DispatchKeySet, /, *args: object, **kwargs: object) -> object:
        if (place := self._place(keys, args, kwargs)) is not HOST:
            return self._run(place, keys, args, kwargs)
        if self._select:
            return self._select.call_boxed(keys, *args, **kwargs)
        return _pass_on(self._op, keys & _BELOW_ROUTERS, args, kwargs)

    def for_autograd(self, keys: DispatchKeySet, /, *args: object, **kwargs: object) -> object:
        if (place := self._place(keys, args, kwargs)) is not HOST:
            return self._run(place, keys, args, kwargs)
        for alias in (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd):
            if self._op.has_kernel_for_dispatch_key(alias):
                return self._op._op_dk(alias, *args, **kwargs)
        return _pass_on(self._op, keys & _BELOW_AUTOGRAD, args, kwargs)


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


_COMPOSITES = (
    DispatchKey.CompositeExplicitAutogradNonFunctional,
    DispatchKey.CompositeExplicitAutograd,
    DispatchKey.CompositeImplicitAutograd,
)


def _routers_of(library: Library) -> Library:
    """They last as long as the library's own kernels."""
    if _ROUTERS not in vars(library):
        routers = vars(library)[_ROUTERS] = Library(library.ns, "IMPL")
        library._registration_handles.append(RegistrationHandle(routers._destroy))
    return vars(library)[_ROUTERS]


def _forget(name: str) -> None:
    overridden[name] -= 1
    if not overridden[name]:
        del overridden[name]


def _router_keys(name: str, key: str) -> Iterable[str]:
    if key == "AutogradCUDA":
        return ["AutogradCPU"]
    # Autograd would take a composite operator apart, were there no kernel for the device.
    if _has_kernel(name, "CompositeImplicitAutograd") and not _has_kernel(name, "Autograd"):
        return ["AutogradCPU", "BackendSelect"]
    return ["BackendSelect"]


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
        is_mapped = callable(fn) and _is_users(fn)
        kernel = functools.partial(mode.call, fn) if is_mapped else fn
        original(library, op_name, kernel, dispatch_key, **options)
        key = dispatch_key or library.dispatch_key
        if key not in ("CUDA", "AutogradCUDA") or fn is torch.library.fallthrough_kernel:
            return
        short = (op_name if isinstance(op_name, str) else op_name.name()).rpartition("::")[2]
        name = f"{library.ns}::{short}"
        route = _Route(mode, name, fn, options.get("with_keyset", False))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that a factory's kernel is overridden
            for router_key in _router_keys(name, key):
                router = route.for_backend if router_key == "BackendSelect" else route.for_autograd
                _routers_of(library).m.impl(short, router_key, router, True)
        if library.ns == "aten":
            packet = short.partition(".")[0]
            overridden[packet] += 1
            forget = functools.partial(_forget, packet)
            library._registration_handles.append(RegistrationHandle(forget))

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
