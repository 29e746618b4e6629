"""Mathematical functions. As in older versions, those of libdevice are here too."""

import typing as _typing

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

if _typing.TYPE_CHECKING:  # an editor cannot see the functions that are made from tables
    from anytile.triton.language.extra.libdevice import *  # type: ignore[assignment]
