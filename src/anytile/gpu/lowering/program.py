"""In: block IR that is laid out. Out: thread IR, in which a tile is a list of registers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from anytile import ir, passes
from anytile.gpu import block_ir, words
from anytile.gpu.block_ir import IN_SHARED_MEMORY, DotOperand, buffer_of, source_bits
from anytile.gpu.linear_layout import Layout, axis_bits, log2
from anytile.gpu.lowering.accesses import Accesses
from anytile.gpu.lowering.conversions import convert, rename
from anytile.gpu.lowering.reductions import Combination, index_comparisons
from anytile.gpu.lowering.takes import Takes
from anytile.gpu.shared_memory.tiles import SharedTile, swizzled_order
from anytile.gpu.thread_ir import WARP, Role
from anytile.gpu.thread_mapping import ThreadMapping
from anytile.gpu.words import Registers

Rule = Callable[[ir.Op], None]

# A block that may run several programs is told how many, and how many there are in all.
GRID_PARAMETERS = (ir.Parameter("programs_in_block", ir.U32), ir.Parameter("programs", ir.U32))


def _held_as(dtype: ir.DType) -> ir.DType:
    return ir.I64 if dtype is ir.MEMORY else dtype


def _passed_as(dtype: ir.DType) -> ir.DType:
    return ir.F64 if dtype.is_narrow_float else ir.U8 if dtype is ir.BOOL else _held_as(dtype)


def _carried_operands(ops: Sequence[ir.Op]) -> set[ir.Value]:
    """These results of loops stay in the words that matrix instructions take."""
    placed = ((op.operands[0], op.result.layout) for op in ops if op.name == "to_dot_operand")
    operands = {x for x, layout in placed if isinstance(layout, DotOperand) and layout.side == 0}
    loops = (op for op in ops if op.name == "for")
    pairs = (x for op in loops for x in zip(op.regions[0].params[1:], op.results, strict=True))
    return {result for param, result in pairs if param in operands}


class Lowering:
    """A target adds to `rules` those for its own operations, and for dots."""

    stores_matrices = False  # whether one instruction writes whole 8 x 8 blocks to shared memory

    def __init__(self, function: ir.Function, mapping: ThreadMapping) -> None:
        self.function, self.mapping = function, mapping
        self.held: dict[ir.Value, Registers] = {}
        self.shared: dict[ir.Value, SharedTile] = {}  # buffers, and the tiles in them
        self.accesses = Accesses(function, mapping, self.registers)
        self._takes = Takes(function, mapping)
        ops = list(function.body.walk())
        self._has_volatile = any(op.attrs.get("volatile") for op in ops)
        self._elects = any(op.name == "elected" for op in ops)
        self._packed = _carried_operands(ops)
        self._uses = passes.use_counts(function.body)
        self.rules: dict[str, Rule] = {
            **dict.fromkeys(ir.ELEMENTWISE, self.elementwise),
            **dict.fromkeys(("halt", "thread_barrier", "roles_barrier", "next_program"), self.copy),
            **dict.fromkeys(("reshape", "address"), self._same_registers),
            **dict.fromkeys(("program_id", "num_programs"), self._place_in_grid),
            **dict.fromkeys(("reduce", "scan"), self._combine),
            "memory_effect": self.copy,
            "iota": self._iota,
            "broadcast_in_dim": self._broadcast_in_dim,
            "convert_layout": self._convert_layout,
            "take": self._take,
            "asm": self._asm,
            "barrier": self._barrier,
            "scratch": self._scratch,
            "load": self._load,
            "store": self._store,
            "atomic": self._atomic,
            "shared_buffer": self._shared_buffer,
            "copy_to_shared": self._copy_to_shared,
            "shared_tile": self._shared_tile,
            "for": self._for,
            "while": self._while,
            "if": self._if,
            "elected": self._elected,
            "roles": self._roles,
        }

    def run(self) -> ir.Function:
        """Arrays become their addresses, and `program_id` comes to mean the block's number."""
        function, mapping = self.function, self.mapping
        parameters = [replace(x, dtype=_passed_as(x.dtype)) for x in function.parameters]
        result = ir.Function(function.name, [*parameters, *GRID_PARAMETERS])
        with ir.building(result) as (*params, in_block, in_grid):
            self._first_axis = {"program_id": ir.program_id(0)}
            if mapping.programs > 1:
                number = ir.cast(ir.program_id(0), ir.U32) * in_block + mapping.program_in_block()
                ir.if_(number >= in_grid, lambda: ir.emit("halt").results)
                self._first_axis["program_id"] = ir.cast(number, ir.I32)
            self._first_axis["num_programs"] = ir.cast(in_grid, ir.I32)
            for param, given in zip(function.body.params, params, strict=True):
                self.held[param] = [ir.cast(given, _held_as(param.dtype))]
            self._role(function.body, mapping.threads // WARP)
        return result

    def layout(self, value: ir.Value) -> Layout:
        layout = value.layout or self.mapping.scalar_layout
        assert isinstance(layout, Layout)
        return layout

    def registers(self, value: ir.Value) -> Registers:
        if isinstance(value, ir.Constant):
            scalar = ir.constant(value.value, _held_as(value.dtype))
            return [scalar] * len(self.layout(value).indices)
        return self.held[value]

    def scalar(self, value: ir.Value) -> ir.Value:
        return self.registers(value)[0]

    def copy(self, op: ir.Op) -> None:
        """For what is already an operation of one thread."""
        types = [x.type for x in op.results]
        new = ir.emit(op.name, [*map(self.scalar, op.operands)], types, **op.attrs)
        self.held.update(zip(op.results, ([x] for x in new.results), strict=True))

    def _block(self, block: ir.Block) -> None:
        self._run(block.ops)

    def _run(self, ops: Sequence[ir.Op]) -> None:
        outer, written = ir.current_location(), self._takes.buffers
        for op in ops:
            ir.set_location(op.location)
            self.rules[op.name](op)
        ir.set_location(outer)
        self._takes.buffers = written

    def elementwise(self, op: ir.Op) -> None:
        operands = zip(*map(self.registers, op.operands), strict=True)
        self.held[op.result] = [ir.elementwise(op.name, *each, **op.attrs) for each in operands]
        if op.name == "lt" and op.operands[0].defined_by("iota"):
            self._settle_bound(op.result, op.operands[1])

    def _settle_bound(self, mask: ir.Value, bound: ir.Value) -> None:
        """A register that is past a constant bound in every thread needs no arithmetic."""
        if isinstance(bound, ir.Constant) and mask.count <= bound.dtype.highest:
            pairs = zip(self.layout(mask).indices, self.held[mask], strict=True)
            self.held[mask] = [ir.FALSE if index >= bound.value else x for index, x in pairs]

    def _same_registers(self, op: ir.Op) -> None:
        self.held[op.result] = self.registers(op.operands[0])

    def _place_in_grid(self, op: ir.Op) -> None:
        own = ir.emit(op.name, (), [op.result.type], **op.attrs).result
        self.held[op.result] = [own if op.attrs["axis"] else self._first_axis[op.name]]

    def _iota(self, op: ir.Op) -> None:
        layout = self.layout(op.result)
        own = ir.cast(self.mapping.spread(layout.threads), op.result.dtype)
        self.held[op.result] = [own + index for index in layout.indices]

    def _broadcast_in_dim(self, op: ir.Op) -> None:
        (x,), names = op.operands, source_bits(op)
        if x.layout == IN_SHARED_MEMORY:
            moved = {old: new for new, old in names.items()}
            self.shared[op.result] = self.shared[x].renamed(moved)
        else:
            layouts = self.layout(x), self.layout(op.result)
            self.held[op.result] = rename(self.registers(x), *layouts, names)

    def _convert_layout(self, op: ir.Op) -> None:
        (x,), target = op.operands, self.layout(op.result)
        if x.layout == IN_SHARED_MEMORY:
            self.held[op.result] = self.shared[x].read(target)
        else:
            (self.held[op.result],) = convert(self.mapping, [self.held[x]], self.layout(x), target)

    def _take(self, op: ir.Op) -> None:
        registers, layouts = [*map(self.registers, op.operands)], (op.operands[0], op.result)
        self.held[op.result] = self._takes.lower(op, registers, *map(self.layout, layouts))

    def _combine(self, op: ir.Op) -> None:
        (region,), first = op.regions, op.operands[0]

        def combine(
            known: Mapping[ir.Op, ir.Value], left: ir.Values, right: ir.Values
        ) -> ir.Values:
            self.held.update(zip(region.params, ([x] for x in (*left, *right)), strict=True))
            self.held.update({x.result: [value] for x, value in known.items()})
            self._run([x for x in region.ops if x not in known])
            return [self.scalar(x) for x in region.results]

        combiners = partial(combine, {}), partial(combine, index_comparisons(op))
        combination = Combination(self.mapping, op, *combiners)
        method = combination.reduce if op.name == "reduce" else combination.scan
        tiles = [self.registers(x) for x in op.operands]
        results = method(tiles, self.layout(first), axis_bits(first.shape, op.attrs["axis"]))
        self.held.update(zip(op.results, results, strict=True))

    def _asm(self, op: ir.Op) -> None:
        """A user's inline assembly runs once for each register."""
        inputs, types = [*map(self.registers, op.operands)], [(x.dtype, ()) for x in op.results]
        outputs = [
            ir.emit("asm", [x[i] for x in inputs], types, **op.attrs).results
            for i in range(len(self.layout(op.results[0]).indices))
        ]
        self.held.update(zip(op.results, zip(*outputs, strict=True), strict=True))

    def _barrier(self, op: ir.Op) -> None:
        if self._has_volatile:  # other programs may take such an access as a signal
            ir.emit("fence", order=ir.Order.ACQ_REL)
        if self.mapping.threads > 1:
            ir.emit("thread_barrier", among=self.mapping.barrier_scope)

    def _scratch(self, op: ir.Op) -> None:
        buffer = self.accesses.scratch[op.result] = self.mapping.allocate(op.attrs["bytes"])
        self.held[op.result] = ir.emit("generic_address", [buffer], [(ir.I64, ())]).results

    def _access_layout(self, op: ir.Op) -> Layout:
        return self.layout(ir.Access.split(op.operands)[0].offsets)

    def _load(self, op: ir.Op) -> None:
        self.held[op.result] = self.accesses.load(op, self._access_layout(op))

    def _store(self, op: ir.Op) -> None:
        self.accesses.store(op, self._access_layout(op))

    def _atomic(self, op: ir.Op) -> None:
        is_used = op.result in self._uses
        self.held[op.result] = self.accesses.atomic(op, self._access_layout(op), is_used)

    def _shared_buffer(self, op: ir.Op) -> None:
        buffer = buffer_of(op.result)
        along, across = buffer.index_bits
        order = swizzled_order(along, across, buffer.element.size) if across else along
        tile = SharedTile.allocate(self.mapping, buffer.element, order, buffer.stages)
        self.shared[op.result], self.held[op.result] = tile, [tile.buffer]

    def stage_of(self, buffer: ir.Value, stage: ir.Value) -> SharedTile:
        return replace(self.shared[buffer], stage=self.scalar(stage))

    def _copy_to_shared(self, op: ir.Op) -> None:
        layout, target = self._access_layout(op), self.stage_of(*op.operands[-2:])
        if not self.accesses.copy_async(op, layout, target):
            target.write(self.accesses.load(op, layout), layout)

    def _shared_tile(self, op: ir.Op) -> None:
        self.shared[op.result] = self.stage_of(*op.operands)

    def _flatten(self, op: ir.Op, values: ir.Values) -> list[ir.Value]:
        """The registers of values that become the results of a loop or branch."""
        registers: list[ir.Value] = []
        for value, result in zip(values, op.results, strict=True):
            held = self.registers(value)
            registers += words.pack(held) if result in self._packed else held
        return registers

    def _unflatten(self, op: ir.Op, values: ir.Values, registers: Registers) -> None:
        rest = iter(registers)
        for value, result in zip(values, op.results, strict=True):
            held: list[ir.Value] = []
            while len(held) < len(self.layout(result).indices):
                word = next(rest)
                held += words.unpack([word], value.dtype) if result in self._packed else [word]
            self.held[value] = held

    def _yielded(self, op: ir.Op, block: ir.Block) -> Registers:
        self._block(block)
        return self._flatten(op, block.results)

    def _for(self, op: ir.Op) -> None:
        (body,) = op.regions

        def iteration(index: ir.Value, carried: Registers) -> Registers:
            self.held[body.params[0]] = [index]
            self._unflatten(op, body.params[1:], carried)
            return self._yielded(op, body)

        for take in op.nested():  # what the loop makes is not held yet
            if take.name == "take" and (x := take.operands[0]) in self.held:
                self._takes.write_ahead(take, self.held[x], *map(self.layout, (x, take.result)))
        start, stop, step = map(self.scalar, op.operands[:3])
        final = ir.for_(start, stop, step, self._flatten(op, op.operands[3:]), iteration)
        self._unflatten(op, op.results, final)

    def _while(self, op: ir.Op) -> None:
        test, body = op.regions

        def goes_on(carried: Registers) -> ir.Value:
            self._unflatten(op, test.params, carried)
            self._block(test)
            return self.scalar(*test.results)

        def iteration(carried: Registers) -> Registers:
            self._unflatten(op, body.params, carried)
            return self._yielded(op, body)

        final = ir.while_(self._flatten(op, op.operands), goes_on, iteration)
        self._unflatten(op, op.results, final)

    def _if(self, op: ir.Op) -> None:
        branches = (partial(self._yielded, op, region) for region in op.regions)
        self._unflatten(op, op.results, ir.if_(self.scalar(op.operands[0]), *branches))

    def _role(self, block: ir.Block, warps: int) -> None:
        self._is_first_warp: ir.Value = ir.TRUE
        if self._elects and warps > 1:
            # After a shuffle, the assembler knows that a warp agrees, and keeps its code short.
            (warp,) = words.shuffle([self.mapping.local_id() >> log2(WARP)], ir.constant(0, ir.U32))
            self._is_first_warp = ir.equal(warp, 0)
        self._block(block)

    def _roles(self, op: ir.Op) -> None:
        roles: tuple[Role, ...] = op.attrs["roles"]
        pairs = zip(roles, op.regions, strict=True)
        block_ir.roles({role: partial(self._role, region, role.warps) for role, region in pairs})

    def _elected(self, op: ir.Op) -> None:
        is_elected = ir.emit("elect", [self._is_first_warp], [(ir.BOOL, ())]).result
        ir.if_(is_elected, partial(self._block, op.regions[0]))
