"""The base classes of drivers."""

from anytile.triton._host.driver import Driver as DriverBase

GPUDriver = DriverBase
