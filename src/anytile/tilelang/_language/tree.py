"""The imperative tree that a kernel is traced to. Every tile operation is a `Lanes` of stores."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeVar

from anytile import ir
from anytile.errors import Location
from anytile.tilelang._language.buffers import Buffer, Storage
from anytile.tilelang._language.expr import EVERY_LANE, Axis, Expr, Size, Symbol, Var, expr


@dataclass(eq=False)
class Statement:
    location: Location | None = field(default_factory=ir.current_location, kw_only=True)

    def expressions(self) -> list[Expr]:
        """Those that it evaluates or stores to, leaving its bodies aside."""
        return [x for x in vars(self).values() if isinstance(x, Expr)]

    def bodies(self) -> list[Body]:
        return [x for x in vars(self).values() if isinstance(x, list)]


Body = list[Statement]


@dataclass(eq=False)
class Allocate(Statement):
    """The storage starts as zeros."""

    storage: Storage


@dataclass(eq=False)
class Let(Statement):
    name: Var | Axis
    value: Expr

    def expressions(self) -> list[Expr]:
        return [self.value]


@dataclass(eq=False)
class Store(Statement):
    target: Expr  # a load
    value: Expr

    @property
    def storage(self) -> Storage:
        return self.target.attrs["buffer"].data


@dataclass(eq=False)
class Update(Store):
    """Combines `value` into the target, once for each lane that is running."""

    kind: str  # one of `ir.ATOMIC_KINDS`
    order: str = "relaxed"
    is_shared_out: bool = False  # threads that agree on the value count as one


@dataclass(eq=False)
class If(Statement):
    condition: Expr
    then: Body = field(default_factory=list)
    otherwise: Body = field(default_factory=list)


@dataclass(eq=False)
class Loop(Statement):
    """Counts from 0 to `count`, if it has one, while `condition` holds, if it has one."""

    axis: Axis
    count: Expr | None
    condition: Expr | None = None
    body: Body = field(default_factory=list)
    asks_to_unroll: bool = False

    @property
    def runs_in_full(self) -> bool:
        """Whether it is sure to count through all of its axis."""
        count = self.count if self.condition is None else None
        return count is not None and count.is_constant and count.value == self.axis.size


@dataclass(eq=False)
class Lanes(Statement):
    """Runs each statement of its body for all the indices of `axes` at once.

    The threads of a block share out a "parallel" loop or a "tile" operation. Each lane that is
    running does the whole of an "each".
    """

    axes: Sequence[Axis]
    kind: Literal["parallel", "tile", "each"]
    body: Body = field(default_factory=list)
    is_dealt: bool = False  # it was a parallel loop, whose iterations the threads now take in turn


@dataclass(eq=False)
class Print(Statement):
    """Prints a line for each lane that is running."""

    message: str
    value: Expr | None
    label: str = ""


@dataclass(eq=False)
class Breakpoint(Statement):
    """Stops once for all the lanes that are running. A buffer's value has axes of its own."""

    values: tuple[tuple[Expr, Sequence[Axis]], ...]
    stop: object  # as the IR's operation takes it

    def expressions(self) -> list[Expr]:
        return [value for value, _ in self.values]


@dataclass(eq=False)
class Assert(Statement):
    condition: Expr
    message: str


@dataclass(eq=False)
class Barrier(Statement):
    """A named one is for `threads`, or else the block. Any other is for those that come to it."""

    number: Expr | None = None
    threads: int | None = None
    waits: bool = True


@dataclass(eq=False)
class ClusterBarrier(Statement):
    arrives: bool
    waits: bool


@dataclass(eq=False)
class Arrive(Statement):
    """At an mbarrier of this block, or of `block`. Each running thread counts, unless `is_once`."""

    barriers: ir.Barriers
    index: Expr
    block: Expr | None = None
    after_copies: bool = False
    is_once: bool = False


@dataclass(eq=False)
class Expect(Statement):
    """Makes an mbarrier's phase wait for `size` bytes, for each running thread unless `is_once`."""

    barriers: ir.Barriers
    index: Expr
    size: Expr
    is_once: bool = False


@dataclass(eq=False)
class Wait(Statement):
    barriers: ir.Barriers
    index: Expr
    parity: Expr


@dataclass(eq=False)
class Async(Statement):
    """Its body is the work of `queue`, if it has one, and writes the shared memory of `block`.

    A TMA load holds up an mbarrier. If it has a `size`, an `Expect` has announced those bytes.
    """

    queue: ir.Queue | None
    barriers: ir.Barriers | None = None
    index: Expr | None = None
    block: Expr | None = None
    size: int = 0
    body: Body = field(default_factory=list)


