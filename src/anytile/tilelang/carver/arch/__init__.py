"""Facts about the device."""

from anytile import lacking as _lacking
from anytile.tilelang.carver.arch import driver as driver

__getattr__ = _lacking.Names(__name__)
