"""Vector clocks: what each program has learnt of the others, through acquires and releases.

Releases are laid end to end in *chains*, in each of which one comes after another, and a clock says
how much of each chain is known. A lock or a look-back scan makes one chain however many programs
take part, so clocks stay small. A clock is a tree that is never changed, so clocks share nodes.
"""

from bisect import bisect_left
from collections import OrderedDict, defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

_BITS = 4
_WIDTH = 1 << _BITS
_REMEMBERED_JOINS = 1 << 14


class _Node:
    """Child n has the chains from `n << shift`. With no shift, the children are their lengths."""

    __slots__ = ("children", "shift")

    def __init__(self, shift: int, children: tuple[Any, ...]) -> None:
        self.shift, self.children = shift, children


Clock = _Node | None  # None knows nothing


class _Release(NamedTuple):
    segment: int  # the last that it covers
    chain: int
    length: int  # of the chain, up to this one


def _known(clock: Clock, chain: int) -> int:
    while clock and (at := chain >> clock.shift) < _WIDTH:
        if not clock.shift:
            return int(clock.children[at])
        clock, chain = clock.children[at], chain - (at << clock.shift)
    return 0


def _raised(clock: Clock, shift: int) -> tuple[Any, ...]:
    """Its children, were it a node of that `shift`."""
    if clock and clock.shift == shift:
        return clock.children
    return (clock, *[None] * (_WIDTH - 1)) if shift else (0,) * _WIDTH


def _knowing(clock: Clock, chain: int, length: int) -> _Node:
    shift = max(max(chain.bit_length() - 1, 0) // _BITS * _BITS, clock.shift if clock else 0)
    children, at = list(_raised(clock, shift)), chain >> shift
    children[at] = _knowing(children[at], chain - (at << shift), length) if shift else length
    return _Node(shift, tuple(children))


class Clocks:
    def __init__(self) -> None:
        self._of_program: dict[int, Clock] = {}
        self._of_address: dict[int, Clock] = {}
        self._lengths = OrderedDict[int, int]()  # of each chain, the least recently used first
        self._releases: defaultdict[int, list[_Release]] = defaultdict(list)  # by program
        # The chains that a release may well continue.
        self._chain_of_address: dict[int, int] = {}
        self._chain_of_program: dict[int, int] = {}
        self._joins: dict[tuple[_Node, _Node], _Node] = {}

    def _joined(self, a: Clock, b: Clock) -> Clock:
        if a is b or b is None:
            return a
        if a is None:
            return b
        if (node := self._joins.get((a, b))) is None:
            shift = max(a.shift, b.shift)
            left, right = _raised(a, shift), _raised(b, shift)
            both = tuple(map(self._joined, left, right) if shift else map(max, left, right))
            node = a if both == a.children else b if both == b.children else _Node(shift, both)
            if len(self._joins) >= _REMEMBERED_JOINS:
                self._joins.clear()
            self._joins[a, b] = node
        return node

    def acquire(self, program: int, addresses: Iterable[int]) -> bool:
        """Says whether the program learnt anything."""
        before = clock = self._of_program.get(program)
        for address in addresses:
            if other := self._of_address.get(address):
                clock = self._joined(clock, other)
                self._chain_of_program[program] = self._chain_of_address[address]
        self._of_program[program] = clock
        return clock is not before

    def _chain_after(self, clock: Clock, candidates: Iterable[int | None]) -> int:
        """A chain whose end `clock` knows: a candidate, or one long unused, or else a new one."""
        lengths = self._lengths
        for chain in (*candidates, next(iter(lengths), None)):
            if chain is not None and _known(clock, chain) == lengths[chain]:
                return chain
        if lengths:
            lengths.move_to_end(next(iter(lengths)))  # It may never be known, so it must not block.
        lengths[len(lengths)] = 0
        return len(lengths) - 1

    def release(self, program: int, segment: int, addresses: Collection[int]) -> None:
        before = self._of_program.get(program)
        candidates = (
            *map(self._chain_of_address.get, addresses),
            self._chain_of_program.get(program),
        )
        chain = self._chain_of_program[program] = self._chain_after(before, candidates)
        length = self._lengths[chain] = self._lengths[chain] + 1
        self._lengths.move_to_end(chain)
        self._releases[program].append(_Release(segment, chain, length))
        clock = self._of_program[program] = _knowing(before, chain, length)
        for address in addresses:
            held = self._of_address.get(address)
            self._of_address[address] = clock if held is before else self._joined(clock, held)
            self._chain_of_address[address] = chain

    def knows(self, program: int, other: int, segment: int) -> bool:
        """Whether it comes after that segment of the other program."""
        releases = self._releases.get(other, [])
        if (first := bisect_left(releases, (segment,))) == len(releases):
            return False
        _, chain, length = releases[first]
        return _known(self._of_program.get(program), chain) >= length
