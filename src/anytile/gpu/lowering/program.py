"""Turns a function on tiles into the program of one thread, which holds a few elements of each.

A tile becomes a list of registers in some layout. Repetitions, reshapes and cheap index tiles are
not held at all: they are built when an operation asks for them, in the layout that it wants.
"""

import math
from collections import ChainMap
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from anytile import ir, passes
from anytile.cuda.mma import lowering as dots
from anytile.cuda.mma.units import Unit
from anytile.errors import CompileError
from anytile.gpu import words
from anytile.gpu.layouts.assignment import Plan, result_bits, source_bits
from anytile.gpu.layouts.linear import Layout, axis_bits, bits_below
from anytile.gpu.lowering.accesses import Accesses
from anytile.gpu.lowering.conversions import convert, rename
from anytile.gpu.lowering.reductions import Combination
from anytile.gpu.shared_memory.tiles import SharedTile, swizzled_order
from anytile.gpu.words import WORD_BYTES, Registers

Values = Sequence[ir.Value]

# Far past what fits, and so already slow; with more, assembling takes minutes.
MAX_REGISTERS_IN_A_TILE = 512

# A block that may run several programs is told how many, and how many there are in all.
GRID_PARAMETERS = (ir.Parameter("programs_in_block", ir.U32), ir.Parameter("programs", ir.U32))


def lower(function: ir.Function, plan: Plan) -> ir.Function:
    """Arrays become their addresses, and `program_id` comes to mean the block's number."""
    parameters = [replace(x, dtype=_passed_as(x.dtype)) for x in function.parameters]
    result = ir.Function(function.name, [*parameters, *GRID_PARAMETERS])
    with ir.building(result) as (*params, in_block, in_grid):
        program = ir.program_id(0)
        if plan.mapping.programs > 1:
            number = ir.cast(program, ir.U32) * in_block + plan.mapping.slot()
            ir.if_(number >= in_grid, lambda: ir.emit("halt").results)
            program = ir.cast(number, ir.I32)
        lowering = _Lowering(function, plan, program, ir.cast(in_grid, ir.I32))
        types = [_held_as(x.dtype) for x in function.parameters]
        lowering.block(function.body, list(map(ir.cast, params, types)))
    return result


def _held_as(dtype: ir.DType) -> ir.DType:
    return ir.I64 if dtype is ir.MEMORY else dtype


def _passed_as(dtype: ir.DType) -> ir.DType:
    return ir.F64 if dtype.is_narrow_float else ir.U8 if dtype is ir.BOOL else _held_as(dtype)


def _carried_factors(function: ir.Function) -> set[ir.Value]:
    """These results of loops stay in the words that matrix instructions take."""
    ops = list(function.body.walk())
    factors = {op.operands[0] for op in ops if op.name == "dot"}
    loops = (op for op in ops if op.name == "for")
    pairs = (x for op in loops for x in zip(op.regions[0].params[1:], op.results, strict=True))
    return {result for param, result in pairs if param in factors}


