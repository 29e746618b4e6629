"""The older home of `determine_target`."""

from anytile.tilelang.backend.target import determine_target

__all__ = ["determine_target"]
