"""Kept for libraries that import it. `anytile explain --asm` shows a kernel's code."""

from anytile import lacking as _lacking

__getattr__ = _lacking.Names(__name__)
