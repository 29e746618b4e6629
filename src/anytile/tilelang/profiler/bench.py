"""Timing."""

from anytile.tilelang._host.profiler import do_bench

__all__ = ["do_bench"]
