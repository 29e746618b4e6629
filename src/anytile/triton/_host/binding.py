"""The steps from a launch's arguments to an `ASTSource`, under the names that Triton gives them.

No launch of ours takes them. Helion's tuner does, to compile each configuration in a child process.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, cast

from anytile import runtime
from anytile.runtime.arguments import ALIGNMENT, integer_facts
from anytile.triton._host import driver
from anytile.triton._host.ahead_of_time import compile
from anytile.triton._host.backends import BackendOptions, BaseBackend, make_backend
from anytile.triton._host.parameters import KernelParam, parse_type, type_canonicalisation_dict
from anytile.triton._host.signatures import ASTSource, Attributes, Jitted, Key, Type
from anytile.triton._host.wrappers import TensorDescriptor, as_tl_dtype

Path = tuple[int, ...]
Named = dict[str, object]
# An argument's type, with "D" if it is aligned; or "constexpr", with its value.
Specialization = list[tuple[Type, object]]


class DeviceCache(NamedTuple):
    kernels: dict[str, object]  # for the caller to fill
    keys: dict[object, str]
    target: driver.GPUTarget
    backend: BaseBackend
    binder: Callable[..., tuple[Named, Specialization, Named]]


def find_paths_if(items: object, test: Callable[[Path, object], bool]) -> list[Path]:
    def paths(item: object, path: Path) -> Iterator[Path]:
        if isinstance(item, list | tuple):
            for i, inner in enumerate(item):
                yield from paths(inner, (*path, i))
        elif test(path, item):
            yield path

    return [*paths(items, ())]


def get_iterable_path(items: Sequence[object], path: Path) -> object:
    return get_iterable_path(cast(Sequence[object], items[path[0]]), path[1:]) if path else items


def compute_cache_key(keys: object, specialization: Specialization, options: object) -> str:
    return f"{specialization}{options}"


def _element_type(array: object) -> str:
    return type_canonicalisation_dict[as_tl_dtype(getattr(array, "dtype", None)).name]


def _specialized(param: KernelParam, value: object) -> tuple[Type, object]:
    def aligned(number: int) -> str:
        return "D" if param._slot().specialize and not number % ALIGNMENT else ""

    if param.is_constexpr:
        return "constexpr", value
    if isinstance(value, TensorDescriptor):
        return f"tensordesc<{_element_type(value.base)}{[*value.block_shape]}>", None
    if runtime.is_array(value):
        return f"*{_element_type(value)}", aligned(runtime.as_array(value).address)
    if isinstance(value, tuple):
        items = [_specialized(param, x) for x in value]
        return tuple(x for x, _ in items), tuple(x for _, x in items)
    declared = param.annotation if parse_type(param.annotation) else None
    if isinstance(value, bool | float):
        return declared or ("i1" if isinstance(value, bool) else "fp32"), None
    if isinstance(value, int):
        return declared or integer_facts(value).dtype.name, aligned(value)
    return "constexpr", value


def _bind(fn: Jitted, /, *args: object, **kwargs: object) -> tuple[Named, Specialization, Named]:
    """The arguments by name, what the kernel would be compiled for, and the options."""
    options = {name: kwargs.pop(name) for name in kwargs.keys() - fn.signature.parameters.keys()}
    bound = fn.signature.bind(*args, **kwargs)
    bound.apply_defaults()
    specialization = [_specialized(x, bound.arguments[x.name]) for x in fn.params]
    return bound.arguments, specialization, dict(sorted(options.items()))


class DeviceCaches(dict[object, DeviceCache]):
    def __init__(self, fn: Jitted) -> None:
        self._fn = fn

    def __missing__(self, device: object) -> DeviceCache:
        target = driver.machine_target()
        cache = DeviceCache({}, {}, target, make_backend(target), partial(_bind, self._fn))
        return self.setdefault(device, cache)


class CompilesInSteps:
    """The part of `JITFunction` that such a caller uses."""

    ASTSource, compile = ASTSource, staticmethod(compile)

    @property
    def device_caches(self) -> DeviceCaches:
        return vars(self).setdefault("_device_caches", DeviceCaches(cast(Jitted, self)))

    def _pack_args(
        self,
        backend: BaseBackend,
        kwargs: Mapping[str, object],
        arguments: Named,
        specialization: Specialization,
        options: object,
    ) -> tuple[BackendOptions, dict[str, Type], Named, dict[Key, Attributes]]:
        given = dict(zip(arguments, specialization, strict=True))
        types = {name: kind for name, (kind, _) in given.items()}
        constants = {name: arguments[name] for name, kind in types.items() if kind == "constexpr"}
        facts = {name: x for name, (_, x) in given.items() if name not in constants}
        attrs: dict[Key, Attributes] = {k: backend.parse_attr(str(x)) for k, x in facts.items()}
        return backend.parse_options(kwargs), types, constants, attrs
