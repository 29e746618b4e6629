"""The choices of how an access is ordered with those of other blocks."""

from enum import Enum


class MemoryScope(Enum):
    """The threads among which an access is atomic and ordered."""

    NONE = "none"
    BLOCK = "block"
    CLUSTER = "cluster"
    DEVICE = "device"
    SYS = "sys"


class MemoryOrder(Enum):
    """How an access is ordered with the block's others, as in C++. `WEAK` is a plain access."""

    WEAK = "weak"
    RELAXED = "relaxed"
    ACQUIRE = "acquire"
    RELEASE = "release"
    ACQ_REL = "acq_rel"
