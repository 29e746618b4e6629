"""Names that Gluon kernels import."""

from anytile import lacking as _lacking

__getattr__ = _lacking.Names(__name__, is_inert=True)
