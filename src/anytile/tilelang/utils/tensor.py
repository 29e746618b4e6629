"""Making up tensors, and comparing them."""

from anytile.tilelang._host.profiler import TensorSupplyType, get_tensor_supply, torch_assert_close

__all__ = ["TensorSupplyType", "get_tensor_supply", "torch_assert_close"]
