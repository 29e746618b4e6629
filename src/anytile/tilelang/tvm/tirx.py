"""TVM's spellings of the language's scalar functions."""

from anytile.tilelang._builder import ceildiv
from anytile.tilelang._expr import Expr as PrimExpr
from anytile.tilelang._expr import Symbol as Var
from anytile.tilelang._maths import FUNCTIONS as _FUNCTIONS
from anytile.tilelang._maths import Cast, IntImm, const, if_then_else, reinterpret

FloatImm, Select = IntImm, if_then_else
globals().update(_FUNCTIONS)

__all__ = ["Cast", "FloatImm", "IntImm", "PrimExpr", "Select", "Var", "ceildiv", "const"]
__all__ += ["if_then_else", "reinterpret", *_FUNCTIONS]
