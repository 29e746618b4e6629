"""Tile operations. Only the names that kernels use are here."""
