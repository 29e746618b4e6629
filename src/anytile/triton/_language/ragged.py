"""Ragged descriptors: each access names a run of rows, and is clipped to that run."""

from dataclasses import replace

from anytile.triton._language.blocks import tensor_descriptor
from anytile.triton._language.operators import add, mul
from anytile.triton._language.tensors import Operand, Operands, as_axis, builtin, tensor, to_tensor


def _run_of(
    whole: tensor_descriptor, first: Operand, count: Operand, axis: int
) -> tensor_descriptor:
    axis = as_axis(axis, len(whole.shape))
    shape = (*whole.shape[:axis], to_tensor(count), *whole.shape[axis + 1 :])
    return replace(whole, base=add(whole.base, mul(whole.strides[axis], first)), shape=shape)


@builtin
def load_ragged(
    TMA: tensor_descriptor,
    batch_offset: Operand,
    batch_size: Operand,
    coords: Operands,
    ragged_dim: int = 0,
) -> tensor:
    return _run_of(TMA, batch_offset, batch_size, ragged_dim).load(coords)


@builtin
def store_ragged(
    TMA: tensor_descriptor,
    batch_offset: Operand,
    batch_size: Operand,
    coords: Operands,
    data: Operand,
    ragged_dim: int = 0,
) -> None:
    _run_of(TMA, batch_offset, batch_size, ragged_dim).store(coords, data)


@builtin
def atomic_add_ragged(
    TMA: tensor_descriptor,
    batch_offset: Operand,
    batch_size: Operand,
    coords: Operands,
    data: Operand,
    ragged_dim: int = 0,
) -> None:
    _run_of(TMA, batch_offset, batch_size, ragged_dim)._update("add", coords, data)
