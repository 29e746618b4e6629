"""Facts about the device. The templates that recommend tile sizes can be imported, and not used."""

from anytile import lacking as _lacking
from anytile.tilelang.carver import arch as arch

__getattr__ = _lacking.Names(__name__)
