"""In: block IR, and a layout for each operation. Out: the same, with layouts in its types.

A tile is made in one layout, its home, and converted where an operation wants another. Broadcasts,
reshapes and cheap index tiles have no home: they are rematerialised in each layout that wants them.
A conversion is made outside every loop that the tile is made outside of.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from anytile import ir
from anytile.errors import CompileError, Location
from anytile.gpu.block_ir import IN_SHARED_MEMORY, DotOperand, result_bits, source_bits, unpermuted
from anytile.gpu.layouts.assignment import Assignment
from anytile.gpu.layouts.coalescing import ACCESSES
from anytile.gpu.linear_layout import Layout
from anytile.gpu.thread_ir import WORD_BYTES

# Far past what fits, and so already slow; with more, assembling takes minutes.
MAX_REGISTERS_IN_A_TILE = 512

_MOST_SLICED_REGISTERS = 256
_VIEWS = ("iota", "broadcast_in_dim", "reshape", "address")


def distribute(function: ir.Function, assignment: Assignment) -> ir.Function:
    """Each access also gets the attribute `vector`: the bits that one instruction moves."""
    result = ir.Function(function.name, function.parameters)
    _Distribution(assignment, result.body).inline(function.body, result.body.params)
    return result


def _lay_out(values: ir.Values, layouts: Sequence[Hashable]) -> None:
    for value, layout in zip(values, layouts, strict=True):
        value.layout = layout if value.shape else None


class _Scope(NamedTuple):
    """A block that is being built. The operation that holds it is yet to join the one around it."""

    block: ir.Block
    is_loop: bool
    copies: dict[tuple[ir.Value, Hashable], ir.Value]


class _Distribution:
    def __init__(self, assignment: Assignment, block: ir.Block) -> None:
        self.assignment, self.scopes = assignment, [_Scope(block, False, {})]
        self.scalar = assignment.mapping.scalar_layout
        self.location: Location | None = None
        self.homes: dict[ir.Value, ir.Value] = {}  # of scalars too
        self.depths: dict[ir.Value, int] = {}  # how many scopes lie around each value

    def inline(self, block: ir.Block, arguments: ir.Values) -> None:
        self.homes.update(zip(block.params, arguments, strict=True))
        self.depths.update(dict.fromkeys(block.params, len(self.scopes)))
        outer = self.location
        for op in block.ops:
            self.location = op.location
            self.depths.update(dict.fromkeys(op.results, len(self.scopes)))
            if not (op.name in _VIEWS or op.name in ir.ELEMENTWISE):
                self.homes.update(zip(op.results, self._rewrite(op), strict=True))
            elif not op.result.shape or not (
                op.name in _VIEWS or op.result in self.assignment.cheap
            ):
                self.homes[op.result] = self._compute(op, self.assignment[op.result])
        self.location = outer

    def get(self, value: ir.Value, layout: Layout) -> ir.Value:
        if not value.shape:
            return self.homes.get(value, value)
        self._check_size(value, layout)
        if (home := self.homes.get(value)) and home.layout == layout:
            return home
        if copy := self._known(value, layout):
            return copy
        with self._outside_loops(value if home else None):
            copy = self.scopes[-1].copies[value, layout] = self._copy(value, layout)
        return copy

    def _known(self, value: ir.Value, layout: Hashable) -> ir.Value | None:
        key = value, layout
        return next((scope.copies[key] for scope in self.scopes if key in scope.copies), None)

    @contextmanager
    def _outside_loops(self, value: ir.Value | None) -> Iterator[None]:
        """Builds just before the outermost loop that does not change `value`, if there is one."""
        scopes, depth = self.scopes, self.depths[value] if value else len(self.scopes)
        self.scopes = scopes[
            : next((i for i, x in enumerate(scopes) if x.is_loop and i >= depth), None)
        ]
        yield
        self.scopes = scopes

    def _check_size(self, value: ir.Value, layout: Layout) -> None:
        if 1 << len(layout.registers) > MAX_REGISTERS_IN_A_TILE:
            size = max(value.dtype.size, WORD_BYTES)
            raise CompileError(
                f"a tile of shape {list(value.shape)} is too large for a GPU's registers: each "
                f"thread needs {size << len(layout.registers):,} bytes, and may have "
                f"{size * MAX_REGISTERS_IN_A_TILE:,}, spills included",
                self.location,
                "loop over smaller tiles",
            )

    def _copy(self, value: ir.Value, layout: Layout) -> ir.Value:
        if isinstance(value, ir.Constant):
            constant = ir.Constant(value.value, value.dtype, value.shape)
            constant.layout = layout
            return constant
        if source := self.homes.get(value) or self._in_shared_memory(value):
            return self._emit("convert_layout", [source], [value], [layout])[0]
        assert value.op
        return self._compute(value.op, layout)

    def _compute(self, op: ir.Op, layout: Layout) -> ir.Value:
        source = layout.renamed(source_bits(op)) if op.name == "broadcast_in_dim" else layout
        return self._like(op, [self.get(x, source) for x in op.operands], layout)[0]

    def _in_shared_memory(self, value: ir.Value) -> ir.Value | None:
        """A tile that lies in a buffer, or a permutation of one."""
        tile, _ = unpermuted(value)
        source = self.homes.get(tile)
        if source is None or source.layout != IN_SHARED_MEMORY:
            return None
        assert value.op
        return source if tile is value else self._like(value.op, [source], IN_SHARED_MEMORY)[0]

    def _in_registers(self, value: ir.Value) -> ir.Value:
        """In whichever layout needs no conversion."""
        home = self.homes.get(value)
        if home and isinstance(home.layout, Layout):
            return home
        return self.get(value, self.assignment[value])

    def _taken_from(self, take: ir.Op) -> ir.Value:
        """One conversion serves all of a tile's many slices."""
        if part := self.assignment.slices.get(take):
            layout = part.around(self.assignment[take.result])
            if len(layout.indices) <= _MOST_SLICED_REGISTERS:
                return self.get(take.operands[0], layout)
        return self._in_registers(take.operands[0])

    def _dot_operand(self, dot: ir.Op, side: int) -> ir.Value:
        """Dots that are alike share it."""
        value = dot.operands[side]
        layout = DotOperand(side, dot.attrs["unit"], dot.result.shape, self.assignment[dot])
        if placed := self._known(value, layout):
            return placed
        source = self._in_shared_memory(value) or self._in_registers(value)
        (placed,) = self._emit("to_dot_operand", [source], [value], [layout])
        self.scopes[-1].copies[value, layout] = placed
        return placed

    def _rewrite(self, op: ir.Op) -> ir.Values:
        assignment = self.assignment
        if op.name in ("for", "while", "if"):
            return self._control(op)
        if op.name == "shared_tile":
            return self._like(op, [self.homes.get(x, x) for x in op.operands], IN_SHARED_MEMORY)
        if op.name == "dot_start":
            accumulator = self.get(op.operands[2], assignment[op])
            operands = [self._dot_operand(op, 0), self._dot_operand(op, 1), accumulator]
            return self._like(op, operands, assignment[op])
        if op.name == "dot_wait":
            accumulator = self._in_registers(op.operands[0])
            return self._like(op, [accumulator], accumulator.layout)
        if op.name == "take":
            tile, layout = self._taken_from(op), assignment[op.result]
            return self._like(op, [tile, *(self.get(x, layout) for x in op.operands[1:])], layout)
        if op.name == "bulk_store":
            layout = assignment[op.operands[-2]]
        elif op.name in (*ACCESSES, "reduce", "scan"):
            layout = assignment[op]
        else:
            layout = assignment[op.results[0]] if op.name == "asm" else self.scalar
        operands = [self.get(x, layout) for x in op.operands]
        if op.name in ACCESSES:
            vector = assignment.footprints[op].vector_in(layout)
            return self._like(op, operands, layout, vector=vector)
        if op.name == "reduce":
            layout = layout.renamed(result_bits(op))
        return self._like(op, operands, layout)

    def _control(self, op: ir.Op) -> ir.Values:
        if op.name == "for":
            self._place_invariant_operands(op)
        layouts = [self.assignment[x] for x in op.results]
        operands = list(map(self.get, op.operands, self._ending_in(layouts, op.operands)))
        regions = [self._region(x, layouts, op.name != "if") for x in op.regions]
        return self._emit(op.name, operands, op.results, layouts, regions)

    def _ending_in(self, carried: Sequence[Layout], values: ir.Values) -> list[Layout]:
        """The layouts of `values`. Any that are not carried, such as a condition, are scalars."""
        return [carried[i] if x.shape else self.scalar for i, x in enumerate(values, -len(values))]

    def _place_invariant_operands(self, loop: ir.Op) -> None:
        for dot in (op for op in loop.regions[0].ops if op.name == "dot_start"):
            for side, x in enumerate(dot.operands[:2]):
                view = x.defined_by("broadcast_in_dim")
                home = self.homes.get(view.operands[0] if view else x)
                if home and isinstance(home.layout, Layout):
                    self._dot_operand(dot, side)

    def _region(
        self, old: ir.Block, carried: Sequence[Layout] = (), is_loop: bool = False
    ) -> ir.Block:
        """`carried` are the layouts of the last of its parameters, and of its results."""
        new = ir.Block([x.type for x in old.params])
        _lay_out(new.params, self._ending_in(carried, old.params))
        self.scopes.append(_Scope(new, is_loop, {}))
        self.inline(old, new.params)
        new.results = list(map(self.get, old.results, self._ending_in(carried, old.results)))
        self.scopes.pop()
        return new

    def _like(self, op: ir.Op, operands: ir.Values, layout: Hashable, **more: object) -> ir.Values:
        """A copy of `op` whose results are in `layout`. Its regions take and yield only scalars."""
        regions, layouts = [*map(self._region, op.regions)], [layout] * len(op.results)
        return self._emit(op.name, operands, op.results, layouts, regions, op.attrs | more)

    def _emit(
        self,
        name: str,
        operands: ir.Values,
        like: ir.Values,
        layouts: Sequence[Hashable],
        regions: Sequence[ir.Block] = (),
        attrs: Mapping[str, object] = {},
    ) -> ir.Values:
        """Not by `ir.emit`, which would merge operations that differ only in their layouts."""
        op = ir.Op(name, operands, [x.type for x in like], dict(attrs), regions, self.location)
        _lay_out(op.results, layouts)
        self.scopes[-1].block.ops.append(op)
        return op.results
