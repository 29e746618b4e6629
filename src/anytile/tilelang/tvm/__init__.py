"""The little of TVM that kernels use: types, and functions of scalars.

Its other names can be imported, and not used.
"""

import sys as _sys

from anytile import lacking as _lacking
from anytile.tilelang import testing as testing
from anytile.tilelang._language.dtypes import dtype as DataType
from anytile.tilelang.tvm import ir, tirx

__all__ = ["DataType", "ir", "testing", "tir", "tirx"]

tir = tirx
_sys.modules.update({f"{__name__}.tir": tir, f"{__name__}.testing": testing})
__getattr__ = _lacking.Names(__name__)
