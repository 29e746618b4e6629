"""Helpers for host code."""

from anytile.tilelang.utils import device, tensor
from anytile.tilelang.utils.tensor import TensorSupplyType, torch_assert_close
