"""`driver.active` answers questions about the current device."""

from anytile.triton._host import driver
