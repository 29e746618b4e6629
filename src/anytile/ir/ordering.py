"""How an access is ordered with those of other programs, in the terms of PTX's memory model."""

from enum import StrEnum, auto


class Order(StrEnum):
    """The memory order. It binds the whole program, as if one thread made all its accesses."""

    WEAK = auto()  # no other program touches the element meanwhile
    RELAXED = auto()
    ACQUIRE = auto()
    RELEASE = auto()
    ACQ_REL = auto()
    SEQ_CST = auto()

    @property
    def acquires(self) -> bool:
        return self in (Order.ACQUIRE, Order.ACQ_REL, Order.SEQ_CST)

    @property
    def releases(self) -> bool:
        return self in (Order.RELEASE, Order.ACQ_REL, Order.SEQ_CST)


class Scope(StrEnum):
    """The threads for which an order holds."""

    BLOCK = auto()  # those of the program
    DEVICE = auto()
    SYSTEM = auto()


class Cache(StrEnum):
    """A GPU's cache policy. Only `GLOBAL` can change a result: such a load is never stale."""

    DEFAULT = auto()
    ALL_LEVELS = auto()
    GLOBAL = auto()  # in the cache that all programs share, and in no nearer one
    STREAMING = auto()
    WRITE_BACK = auto()
    WRITE_THROUGH = auto()
    EVICT_FIRST = auto()
    EVICT_LAST = auto()


LOAD_ORDERS = (Order.WEAK, Order.RELAXED, Order.ACQUIRE)
STORE_ORDERS = (Order.WEAK, Order.RELAXED, Order.RELEASE)
