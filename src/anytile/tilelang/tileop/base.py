"""What the tile operations share."""

from anytile.tilelang._language.reductions import GemmWarpPolicy

__all__ = ["GemmWarpPolicy"]
