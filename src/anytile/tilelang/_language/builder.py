"""Where new statements go while a function is traced."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple, TypeVar

from anytile.errors import CompileError
from anytile.tilelang._language.buffers import Buffer, Shape, Storage
from anytile.tilelang._language.dtypes import HANDLE, INT32, INT64, TypeName, dtype
from anytile.tilelang._language.expr import (
    Axis,
    Expr,
    Leaf,
    Operand,
    Scalar,
    Size,
    Symbol,
    Var,
    apply,
    cast,
    ceildiv,
    expr,
    wrapped,
)
from anytile.tilelang._language.linear import linear
from anytile.tilelang._language.tree import (
    Allocate,
    Body,
    HostLoop,
    If,
    Lanes,
    Launch,
    Let,
    Loop,
    Statement,
    Store,
)
from anytile.tilelang._language.typed_int import TypedInt

_MAX_LANES = 1 << 18  # a larger parallel loop runs in chunks
_MAX_MASKED_LANES = 1 << 13  # as does one whose extent is dynamic and may be past this
_CHUNK = 1024
_MAX_HOST_DEPTH = 32  # an expression of symbols keeps its form up to here, to serve as a size

_S = TypeVar("_S", bound=Statement)
_T = TypeVar("_T")


class OutsideKernel(CompileError, RuntimeError):
    """Something that builds a kernel was called from ordinary Python."""


class Pointer(Symbol):
    """An array parameter. Its value is its address."""

    def __init__(self, name: str, takes_integers: bool = False) -> None:
        super().__init__(name, HANDLE)
        self.takes_integers = takes_integers
        self.buffer: Buffer | None = None

    def declare(self, like: Buffer) -> Buffer:
        strides = None if like._is_dense else like.strides
        self.buffer = Buffer(like.shape, like.dtype, Storage("global"), strides)
        self.buffer.data.name = self.name
        return self.buffer


class Exit(NamedTuple):
    """A `T.loop_break` or a `T.thread_return`, which may leave the macro that it is in too."""

    name: Literal["loop_break", "thread_return"]
    is_taken: Expr | None = None  # a variable; None if it is sure to be


class Generator(NamedTuple):
    """The variables that hold a thread's stream of random numbers."""

    seed: Expr
    sequence: Expr
    position: Expr
    spares: dict[dtype, tuple[Expr, Expr]]  # whether a normal value is left over, and that value


