"""What a kernel's IR says without running it: its accesses, and the arithmetic of each block."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from anytile import ir, passes
from anytile.errors import Location
from anytile.explain.listing import callers
from anytile.passes.analysis.flow import Flow
from anytile.profiler.results import Place

_FOR_TOOLS = ("print", "breakpoint")
_MOVES = ("cast", "bitcast", "select")
_CONTROL = ("for", "while", "if")
FLOAT64, DIVISION = "float64", "integer division"


class Unit(NamedTuple):
    """The kind of arithmetic, each of which has its own peak speed."""

    is_dot: bool
    dtype: ir.DType
    precision: str = "ieee"


class Work(NamedTuple):
    place: Place | None
    unit: Unit | None  # None for the arithmetic of indices, which is not counted
    slow_kind: str | None


class Site(NamedTuple):
    """An access to the launch's arrays."""

    op: ir.Op
    arrays: tuple[int | None, ...]  # those it may reach, by parameter. None is a raw address
    in_loop: bool

    @property
    def lanes(self) -> int:
        return ir.Access.split(self.op.operands)[0].offsets.count

    @property
    def element_size(self) -> int:
        return self.op.operands[-1].dtype.size


def place_of(location: Location | None) -> Place | None:
    """The innermost line that is the user's."""
    return next(((x.file, x.line) for x in callers(location)), None)


class Survey:
    """Its `function` is the kernel without prints or notes for the checker. Roles take turns."""

    def __init__(self, traced: ir.Function) -> None:
        plain = passes.take_turns(passes.strip_annotations(traced, _FOR_TOOLS))
        self.function = function = passes.remove_dead_code(plain)
        # The integers by which roles take turns are no work of the kernel's own.
        self._turns = {x.location for x in traced.body.walk() if x.name in ir.ROLE_OPERATIONS}
        self._flow, ops = Flow(function), list(function.body.walk())
        loads = (op for op in ops if op.name == "load")
        data = (x.result for x in loads if x.result.shape or not ir.is_scratch(x.operands[0]))
        self._data = self._flow.downstream(data)
        self.sites: list[Site] = []
        self.blocks: dict[ir.Op, ir.Block] = {}  # that of each site
        self.work: dict[ir.Block, Counter[Work]] = defaultdict(Counter)  # of one pass through each
        self._visit(function.body, in_loop=False)
        self.is_synchronised = any(ir.is_strong(op) for op in ops)

    def memories(self, op: ir.Op) -> set[Hashable]:
        """What an access may reach: groups of arrays, scratch buffers, and None for any address."""
        found: set[Hashable] = set()
        for x in self._sources(op):
            if parameter := self.function.parameter_of(x):
                found.add(parameter.group)
            elif ir.is_scratch(x) or isinstance(x, ir.Constant):
                found.add(x if ir.is_scratch(x) else None)
        return found

    def _sources(self, op: ir.Op) -> set[ir.Value]:
        return self._flow.upstream(op.operands[:1], lambda x: x.dtype is ir.MEMORY)

    def _visit(self, block: ir.Block, in_loop: bool) -> None:
        for op in block.ops:
            if op.name in _CONTROL:
                for region in op.regions:
                    self._visit(region, in_loop or op.name != "if")
            elif op.name in ir.ACCESSES:
                self._add_site(op, block, in_loop)
            elif op.name == "dot":
                a, _, total = op.operands
                work = Work(place_of(op.location), Unit(True, a.dtype, op.attrs["precision"]), None)
                self.work[block][work] += 2 * total.count * a.shape[-1]
            elif op.regions:
                for inner in op.regions[0].ops:
                    self._add_arithmetic(inner, block, op.operands[0].count, op.results[0])
            elif op.results:
                self._add_arithmetic(op, block, op.results[0].count, op.results[0])

    def _add_site(self, op: ir.Op, block: ir.Block, in_loop: bool) -> None:
        sources = self._sources(op)
        arrays: list[int | None] = [
            i for i, x in enumerate(self.function.body.params) if x in sources
        ]
        arrays += [None] if None in self.memories(op) else []
        if arrays:
            self.sites.append(Site(op, tuple(arrays), in_loop))
            self.blocks[op] = block
            self.work[block]  # so that its passes are counted

    def _add_arithmetic(self, op: ir.Op, block: ir.Block, count: int, result: ir.Value) -> None:
        if op.name not in ir.ELEMENTWISE or op.name in _MOVES:
            return
        dtype, slow_kind = op.operands[-1].dtype, None
        if dtype.is_integer and op.location in self._turns:
            return
        if dtype is ir.F64:
            slow_kind = FLOAT64
        elif op.name in ir.LIBRARY_FUNCTIONS:
            slow_kind = op.name
        elif dtype.is_integer and op.name in ("idiv", "rem"):
            slow_kind = None if isinstance(op.operands[1], ir.Constant) else DIVISION
        is_data = dtype.is_float or (dtype.is_integer and result in self._data)
        unit = Unit(False, ir.F64 if dtype is ir.F64 else ir.F32) if is_data else None
        if unit or slow_kind:
            work = Work(place_of(op.location), unit, slow_kind)
            self.work[block][work] += count * (2 if op.name == "fma" else 1)
