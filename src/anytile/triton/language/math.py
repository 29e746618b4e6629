"""Mathematical functions. As in older versions, those of libdevice are here too."""

from anytile.triton._language.functions import (
    abs,
    ceil,
    cos,
    div_rn,
    erf,
    exp,
    exp2,
    fdiv,
    floor,
    fma,
    log,
    log2,
    rsqrt,
    sin,
    sqrt,
    sqrt_rn,
    umulhi,
)
from anytile.triton._language.libdevice import FUNCTIONS

globals().update(FUNCTIONS | globals())