class Builder:
    """`constants` are the values for `T.const`. Without them, it only looks for the signature."""

    def __init__(self, constants: Mapping[str, object] | None) -> None:
        self.constants = constants
        self.wanted_constants: dict[str, Symbol] = {}
        self.body: Body = []
        self.outputs: list[Pointer] = []
        self.workspaces: dict[Pointer, bool] = {}  # each call allocates, and perhaps zeroes, these
        self.attrs: dict[str, object] = {}
        self.launch: Launch | None = None
        self.is_parallel = False
        self.reducers: list[object] = []  # those of the open `T.attr`s
        self.async_scopes: list[tuple[Body, Statement]] = []  # since the last use of a barrier
        self.generator: Generator | None = None
        self.grid_barrier: tuple[Expr, Expr] | None = None
        self.branches: list[If] = []  # those of the open `T.If`s
        self.exits: list[Exit] = []  # those of the statement at hand, for the evaluator to take
        # What the emitter's statements would be if each array, in some layout, were a fragment.
        self.equivalents: dict[Statement, Body] = {}
        self.fragments: dict[tuple[Storage, Hashable], Buffer] = {}
        self.numbers = itertools.count()  # for arrays of mbarriers
        self._blocks: list[tuple[Body, list[Leaf]]] = [(self.body, [])]
        self.closed: set[Leaf] = set()  # what was defined in the blocks that have ended

    @property
    def kernel(self) -> Launch:
        if self.launch is None:
            raise CompileError("this must be inside `with T.Kernel(...)`")
        return self.launch

    @property
    def block(self) -> Body:
        return self._blocks[-1][0]

    def refuse_exits(self) -> None:
        """Only the evaluator can skip what follows one, and only between statements."""
        exits, self.exits = self.exits, []  # or each block that the error closes would raise again
        if exits:
            raise CompileError(
                f"`T.{exits[0].name}`, or the call of a macro that it leaves, must be a "
                "statement of its own in a kernel or a macro"
            )

    def is_visible(self, x: Expr) -> bool:
        return self.closed.isdisjoint(x.leaves)

    def emit(self, statement: _S) -> _S:
        self.refuse_exits()
        for x in statement.expressions():
            for leaf in self.closed & x.leaves:
                name = f"`{leaf.name}`" if hasattr(leaf, "name") else "a loop's index"
                raise CompileError(
                    f"{name} is used outside the loop, branch or kernel that defines it",
                    hint="bindings are immutable; T.alloc_var makes a variable that can change",
                )
        self.block.append(statement)
        return statement

    def signal(self, statement: Statement) -> None:
        """Emits an operation on a barrier."""
        if self.kernel and self.is_parallel:
            raise CompileError("threads can use a barrier only outside `T.Parallel`")
        self.async_scopes = []
        self.emit(statement)

    @contextmanager
    def inside(self, body: Body, *defined: Leaf) -> Iterator[None]:
        """Appends to `body`. What is defined there, and `defined`, cannot be used after it."""
        self._blocks.append((body, list(defined)))
        try:
            yield
            self.refuse_exits()
        finally:
            self.closed.update(self._blocks.pop()[1])

    def splice(self, body: Body) -> None:
        """Appends what was traced `inside` another body, as if it had been traced here."""
        defined: list[Leaf] = [s.name for s in body if isinstance(s, Let)]
        defined += [s.storage for s in body if isinstance(s, Allocate)]
        self.closed.difference_update(defined)
        self._blocks[-1][1].extend(defined)
        self.block.extend(body)

    def declare(self, buffer: Buffer, before: Statement | None = None) -> Buffer:
        if not all(expr(size).is_host for size in buffer.shape):
            raise ValueError("a buffer's shape must be known before the kernel starts")
        body, defined = self._blocks[-1]
        body.insert(len(body) if before is None else body.index(before), Allocate(buffer.data))
        defined.append(buffer.data)
        return buffer

    def before_kernel(self, statement: Statement) -> None:
        """Gives the host a statement to run before it launches this kernel."""
        body = next(body for body, _ in self._blocks if self.kernel in body)
        body.insert(body.index(self.kernel), statement)

    def kernel_variable(self, kind: TypeName) -> Expr:
        """A variable that lasts for the whole kernel."""
        variable = new_variable(kind)
        self.kernel.body.insert(0, Allocate(variable.attrs["buffer"].data))
        return variable

    def workspace(self, shape: Shape, kind: TypeName, is_zeroed: bool = False) -> Buffer:
        self.workspaces[pointer := Pointer("buffer")] = is_zeroed
        return pointer.declare(Buffer(shape, kind, Storage("global")))

    def store(self, target: Expr, value: Operand) -> None:
        self.emit(Store(target, cast(value, target.dtype)))

    def bind(self, value: _T, name: str = "value") -> _T | Size:
        """`let`, for a value that the kernel's Python sees: there an int32 constant is an `int`."""
        if not isinstance(value, Expr):
            return value
        is_int32 = value.is_constant and value.dtype is INT32
        return TypedInt(value) if is_int32 else self.let(value, name)

    def let(self, value: Expr, name: str = "value") -> Expr:
        """Evaluates `value` here, and gives something that stands for the result."""
        if value.op in ("constant", "var", "index"):
            return value
        if self.launch is None or (value.is_host and value.depth < _MAX_HOST_DEPTH):
            return wrapped(value)
        if not value.is_pure and value.op in ("add", "sub", "mul") and value.dtype._is_integer:
            # With its loads named apart, an index can still be seen to be linear.
            value = apply(value.op, *(self.let(x, name) for x in value.args))
        var = Var(name, value.dtype, value.bounds)
        var.definition = value
        if value.dtype._is_integer:
            linear(var)  # remembered now, so that no later look recurses down a chain of bindings
        self.emit(Let(var, value))
        self._blocks[-1][1].append(var)
        return var

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        if condition.is_constant and condition:
            yield
        else:
            with self.inside([] if condition.is_constant else self.emit(If(condition)).then):
                yield

    @contextmanager
    def counting(self, count: Operand) -> Iterator[tuple[Statement, Expr]]:
        """A serial loop from zero."""
        count = self.let(index_like(count))
        if self.launch is None and count.is_host:
            index = Scalar("index", count.dtype, (0, max(count.bounds[1] - 1, 0)))
            host = self.emit(HostLoop(index, count))
            with self.inside(host.body, index):
                yield host, index
        else:
            loop = self.emit(Loop(Axis(max(count.bounds[1], 1)), count))
            with self.inside(loop.body, loop.axis):
                yield loop, loop.axis.index(count.dtype)

    @contextmanager
    def over(self, axes: Sequence[Axis], kind: Literal["parallel", "tile"]) -> Iterator[None]:
        was_parallel = self.is_parallel
        lanes = self.emit(Lanes(tuple(axes), "each" if was_parallel else kind))
        self.is_parallel = True
        try:
            with self.inside(lanes.body, *axes):
                yield
        finally:
            self.is_parallel = was_parallel

    @contextmanager
    def lanes(
        self, extents: Sequence[Size], kind: Literal["parallel", "tile"]
    ) -> Iterator[list[Expr]]:
        """A parallel loop of any extents, as masked lanes of a fixed shape in serial loops."""
        counts = [self.let(index_like(extent)) for extent in extents]
        axes = [Axis(size) for size in _lane_counts(counts)]
        with ExitStack() as stack:
            indices, inside = [], expr(True)
            for count, axis in zip(counts, axes, strict=True):
                index = axis.index()
                if count.bounds[1] > axis.size:
                    _, chunk = stack.enter_context(self.counting(ceildiv(count, axis.size)))
                    index = chunk * axis.size + index
                if axis.size > 1 or count.bounds[1] <= 1:
                    inside &= index < count
                indices.append(index)
            stack.enter_context(self.over(axes, kind))
            stack.enter_context(self.when(inside))
            yield indices


def new_variable(kind: TypeName) -> Expr:
    """Its buffer is yet to be declared."""
    return Buffer(1, kind, Storage("local.var"))._as_expr()


def _lane_counts(counts: Sequence[Expr]) -> list[int]:
    sizes: list[int] = []
    room = _MAX_LANES
    for count in reversed(counts):
        size = count.bounds[1]
        if not count.is_constant and size > _MAX_MASKED_LANES:
            size = _CHUNK if room == _MAX_LANES else 1
        sizes.insert(0, max(min(size, room), 1))
        room //= sizes[0]
    return sizes


def index_like(x: Operand) -> Expr:
    value = expr(x)
    if value.dtype._is_float:
        raise TypeError(f"an extent must be an integer, not {value.dtype}")
    return cast(value, INT32 if value.dtype.bits <= 32 else INT64)


_current: ContextVar[Builder | None] = ContextVar("builder", default=None)


def current() -> Builder:
    if builder := _current.get():
        return builder
    raise OutsideKernel("this can only be used inside a @T.prim_func or a @tilelang.jit function")


@contextmanager
def building(builder: Builder | None) -> Iterator[None]:
    token = _current.set(builder)
    try:
        yield
    finally:
        _current.reset(token)
