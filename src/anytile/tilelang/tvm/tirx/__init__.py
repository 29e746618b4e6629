"""TVM's spellings of the language's scalar functions. Its statements are only names."""

from anytile import lacking as _lacking
from anytile.tilelang._language.expr import Expr as PrimExpr
from anytile.tilelang._language.expr import Symbol as Var
from anytile.tilelang._language.expr import ceildiv
from anytile.tilelang._language.maths import (
    FUNCTIONS,
    Cast,
    IntImm,
    const,
    if_then_else,
    reinterpret,
)

FloatImm, Select = IntImm, if_then_else
globals().update(FUNCTIONS)

__all__ = ["Cast", "FloatImm", "IntImm", "PrimExpr", "Select", "Var", "ceildiv", "const"]
__all__ += ["if_then_else", "reinterpret", *FUNCTIONS]
__getattr__ = _lacking.Names(__name__)
