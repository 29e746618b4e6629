"""Turns a launch's imperative tree into tile IR.

`races` finds iterations that collide, `schedule` decides which loops become tile axes and which are
unrolled, `placement` which buffers become SSA tiles, and `vectorizer` builds the IR.
"""

from anytile.tilelang._lower.branches import merge_loads
from anytile.tilelang._lower.races import resolve_races
from anytile.tilelang._lower.schedule import schedule
from anytile.tilelang._lower.vectorizer import vectorize
