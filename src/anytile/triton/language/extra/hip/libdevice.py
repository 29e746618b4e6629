"""The same functions as `extra.libdevice`."""

from anytile.triton.language.extra.libdevice import *