class _Lowering:
    """An operation that is not elementwise is lowered by the method `lower_` and its name."""

    def __init__(
        self, function: ir.Function, plan: Plan, program: ir.Value, programs: ir.Value
    ) -> None:
        self.plan, self.mapping = plan, plan.mapping
        self.program, self.programs = program, programs  # along axis 0
        self.scalars: dict[ir.Value, ir.Value] = {}
        self.homes: dict[ir.Value, Layout] = {}
        self.tiles: ChainMap[tuple[ir.Value, Layout], Registers] = ChainMap()
        self.buffers: dict[ir.Value, ir.Value] = {}
        self.rings: dict[ir.Value, SharedTile] = {}  # and the tiles in them
        self.factors: ChainMap[Hashable, dots.Factor] = ChainMap()
        self.accesses = Accesses(function, self.mapping, self.get, self.buffers)
        self.has_volatile = any(op.attrs.get("volatile") for op in function.body.walk())
        self.resumed = {op.operands[0] for op in function.body.walk() if op.name == "resume_dot"}
        self.packed = _carried_factors(function)
        self.uses = passes.use_counts(function.body)

    def scalar(self, value: ir.Value) -> ir.Value:
        if isinstance(value, ir.Constant):
            return ir.constant(value.value, _held_as(value.dtype))
        return self.scalars[value]

    def get(self, value: ir.Value, layout: Layout) -> Registers:
        if not value.shape:
            return [self.scalar(value)]
        if 1 << len(layout.registers) > MAX_REGISTERS_IN_A_TILE:
            size = max(value.dtype.size, WORD_BYTES)
            raise CompileError(
                f"a tile of shape {list(value.shape)} is too large for a GPU's registers: each "
                f"thread needs {size << len(layout.registers):,} bytes, and may have "
                f"{size * MAX_REGISTERS_IN_A_TILE:,}, spills included",
                ir.current_location(),
                "loop over smaller tiles",
            )
        if isinstance(value, ir.Constant):
            return [self.scalar(value)] * len(layout.indices)
        if (value, layout) not in self.tiles:
            self.tiles[value, layout] = self._build(value, layout)
        return self.tiles[value, layout]

    def _build(self, value: ir.Value, layout: Layout) -> Registers:
        if home := self.homes.get(value):
            return convert(self.mapping, [self.tiles[value, home]], home, layout)[0]
        if tile := self._in_ring(value):
            return tile.read(layout)
        op = value.op
        assert op
        if op.name == "iota":
            own = ir.cast(self.mapping.spread(layout.threads), value.dtype)
            return [own + index for index in layout.indices]
        if op.name == "broadcast_in_dim":
            names = source_bits(op)
            source = layout.renamed(names)
            return rename(self.get(op.operands[0], source), source, layout, names)
        if op.name in ("reshape", "address"):
            return self.get(op.operands[0], layout)
        return self._elementwise(op, layout)

    def _elementwise(self, op: ir.Op, layout: Layout) -> Registers:
        operands = zip(*(self.get(x, layout) for x in op.operands), strict=True)
        return [ir.elementwise(op.name, *scalars, **op.attrs) for scalars in operands]

    def put(self, value: ir.Value, layout: Layout, registers: Registers) -> None:
        if value.shape:
            self.homes[value], self.tiles[value, layout] = layout, registers
        else:
            (self.scalars[value],) = registers

    def block(self, block: ir.Block, scalars: Values = ()) -> None:
        """`scalars` are its first parameters, and the others have been `put`."""
        self.scalars.update(zip(block.params, scalars, strict=False))
        outer = ir.current_location()
        for op in block.ops:
            ir.set_location(op.location)
            if op.name in ("iota", "broadcast_in_dim", "reshape", "address"):
                if not op.result.shape:
                    (self.scalars[op.result],) = self._build(op.result, self.plan[op.result])
            elif op.name not in ir.ELEMENTWISE:
                getattr(self, f"lower_{op.name}", self._copy)(op)
            elif not op.result.shape:
                operands = map(self.scalar, op.operands)
                self.scalars[op.result] = ir.elementwise(op.name, *operands, **op.attrs)
            elif op.result not in self.plan.cheap:
                layout = self.plan[op.result]
                self.put(op.result, layout, self._elementwise(op, layout))
        ir.set_location(outer)

    def lower_program_id(self, op: ir.Op) -> None:
        axis = op.attrs["axis"]
        self.scalars[op.result] = ir.program_id(axis) if axis else self.program

    def lower_num_programs(self, op: ir.Op) -> None:
        axis = op.attrs["axis"]
        self.scalars[op.result] = ir.num_programs(axis) if axis else self.programs

    def _copy(self, op: ir.Op) -> None:
        """For what is already an operation of one thread."""
        assert op.name == "halt" or op.name in ir.THREAD_OPERATIONS, f"{op} cannot be lowered"
        types = [x.type for x in op.results]
        results = ir.emit(op.name, [*map(self.scalar, op.operands)], types, **op.attrs).results
        self.scalars.update(zip(op.results, results, strict=True))

    def lower_asm(self, op: ir.Op) -> None:
        """A user's inline PTX runs once for each register."""
        layout, types = self.plan[op.results[0]], [(x.dtype, ()) for x in op.results]
        inputs = [self.get(x, layout) for x in op.operands]
        outputs = [
            ir.emit("asm", [x[i] for x in inputs], types, **op.attrs).results
            for i in range(len(layout.indices))
        ]
        for result, registers in zip(op.results, zip(*outputs, strict=True), strict=True):
            self.put(result, layout, registers)

    def lower_barrier(self, op: ir.Op) -> None:
        if self.has_volatile:  # other programs may take such an access as a signal
            ir.emit("fence", order=ir.Order.ACQ_REL)
        ir.emit("barrier")

    def lower_scratch(self, op: ir.Op) -> None:
        buffer = self.buffers[op.result] = self.mapping.allocate(op.attrs["bytes"])
        self.scalars[op.result] = ir.emit("generic_address", [buffer], [(ir.I64, ())]).result

    def _access(self, op: ir.Op) -> tuple[ir.Op, Layout, tuple[int, ...]]:
        layout = self.plan[op]
        return op, layout, self.plan.footprints[op].vector_in(layout)

    def lower_load(self, op: ir.Op) -> None:
        self.put(op.result, self.plan[op], self.accesses.load(*self._access(op)))

    def lower_store(self, op: ir.Op) -> None:
        self.accesses.store(*self._access(op))

    def lower_atomic(self, op: ir.Op) -> None:
        if old := self.accesses.atomic(*self._access(op), is_used=op.result in self.uses):
            self.put(op.result, self.plan[op], old)

    def _combine(
        self, op: ir.Op, method: Callable[..., Sequence[Registers]]
    ) -> Sequence[Registers]:
        (region,), layout = op.regions, self.plan[op]

        def combine(left: Values, right: Values) -> Values:
            self.block(region, [*left, *right])
            return [self.scalar(x) for x in region.results]

        tiles = [self.get(x, layout) for x in op.operands]
        bits = axis_bits(op.operands[0].shape, op.attrs["axis"])
        return method(Combination(self.mapping, op, combine), tiles, layout, bits)

    def lower_reduce(self, op: ir.Op) -> None:
        for result, registers in zip(
            op.results, self._combine(op, Combination.reduce), strict=True
        ):
            self.put(result, self.plan[op].renamed(result_bits(op)), registers)

    def lower_scan(self, op: ir.Op) -> None:
        for result, registers in zip(op.results, self._combine(op, Combination.scan), strict=True):
            self.put(result, self.plan[op], registers)

    def _home(self, value: ir.Value) -> Layout:
        return self.homes.get(value) or self.plan[value]

    def lower_take(self, op: ir.Op) -> None:
        (x, *indices), layout = op.operands, self.plan[op.result]
        registers = self.get(x, self._home(x))
        coordinates = [self.get(index, layout) for index in indices]
        tile = SharedTile.allocate(self.mapping, registers[0].dtype, bits_below(x.count))
        tile.write(registers, self._home(x))
        tile.start_reading()
        taken = []
        for element in zip(*coordinates, strict=True):
            index: ir.Value = ir.constant(0, ir.I32)
            inside: ir.Value = ir.TRUE
            for coordinate, size in zip(element, x.shape, strict=True):
                index = index * size + coordinate
                inside &= ir.cast(coordinate, ir.U32) < size
            taken.append(tile.read_at(index, inside))
        self.put(op.result, layout, taken)

    def _in_ring(self, value: ir.Value) -> SharedTile | None:
        op = value.defined_by("broadcast_in_dim")
        if op and op.operands[0].count == value.count and (tile := self.rings.get(op.operands[0])):
            return tile.renamed({old: new for new, old in source_bits(op).items()})
        return self.rings.get(value)

    def _product(self, op: ir.Op) -> dots.Product:
        return dots.Product(self.mapping, op, self.plan.units[op], self.plan[op])

    def _factor(self, op: ir.Op, side: int) -> dots.Factor:
        """Products that are alike share the place of a factor."""
        key = op.operands[side], side, op.result.shape, self.plan[op], self.plan.units[op]
        if key not in self.factors:
            x, home = op.operands[side], self._home(op.operands[side])
            factor = self._in_ring(x) or dots.Held(home, self.get(x, home))
            self.factors[key] = self._product(op).place(side, factor)
        return self.factors[key]

    def lower_dot(self, op: ir.Op) -> None:
        accumulator = self.get(op.operands[2], self.plan[op])
        factors = [self._factor(op, side) for side in range(2)]
        half = 0 if op.result in self.resumed else None
        self.put(op.result, self.plan[op], self._product(op).start(factors, accumulator, half))

    def lower_resume_dot(self, op: ir.Op) -> None:
        dot = op.operands[0].op
        assert dot
        factors, layout = [self._factor(dot, side) for side in range(2)], self.plan[dot]
        self.put(
            op.result, layout, self._product(dot).start(factors, self.get(dot.result, layout), 1)
        )

    def lower_finish_dot(self, op: ir.Op) -> None:
        (x,), layout = op.operands, self._home(op.operands[0])
        dot, sums = x.defined_by("dot"), self.get(x, layout)
        if not dot or self.plan.units[dot] is Unit.WGMMA:
            if dot:  # the factors' buffers are in use until now
                dots.mark_read([self._factor(dot, side) for side in range(2)])
            sums = ir.emit("wgmma_wait", sums, [x.type for x in sums], **op.attrs).results
        self.put(op.result, layout, sums)

    def lower_ring(self, op: ir.Op) -> None:
        (dtype, shape), slots = op.attrs["tile"], op.attrs["slots"]
        along = axis_bits(shape, op.attrs["axis"])
        across = [bit for bit in bits_below(math.prod(shape)) if bit not in along]
        order = swizzled_order(along, across, dtype.size)
        ring = self.rings[op.result] = SharedTile.allocate(self.mapping, dtype, order, slots)
        self.scalars[op.result] = ring.buffer
        ir.emit("phase", [ring.buffer], writes=True)

    def _slot_of(self, op: ir.Op) -> SharedTile:
        return replace(self.rings[op.operands[-2]], slot=self.scalar(op.operands[-1]))

    def lower_copy_to_ring(self, op: ir.Op) -> None:
        self.accesses.copy(*self._access(op), self._slot_of(op))

    def lower_ring_tile(self, op: ir.Op) -> None:
        self.rings[op.result] = self._slot_of(op)

    def lower_release_rings(self, op: ir.Op) -> None:
        dots.mark_read([self.rings[x] for x in op.operands])

    def _flatten(self, op: ir.Op, values: Values) -> list[ir.Value]:
        """The registers of values that become the results of a loop or branch."""
        registers: list[ir.Value] = []
        for value, result in zip(values, op.results, strict=True):
            held = self.get(value, self.plan[result])
            registers += words.pack(held) if result in self.packed else held
        return registers

    def _unflatten(self, op: ir.Op, values: Values, registers: Registers) -> None:
        rest = iter(registers)
        for value, result in zip(values, op.results, strict=True):
            layout = self.plan[result]
            held: list[ir.Value] = []
            while len(held) < len(layout.indices):
                word = next(rest)
                held += words.unpack([word], value.dtype) if result in self.packed else [word]
            self.put(value, layout, held)

    def _region(self, op: ir.Op, block: ir.Block, index: Values, carried: Registers) -> Registers:
        """What is built inside a region is out of scope after it."""
        self.tiles, self.factors = self.tiles.new_child(), self.factors.new_child()
        if op.name != "if":
            self._unflatten(op, block.params[len(index) :], carried)
        self.block(block, index)
        is_test = op.name == "while" and block is op.regions[0]
        results = [self.scalar(*block.results)] if is_test else self._flatten(op, block.results)
        self.tiles, self.factors = self.tiles.parents, self.factors.parents
        return results

    def lower_for(self, op: ir.Op) -> None:
        for dot in (inner for inner in op.regions[0].ops if inner.name == "dot"):
            for side, x in enumerate(dot.operands[:2]):
                if (
                    x.op.operands[0] if x.op and x.op.name == "broadcast_in_dim" else x
                ) in self.homes:
                    self._factor(dot, side)  # it does not change, so it is placed once
        start, stop, step = map(self.scalar, op.operands[:3])
        initial = self._flatten(op, op.operands[3:])
        final = ir.for_(
            start, stop, step, initial, lambda i, x: self._region(op, op.regions[0], [i], x)
        )
        self._unflatten(op, op.results, final)

    def lower_while(self, op: ir.Op) -> None:
        test, body = op.regions
        final = ir.while_(
            self._flatten(op, op.operands),
            lambda carried: self._region(op, test, (), carried)[0],
            lambda carried: self._region(op, body, (), carried),
        )
        self._unflatten(op, op.results, final)

    def lower_if(self, op: ir.Op) -> None:
        then, otherwise = op.regions
        joined = ir.if_(
            self.scalar(op.operands[0]),
            lambda: self._region(op, then, (), ()),
            lambda: self._region(op, otherwise, (), ()),
        )
        self._unflatten(op, op.results, joined)
