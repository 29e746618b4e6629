"""The older name of `cann.libdevice`."""

from anytile.triton.language.extra.cann.libdevice import *
