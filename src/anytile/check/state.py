"""The block of memory that a checked launch shares with its routines. Every field is 8 bytes.

It holds a `Header`, an `ArrayRecord` for each array, a `SiteRecord` for each site, and then room
for the tiles of the access that is being checked. One program runs at a time.
"""

import ctypes
from enum import IntEnum, IntFlag

from anytile import ir
from anytile.ir.builder import MAX_RANK

# A stamp says who made an access: from its low bits up, the site, the segment and the thread. A
# segment is a stretch of one program between two points at which it synchronises.
SITE_BITS = 13
SEGMENT_BITS = 40
THREAD_SHIFT = SITE_BITS + SEGMENT_BITS
NARROW_PROGRAMS = 1 << 32 - SITE_BITS  # whose stamps fit in 32 bits, if each is one segment

MOST_GAPS = 8  # the axes of an array along which it may have gaps
CACHED_ANSWERS = 256

# Memory that no argument describes gets its cells a window of addresses at a time.
WINDOW_BITS = 24
CACHED_WINDOWS = 64


class Role(IntFlag):
    """What a site does to memory."""

    READS = 0
    WRITES = 1
    ATOMIC = 2
    ACQUIRES = 4
    RELEASES = 8
    POLLS = 16  # a volatile load in a `while` loop, which is there to see another's write


class Event(IntEnum):
    """Why the routines call back into Python."""

    FAULT = 0  # the first of its kind
    SYNCHRONISES = 1
    ASKS_ORDER = 2
    WAITS = 3
    NEEDS_WINDOW = 4
    IN_ROLE = 5  # `other` has the address of a record of `role_events`


class Order(IntEnum):
    """Where a segment stands to the current access."""

    NONE = 0
    BEFORE = 1
    SAME_ROLE = 2  # so its thread and the barriers since then decide


class Fault(IntEnum):
    """A site's counters. A race with site n has `RACE + n`; a `flag` has one for each origin."""

    OUTSIDE = 0
    RACE = 1  # with no site: two of its own lanes


def _words(names: str, **tables: int) -> list[tuple[str, type]]:
    fields: list[tuple[str, type]] = [(name, ctypes.c_int64) for name in names.split()]
    return fields + [(name, ctypes.c_int64 * count) for name, count in tables.items()]


class AxisRecord(ctypes.Structure):
    _fields_ = _words("pitch stride low high")  # `pitch` is its step in the numbering of lanes


# What is saved while a program waits.
PROGRAM_FIELDS = "program first_segment own_since segment block_met warp_met knowledge callback"


class Header(ctypes.Structure):
    _fields_ = _words(
        # Fixed for the launch. `segments` is how many each program has.
        "width height depth programs segments cell_size sites counters slots "
        "staging addresses "
        # The schedule. Unless program 0 has the first turn, the last program has it.
        "started finished polls patience has_stored is_aborted turn_of_zero "
        # Whether a live lane has written a NaN, at a site that looks for one.
        "has_written_nan "
        # The site of the latest loop to poll, and a hash of the `ir.Waits.state` since a switch.
        "wait digest "
        # The running program. Accesses before `block_met` or `warp_met` are behind a barrier.
        # Those to global memory before `own_since` may be another warp role's.
        f"{PROGRAM_FIELDS} "
        # The access. `offsets`, `mask`, `threads` and `values` are the addresses of tiles, or null.
        "site array base start rank offsets mask threads values may_collide address_count "
        # What a callback is told, and what it answers.
        "lane offset position slot other order merged",
        axes=4 * (MAX_RANK + 1),
        answers=4 * CACHED_ANSWERS,  # each a segment, a `knowledge`, its `order` and its `merged`
        # Each has the address of its last byte, its writers and its readers.
        windows=3 * CACHED_WINDOWS,
    )


class ArrayRecord(ctypes.Structure):
    """Its elements are runs of `run` bytes, repeated from the offset `low` by each of `gaps`."""

    _fields_ = _words(
        "low run gap_count is_writable is_local "
        # An array with no gaps has `solid` bytes, and any other none.
        "solid "
        # A byte's position counts from `bias`, by pitches in place of strides. Its cell, in each of
        # the two planes, is number `position >> shift`.
        "bias shift writers readers has_readers shares_reads has_windows",
        gaps=3 * MOST_GAPS,  # a stride, a count and a pitch for each, the widest first
    )


class SiteRecord(ctypes.Structure):
    """One that looks for NaNs writes `bytes` of floats. `signs` has the sign bit of each in a word,
    and adding `nan_carry` to their magnitudes sets that bit in each NaN."""

    _fields_ = _words("number role size array bytes signs nan_carry")


def array_offset(number: int) -> int:
    return ctypes.sizeof(Header) + number * ctypes.sizeof(ArrayRecord)


class Fields:
    """Builds reads and writes of a structure at an address: `state.lane`, `state.set(lane=0)`."""

    def __init__(self, structure: type[ctypes.Structure], address: ir.Value) -> None:
        self.structure = structure
        self.address = address

    def at(self, name: str) -> ir.Value:
        return self.address + getattr(self.structure, name).offset

    def __getattr__(self, name: str) -> ir.Value:
        return ir.read(self.address, getattr(self.structure, name).offset, ir.I64)

    def set(self, **values: ir.Operand) -> None:
        for name, value in values.items():
            ir.write(self.address, getattr(self.structure, name).offset, ir.as_i64(value))


def is_set(word: ir.Value) -> ir.Value:
    return ir.not_equal(word, 0)


def call_back(state: Fields, event: Event) -> None:
    ir.call("anytile_invoke", state.callback, int(event))
