"""The same names as `tilelang.language`."""

from anytile.tilelang.cuda.language import reduce_op
from anytile.tilelang.language import *  # noqa: F403
from anytile.tilelang.language import __getattr__
