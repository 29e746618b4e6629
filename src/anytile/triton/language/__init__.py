"""The names that Triton kernels use."""

import typing as _typing

from anytile.triton._host.parameters import parse_type as _parse_type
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
from anytile.triton.language import core, extra, math, random, standard, target_info
from anytile.triton.language.core import *
from anytile.triton.language.random import *
from anytile.triton.language.standard import *


def str_to_ty(name: str, c: object = None) -> object:
    """The type that a signature's entry names, such as "*fp32"."""
    return _parse_type(name) or core.constexpr_type(c)


if _typing.TYPE_CHECKING:  # an editor cannot see the functions that are made from tables
    from anytile.triton.language._families import *
