"""Gluon's names, for libraries that define some of their kernels in it. None can be launched."""

from anytile import lacking as _lacking
from anytile.triton._host.jit import constexpr_function
from anytile.triton._language.aggregates import aggregate, must_use_result
from anytile.triton.experimental.gluon import _runtime, language
from anytile.triton.experimental.gluon._runtime import GluonJITFunction, jit

__getattr__ = _lacking.Names(__name__, is_inert=True)
