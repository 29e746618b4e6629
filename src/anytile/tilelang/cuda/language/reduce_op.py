"""The reductions that can propagate NaN."""

from anytile.tilelang._language.reductions import reduce_absmax, reduce_max, reduce_min

__all__ = ["reduce_absmax", "reduce_max", "reduce_min"]
