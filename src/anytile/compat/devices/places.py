"""Remembers which device each CPU tensor would be on, if the machine had a GPU.

This is the tensor's place. It is a mark on the storage, so views share it and it dies with the
memory. Nothing is marked until the program names a GPU. From then on, a storage that has no mark
gets `default.place` when it is first seen.
"""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NoReturn

import torch
from torch import Tensor, UntypedStorage
from torch._C import DisableTorchFunction
from torch._C._functorch import is_functionaltensor, is_functorch_wrapped_tensor

from anytile import cards
from anytile.compat.devices.npu import respell
from anytile.errors import DeviceError, LaunchError

HOST = torch.device("cpu")
MARK = cards.PLACE
PINNED = "_anytile_pinned"  # a mark on host memory that a GPU's kernel may use
PLAIN = {Tensor, torch.nn.Parameter}
NOT_ARRAYS = {
    *(int, float, bool, str, slice, type(None), type(...)),
    *(torch.dtype, torch.Size, torch.memory_format),
}
_SEQUENCES = {list, tuple}
_NAMES = (str, torch.device)


class _Default(threading.local):
    """Autograd and compiled graphs make tensors out of our sight, so they set this as they run."""

    place = HOST


@dataclass
class _Gpu:
    used: bool = False
    index: int = 0
    is_capturing: bool = False  # a CUDA graph


gpu = _Gpu()
default = _Default()
_disguises: dict[torch.device, torch.device] = {}
_disguised_places: dict[int, torch.device] = {}  # by the identity of their disguises


def announce() -> None:
    if not gpu.used:
        gpu.used = True
        print('anytile: there is no GPU, so "cuda" and "npu" mean the CPU', file=sys.stderr)


@contextlib.contextmanager
def defaulting_to(place: torch.device) -> Iterator[None]:
    outer, default.place = default.place, place
    try:
        yield
    finally:
        default.place = outer


def disguised(place: torch.device) -> torch.device:
    """What PyTorch's own code reads as a GPU tensor's device. It equals the CPU's.

    When this very object comes back, as in `x.to(y.device)`, it names `place` again.
    """
    disguise = _disguises.get(place) or _disguises.setdefault(place, torch.device("cpu"))
    _disguised_places[id(disguise)] = place
    return disguise


def undisguised(device: object) -> object:
    return _disguised_places.get(id(device), device)


def is_gpu(device: object) -> bool:
    """Whether an argument names a GPU. It may be anything: `to` also takes dtypes and tensors."""
    if isinstance(device, str):
        kind = device.partition(":")[0]
        return kind == "cuda" or (kind == "npu" and cards.allows_npu())
    return device.type == "cuda" if isinstance(device, torch.device) else type(device) is int


def real_device(device: object) -> object:
    return "cpu" if is_gpu(device) else device


def named(device: object) -> torch.device | None:
    """The place that an argument names, if it is the host or a GPU."""
    device = _disguised_places.get(id(device), device)
    if not isinstance(device, _NAMES) and type(device) is not int:
        return None
    place = _parsed(device, gpu.index)
    if not gpu.used and place is not None and place is not HOST:
        announce()
    return place


@functools.cache
def _parsed(device: str | torch.device | int, current: int) -> torch.device | None:
    with DisableTorchFunction():
        parsed = (
            torch.device("cuda", device) if type(device) is int else torch.device(respell(device))
        )
        if parsed.type == "cuda":
            return torch.device("cuda", current if parsed.index is None else parsed.index)
    return HOST if parsed.type == "cpu" else None


def storage_of(tensor: Tensor) -> UntypedStorage | None:
    """The storage that has a tensor's mark, if it may have one."""
    with DisableTorchFunction():
        return _storage(tensor)


