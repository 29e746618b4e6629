"""Checking and timing kernels."""

from anytile.tilelang._host.profiler import Profiler, TensorSupplyType, do_bench

__all__ = ["Profiler", "TensorSupplyType", "do_bench"]
