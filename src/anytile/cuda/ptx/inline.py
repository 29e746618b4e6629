"""What a user's inline PTX can tell about the threads that run it."""

import re

from anytile import ir
from anytile.gpu.tiles.loops import deciding
from anytile.passes.analysis.flow import Flow

_DIFFERS_BY_THREAD = re.compile(r"%(tid|laneid|warpid|lanemask_\w+)\b|\belect\.")
_NAMES_THE_BLOCK = re.compile(r"%(ntid|n?ctaid|n?cluster\w*)\b|\.sync\b|\bactivemask\b")


def sees_threads(op: ir.Op) -> bool:
    """If so, a program must be one block of the threads that its launch asked for.

    Any side effect shows them, as it happens once in each thread.
    """
    if op.name != "asm":
        return False
    text = op.attrs["text"]
    return bool(
        op.attrs["volatile"] or _DIFFERS_BY_THREAD.search(text) or _NAMES_THE_BLOCK.search(text)
    )


def divergent_operations(function: ir.Function) -> set[ir.Op]:
    """The loops and branches of thread IR at which inline PTX may make threads part ways."""
    ops = list(function.body.walk())
    sources = {op for op in ops if op.name == "asm" and _DIFFERS_BY_THREAD.search(op.attrs["text"])}
    divergent: set[ir.Op] = set()
    while sources:
        varying = Flow(function).downstream((x for op in sources for x in op.results), _is_unshared)
        # Threads that have parted ways come out with different results.
        sources = {op for op in ops if not varying.isdisjoint(deciding(op))} - divergent
        divergent |= sources
    return divergent


def _is_unshared(x: ir.Value) -> bool:
    """Threads agree again on what they have exchanged, as in a reduction."""
    loads_shared = x.op is not None and x.op.name == "thread_load" and x.op.attrs["space"].is_shared
    return not (loads_shared or x.defined_by("shuffle_lanes"))
