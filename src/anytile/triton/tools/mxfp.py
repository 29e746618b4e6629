"""Kept for libraries that import its host tensors of microscaled types."""

from anytile import lacking as _lacking

__getattr__ = _lacking.Names(__name__)
