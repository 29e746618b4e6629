"""The functions of `extra.libdevice`, as the Ascend dialect has them."""

from anytile.triton._language import ascend
from anytile.triton._language.shapes import flip
from anytile.triton.language.extra.libdevice import *

signbit = ascend.signbit
