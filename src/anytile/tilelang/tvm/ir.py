"""The base of expressions. The other names of TVM's IR can be imported, and not used."""

from anytile import lacking as _lacking
from anytile.tilelang._language.expr import Expr as PrimExpr

__all__ = ["PrimExpr"]
__getattr__ = _lacking.Names(__name__)