def _storage(tensor: Tensor) -> UntypedStorage | None:
    if is_functorch_wrapped_tensor(tensor):
        inner = _storage(torch.func.debug_unwrap(tensor))
        if not is_functionaltensor(tensor):
            return inner
        own = tensor.untyped_storage()  # Each write replaces the inner one.
        if place := marked(own) or marked(inner):
            mark(own, place)
        return own
    if type(tensor) is not Tensor and hasattr(tensor, "__tensor_flatten__"):
        parts = [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
        return next((_storage(part) for part in parts if isinstance(part, Tensor)), None)
    try:
        return tensor.untyped_storage() if tensor.is_cpu else None
    except RuntimeError:
        if tensor.is_mkldnn:
            return None
        with torch.no_grad():
            return _storage(tensor._values() if tensor.is_sparse else tensor.values())


def marked(storage: UntypedStorage | None) -> torch.device | None:
    return getattr(storage, MARK, None)


def mark(storage: UntypedStorage | None, place: torch.device) -> None:
    if storage is not None:
        setattr(storage, MARK, place)


def put(tensor: Tensor, place: torch.device) -> None:
    if gpu.used:
        mark(storage_of(tensor), place)


def of(tensor: Tensor) -> torch.device:
    return common([tensor])


def common(operands: Sequence[object]) -> torch.device:
    """Where an operation's result goes: to a GPU operand's place, or else to the host."""
    if not gpu.used:
        return HOST
    with DisableTorchFunction():
        return known(operands) or _common(operands)


def _common(operands: Iterable[object]) -> torch.device:
    """This marks every operand, so that a view of one is never taken for a new tensor."""
    found = HOST
    for operand in operands:
        if isinstance(operand, Tensor):
            storage = _storage(operand)
            place = getattr(storage, MARK, None)
            if place is None:
                # Memory that cannot be resized is borrowed from the host, as by `from_numpy`.
                place = default.place if storage is not None and storage.resizable() else HOST
                mark(storage, place)
        elif isinstance(operand, list | tuple) and operand and isinstance(operand[0], Tensor):
            place = _common(operand)
        else:
            continue
        if found is HOST:
            found = place
    return found


def settle(result: object, place: torch.device) -> None:
    """Puts the new tensors in an operation's result at `place`."""
    if gpu.used:
        with DisableTorchFunction():
            _settle(result, place)


def _settle(result: object, place: torch.device) -> None:
    if isinstance(result, Tensor):
        storage = _storage(result)
        if not hasattr(storage, MARK):
            mark(storage, place)
    elif isinstance(result, (list, tuple)) and result and not isinstance(result[0], (int, float)):
        for item in result:
            _settle(item, place)
    elif isinstance(result, dict):
        _settle([*result.values()], place)


def check_launch(arguments: Sequence[tuple[str, Tensor]]) -> None:
    """A card refuses a mixture. One kernel of a compiled graph may serve both places here."""
    if not gpu.used or default.place is not HOST:
        return
    names: dict[torch.device, str] = {}
    with DisableTorchFunction():
        for name, tensor in arguments:
            place, storage = _common([tensor]), tensor.untyped_storage()
            if place is not HOST or (len(storage) and not hasattr(storage, PINNED)):
                names.setdefault(place, name)
    if HOST in names and len(names) > 1:
        found = " and ".join(f"`{name}` on {place}" for place, name in names.items())
        raise LaunchError(
            f"its arrays must be on one device, but it has {found}",
            hint=f"a GPU would refuse this too; move `{names[HOST]}` with `.cuda()`",
        )


def refuse_read(call: str) -> NoReturn:
    raise DeviceError(
        f"`{call}` reads the GPU's memory while a CUDA graph is captured, before it is written",
        hint="a GPU would refuse this too; read the values after a replay",
    )


def inherit(result: object, operands: Sequence[object]) -> None:
    """Puts the new tensors in an operation's result where its operands are."""
    if gpu.used:
        with DisableTorchFunction():
            _settle(result, known(operands) or _common(operands))


def known(operands: Iterable[Tensor]) -> torch.device | None:
    """A quick `common` of numbers and marked tensors, for when no mode would see its calls."""
    place = HOST
    for operand in operands:
        kind = type(operand)
        if kind in PLAIN and operand.is_cpu:  # A meta tensor may have a fake one's storage.
            try:
                found = operand.untyped_storage()._anytile_place
            except (AttributeError, RuntimeError):
                return None
        elif kind in NOT_ARRAYS:
            continue
        elif kind not in _SEQUENCES or (found := known(operand)) is None:
            return None
        if place is HOST:
            place = found
    return place