@dataclass(eq=False)
class Commit(Statement):
    queue: ir.Queue


@dataclass(eq=False)
class Drain(Statement):
    """Waits until only the latest `pending` groups of `queue` are unfinished."""

    queue: ir.Queue
    pending: int


@dataclass(eq=False)
class Registers(Statement):
    """How many each thread of the role asks for."""

    count: int


@dataclass(eq=False)
class Rendezvous(Statement):
    """Where the original's threads wait for each other, and only the checker needs to know it."""

    scope: Literal["block", "warp"]


class Panels(NamedTuple):
    """The grid is best run a panel at a time, each `width` blocks `across` axis 0 or 1."""

    across: int
    width: int


class Arrangement(NamedTuple):
    """The element of `shape` at `indices` lies at `outputs` in a dense array of `output_shape`."""

    shape: Sequence[Size]
    bits: int  # of an element
    indices: Sequence[Var]
    outputs: Sequence[Expr]
    output_shape: Sequence[Size]

    @property
    def symbols(self) -> set[Symbol]:
        return {x for part in (*self.shape, *self.outputs) for x in expr(part).symbols}


@dataclass(eq=False)
class Launch(Statement):
    """One `T.Kernel`. Around it, loops, branches and assertions run on the host."""

    grid: Sequence[Expr]
    blocks: Sequence[Axis]
    threads: Sequence[Axis]  # z, y and x
    body: Body = field(default_factory=list)
    stages: int | None = None
    is_cooperative: bool = False
    has_fast_math: bool = False
    panels: Panels | None = None
    safe_values: dict[Storage, Expr] = field(default_factory=dict)  # what a read outside gives
    layouts: dict[Storage, Arrangement] = field(default_factory=dict)  # of global tensors
    cluster: tuple[int, ...] = (1, 1, 1)  # its blocks along each axis
    spans_blocks: bool = False  # whether those of a cluster deal with each other
    in_memory: frozenset[Storage] = frozenset()  # buffers that must not become SSA tiles

    @property
    def cluster_size(self) -> int:
        return math.prod(self.cluster)


@dataclass(eq=False)
class HostLoop(Statement):
    index: Symbol
    count: Expr
    body: Body = field(default_factory=list)


_S = TypeVar("_S", bound=Statement)


def with_bodies(statement: _S, change: Callable[[Body], Body]) -> _S:
    """A copy, with what `change` makes of each of its bodies."""
    twin = copy.copy(statement)
    for name, value in vars(statement).items():
        if isinstance(value, list):
            setattr(twin, name, change(value))
    return twin


def copied(statement: _S) -> _S:
    return with_bodies(statement, lambda body: list(map(copied, body)))


def walk(body: Sequence[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        for inner in statement.bodies():
            yield from walk(inner)


def nodes(*roots: Expr) -> Iterator[Expr]:
    """Each expression inside `roots`, once."""
    seen, pending = set(roots), list(dict.fromkeys(roots))
    while pending:
        yield (x := pending.pop())
        fresh = [arg for arg in dict.fromkeys(x.args) if arg not in seen]
        seen.update(fresh)
        pending += fresh


def unfolded(*roots: Expr) -> Iterator[Expr]:
    """The expressions in `roots`, and in the definitions of their variables."""
    pending, seen = list(roots), set()
    while pending:
        for x in nodes(pending.pop()):
            yield x
            if isinstance(x, Var) and x.definition is not None and x not in seen:
                seen.add(x)
                pending.append(x.definition)


def leaves(body: Sequence[Statement]) -> set[object]:
    return {leaf for s in walk(body) for x in s.expressions() for leaf in x.leaves}


def operations(body: Sequence[Statement], *names: str) -> list[Expr]:
    """The expressions in `body` whose operation has one of these names."""
    roots = [x for statement in walk(body) for x in statement.expressions()]
    return [x for x in nodes(*roots) if x.op in names]


def buffers(body: Sequence[Statement]) -> set[Buffer]:
    return {x.attrs["buffer"] for x in operations(body, "load")}


def written_by(statement: Statement) -> Iterator[Storage]:
    """What it changes, leaving its bodies aside."""
    if isinstance(statement, Store):
        yield statement.storage
    for x in nodes(*(root for root in statement.expressions() if EVERY_LANE in root.leaves)):
        if x.op == "atomic":
            yield x.args[0].attrs["buffer"].data


def written(body: Sequence[Statement]) -> dict[Storage, None]:
    """What `body` may change, in order."""
    return dict.fromkeys(storage for s in walk(body) for storage in written_by(s))
