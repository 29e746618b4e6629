"""What Gluon shares with Triton is Triton's. Its layouts and instructions are only names."""

from anytile import lacking as _lacking
from anytile.triton.language import *

__getattr__ = _lacking.Names(__name__, is_inert=True)
