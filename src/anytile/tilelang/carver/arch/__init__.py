"""Facts about the device."""

from anytile.tilelang.carver.arch import driver
