"""Matches a call's arrays to the tensors that a function declares, and allocates its outputs."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from anytile import forks, runtime
from anytile.errors import LaunchError
from anytile.runtime.arrays import device_of, is_tensor, refuse
from anytile.tilelang._host.devices import program_uses_gpu
from anytile.tilelang._language.buffers import Buffer
from anytile.tilelang._language.builder import Pointer
from anytile.tilelang._language.dtypes import BOOL, dtype
from anytile.tilelang._language.evaluation import computed, rounded
from anytile.tilelang._language.expr import Expr, Size, Symbol, expr

if TYPE_CHECKING:
    import torch
    from torch import Tensor

# One-byte types of PyTorch that the IR lacks.
BIT_TYPES = ("float4_e2m1fn_x2", "float8_e8m0fnu")
_BYTES = ("int8", "uint8")

Known = dict[Symbol, float]


def host_value(x: Size, known: Mapping[Symbol, float]) -> int:
    """The value of a size or a condition whose symbols are in `known`."""

    def value(x: Expr) -> float:
        if isinstance(x, Symbol):
            return known[x]
        return rounded(x) if x.is_constant else computed(x, [*map(value, x.args)]).item()

    return int(value(x)) if isinstance(x, Expr) else x


class Geometry(NamedTuple):
    """What decides whether an array fits a parameter, and how the call runs."""

    shape: Sequence[int]
    strides: Sequence[int]
    dtype: object
    device: object  # its index, or for a tensor its `torch.device`


def geometries(arguments: Sequence[object], names: Iterable[str]) -> tuple[object, ...]:
    """For each array a tuple in the order of `Geometry`; for anything else, its type."""
    found: list[object] = []
    torch = sys.modules.get("torch")
    tensor = torch.Tensor if torch else ()
    try:
        with torch._C.DisableTorchFunction() if torch else nullcontext():
            for x in arguments:
                if isinstance(x, tensor):
                    found.append((x.shape, x.stride(), x.dtype, x.device))
                else:
                    found.append(_geometry(x))
    except (LaunchError, RuntimeError) as error:
        refuse(dict(enumerate(names)).get(len(found), str(len(found))), x, error)
    return tuple(found)


def _geometry(x: object) -> object:
    if x is None or type(x) is int or not runtime.is_array(x):
        return type(x)
    array = runtime.as_array(x)
    return array.shape, array.strides, array.dtype.numpy.name, array.device


class Equation(NamedTuple):
    declared: Expr | int
    actual: int
    complain: Callable[[Mapping[Symbol, float]], LaunchError]


def _packing(kind: dtype) -> int:
    return max(8 // kind.bits, 1)


def _shown(sizes: Sequence[Expr | int], known: Mapping[Symbol, float]) -> str:
    def shown(size: Expr | int) -> str:
        is_known = isinstance(size, Expr) and size.leaves <= known.keys()
        return f"{size} = {host_value(size, known)}" if is_known else str(size)

    return f"({', '.join(map(shown, sizes))})"


def equations(buffer: Buffer, given: Geometry) -> Iterator[Equation]:
    """Checks the type and the rank. A four-bit tensor is passed with two elements to a byte."""
    name, kind = f"argument `{buffer.name}`", str(given.dtype).removeprefix("torch.")
    is_raw = buffer.dtype.bits < 8 or buffer.dtype._is_coded or buffer.dtype is BOOL
    if kind != buffer.dtype._stored_as and not (is_raw and kind in _BYTES):
        raise LaunchError(f"{name} must have dtype {buffer.dtype}, but has {kind}")
    shape, strides = list(given.shape), list(given.strides)
    if shape and (packing := _packing(buffer.dtype)) > 1:
        shape[-1] *= packing
        strides[:-1] = [stride * packing for stride in strides[:-1]]

    def wrong(what: str, actual: Sequence[int], known: Mapping[Symbol, float]) -> LaunchError:
        message = f"{name} must have {what} {_shown(getattr(buffer, what), known)}, but has "
        is_gapped = what == "strides" and buffer._is_dense
        hint = "pass a contiguous array, or declare a T.StridedTensor" if is_gapped else None
        if min(actual, default=0) < 0:
            hint = "pass a copy with no negative stride"
        return LaunchError(message + _shown(actual, {}), hint=hint)

    if len(shape) != len(buffer.shape):
        raise wrong("shape", shape, {})
    for declared, actual in zip(buffer.shape, shape, strict=True):
        yield Equation(declared, actual, partial(wrong, "shape", shape))
    for declared, actual, size in zip(buffer.strides, strides, shape, strict=True):
        if size > 1 and 0 not in shape:
            yield Equation(declared, actual, partial(wrong, "strides", strides))


def solve(pending: Sequence[Equation], known: Known) -> None:
    """Adds to `known` each symbol that some equation is linear in."""
    # A bare symbol is exact, whereas a size such as `T.ceildiv(n, 4)` only looks linear.
    pending = sorted(pending, key=lambda equation: not isinstance(equation.declared, Symbol))
    count = -1
    while count < len(known):
        count = len(known)
        for declared, actual, _ in pending:
            if len(unknown := expr(declared).symbols - known.keys()) == 1:
                (symbol,) = unknown
                at_zero, at_one = (host_value(declared, known | {symbol: x}) for x in (0, 1))
                if at_one != at_zero:
                    known[symbol] = (actual - at_zero) // (at_one - at_zero)


def check(pending: Sequence[Equation], known: Known) -> None:
    for declared, actual, complain in pending:
        symbols = expr(declared).symbols
        for symbol in symbols - known.keys():
            raise LaunchError(f"cannot work out `{symbol}` from the shapes of the arguments")
        fits = all(x.bounds[0] <= known[x] <= x.bounds[1] for x in symbols)
        if not fits or host_value(declared, known) != actual:
            raise complain(known if fits else {})


def stored_shape(buffer: Buffer, known: Mapping[Symbol, float]) -> list[int]:
    shape = [host_value(size, known) for size in buffer.shape]
    if any(size < 0 for size in shape) or (shape and shape[-1] % _packing(buffer.dtype)):
        raise LaunchError(f"cannot allocate `{buffer.name}` of {buffer.dtype} with shape {shape}")
    return shape[:-1] + [size // _packing(buffer.dtype) for size in shape[-1:]]


def default_device() -> torch.device | str:
    torch = forks.imported("torch")
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else "cpu"


def program_device() -> torch.device | str:
    """For a tensor that has no argument to lie beside."""
    return "cuda" if program_uses_gpu() else default_device()


def allocator(
    pointer: Pointer, known: Known, args: Sequence[object], is_zeroed: bool
) -> Callable[[Sequence[object]], object]:
    """What makes an array for `pointer`, of the library and on the device of a call's first."""
    first = next((i for i, x in enumerate(args) if runtime.is_array(x)), None)
    like = None if first is None else args[first]
    buffer = pointer.buffer
    assert buffer is not None
    shape = stored_shape(buffer, known)
    strides = [host_value(stride, known) for stride in buffer.strides]
    if not buffer._is_dense and tuple(strides) != Buffer(shape, "int8", buffer.data).strides:
        raise LaunchError(f"cannot allocate `{buffer.name}`, as it is not contiguous")
    device = None if like is None else device_of(like)
    if like is None:
        is_numpy = "torch" not in sys.modules
    else:
        is_numpy = device == runtime.HOST and not is_tensor(like)
    if is_numpy:
        make = np.zeros if is_zeroed else np.empty
        return lambda args: make(shape, buffer.dtype._carrier.numpy)
    torch = forks.imported("torch")
    factory = torch.zeros if is_zeroed else torch.empty
    make_tensor = partial(factory, shape, dtype=buffer.dtype.as_torch())
    if first is None:
        return lambda args: make_tensor(device=program_device())
    place = torch.device("cpu") if device == runtime.HOST else device

    def allocate(args: Sequence[Tensor]) -> object:
        with torch._C.DisableTorchFunction():
            made = make_tensor(device=place)
            if device == runtime.HOST:  # The device mapping keeps its mark on the storage.
                vars(made.untyped_storage()).update(vars(args[first].untyped_storage()))
            return made

    return allocate
