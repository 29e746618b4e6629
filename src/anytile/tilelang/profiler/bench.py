"""Timing."""

from anytile.tilelang._profiler import do_bench

__all__ = ["do_bench"]
