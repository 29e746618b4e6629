"""Remembers which device each CPU tensor would be on, if the machine had a GPU.

The place is a mark on the storage, so views share it and it dies with the memory. A tensor made
out of our sight (by autograd or compiled code) has none.
"""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._C import DisableTorchFunction

from anytile.compat.devices.npu import respell

HOST = torch.device("cpu")
MARK = "_anytile_place"
_SEQUENCES = (list, tuple)


@dataclass
class _Gpu:
    used: bool = False
    index: int = 0


gpu = _Gpu()


def announce() -> None:
    if not gpu.used:
        gpu.used = True
        print('anytile: there is no GPU, so "cuda" and "npu" mean the CPU', file=sys.stderr)


def is_gpu(device: Any) -> bool:
    """Whether an argument names a GPU. It may be anything: `to` also takes dtypes and tensors."""
    if isinstance(device, str):
        return respell(device).partition(":")[0] == "cuda"
    return device.type == "cuda" if isinstance(device, torch.device) else type(device) is int


def named(device: Any) -> torch.device | None:
    """The place that an argument names, if it is the host or a GPU."""
    if is_gpu(device):
        announce()
        index = device if type(device) is int else torch.device(respell(device)).index
        return torch.device("cuda", gpu.index if index is None else index)
    if isinstance(device, str | torch.device) and torch.device(device).type == "cpu":
        return HOST
    return None


def _storage(tensor: Tensor) -> torch.UntypedStorage | None:
    with DisableTorchFunction():
        try:
            return tensor.untyped_storage() if tensor.is_cpu else None
        except RuntimeError:  # Sparse and batched tensors have none.
            return None


def known(tensor: Tensor) -> torch.device | None:
    storage = _storage(tensor)
    if storage is None:
        return None
    # Memory that cannot be resized is borrowed from the host, as by `from_numpy`.
    return getattr(storage, MARK, None) or (None if storage.resizable() else HOST)


def assumed(tensor: Tensor) -> torch.device:
    """The place of a CPU tensor. Gradients and the like are on the GPU, if that is in use."""
    return known(tensor) or (torch.device("cuda", gpu.index) if gpu.used else HOST)


def put(tensor: Tensor, place: torch.device) -> None:
    if (storage := _storage(tensor)) is not None:
        setattr(storage, MARK, place)


def _common(operands: Iterable[Any]) -> torch.device | None:
    """Where an operation's result goes: to a GPU operand's place, else to the host if all are."""
    common: torch.device | None = HOST
    for operand in operands:
        if isinstance(operand, Tensor):
            place = known(operand)
        elif isinstance(operand, _SEQUENCES) and operand and isinstance(operand[0], Tensor):
            place = _common(operand)
        else:
            continue
        if place is None:
            common = None
        elif place is not HOST:
            return place
    return common


def inherit(result: Any, operands: tuple[Any, ...]) -> None:
    """Places the new tensors in an operation's result."""
    if isinstance(result, Tensor):
        if operands and result is operands[0]:
            return
        storage = _storage(result)
        # A view of borrowed memory stays on the host, whatever it took its shape from.
        is_new = storage is not None and not hasattr(storage, MARK) and storage.resizable()
        if is_new and (place := _common(operands)):
            setattr(storage, MARK, place)
    elif isinstance(result, _SEQUENCES) and result and isinstance(result[0], Tensor):
        for item in result:
            inherit(item, operands)
