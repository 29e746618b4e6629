"""Turns a launch's imperative tree into tile IR.

`races` finds iterations that collide, `schedule` decides which loops become tile axes and which are
unrolled, `placement` which buffers become SSA tiles, and `vectorizer` builds the IR. A kernel
whose warps wait for each other is first split by `roles`, and is built by `signals`.
"""

from anytile.tilelang._lower.branches import merge_loads
from anytile.tilelang._lower.races import resolve_races
from anytile.tilelang._lower.roles import split_into_roles, synchronous
from anytile.tilelang._lower.schedule import privatize_temporaries, schedule
from anytile.tilelang._lower.signals import vectorize_roles
from anytile.tilelang._lower.vectorizer import ScratchBytes, Spills, vectorize
