"""The original's compiler, which anytile replaces. Its names can be imported, and not used."""

from anytile import lacking as _lacking

__getattr__ = _lacking.Names(__name__)
