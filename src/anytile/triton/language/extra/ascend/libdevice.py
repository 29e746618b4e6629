"""The same functions as `extra.libdevice`."""

from anytile.triton._language.shapes import flip
from anytile.triton.language.extra.libdevice import *
