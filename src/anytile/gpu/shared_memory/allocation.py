"""Gives each buffer its place in shared memory. Buffers that are never in use together share."""

from dataclasses import dataclass

from anytile import ir
from anytile.gpu.thread_ir import VECTOR_BYTES
from anytile.gpu.thread_mapping import ThreadMapping

# Reuse costs a barrier, so this much is handed out afresh first.
_UNSHARED_BYTES = 1 << 10
_SWIZZLE_BYTES = 1 << 10  # the period of the widest swizzle, which goes by the address


@dataclass
class _Life:
    op: ir.Op
    first: float
    last: float

    @property
    def end(self) -> int:
        return self.op.attrs["offset"] + self.op.attrs["bytes"]


def place_buffers(function: ir.Function, mapping: ThreadMapping) -> int:
    """Fills in each `shared_address`, and gives the bytes that one program needs."""
    lives: dict[ir.Value, _Life] = {}
    _find_lives(function.body, lives, 0)
    placed: list[_Life] = []
    top = 0
    for life in sorted(lives.values(), key=lambda life: life.first):
        size = life.op.attrs["bytes"]
        alignment = max(min(size & -size, _SWIZZLE_BYTES), VECTOR_BYTES)
        rivals = [other for other in placed if other.last >= life.first]
        offset = _round_up(top, alignment) if top + size <= _UNSHARED_BYTES else 0
        for other in sorted(rivals, key=lambda other: other.end):
            if other.op.attrs["offset"] < offset + size and offset < other.end:
                offset = _round_up(other.end, alignment)
        life.op.attrs["offset"] = offset
        placed, top = [*rivals, life], max(top, life.end)
    stride = _round_up(top, VECTOR_BYTES)
    if stride and mapping.shares_warp:
        stride |= VECTOR_BYTES  # the warp's programs start in different banks
    for life in lives.values():
        life.op.attrs["stride"] = stride
    return stride


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _find_lives(block: ir.Block, lives: dict[ir.Value, _Life], clock: int) -> int:
    for op in block.ops:
        start = clock = clock + 1
        for region in op.regions:
            clock = _find_lives(region, lives, clock)
        if op.name == "shared_address":
            lives[op.result] = _Life(op, clock, clock)
        elif op.name == "generic_address":
            lives[op.operands[0]].last = float("inf")
        elif op.name == "memory_effect" and op.operands:
            life = lives[op.operands[0]]
            if op.attrs["discards"] and life.last == life.first:
                life.first = clock
            life.last = max(life.last, clock)
        elif op.name in ("for", "while"):
            for life in lives.values():
                if life.first < start < life.last < clock:
                    life.last = clock  # the next iteration needs it again
    return clock
