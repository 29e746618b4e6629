"""The original's wrappers of compiled kernels. Their names can be imported, and not used."""

from anytile import lacking as _lacking

__getattr__ = _lacking.Names(__name__)
