"""In: one program's tile IR, oriented. Out: its loops, over scalars and machine vectors."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

from anytile import ir
from anytile.cpu import amx, interrupts
from anytile.cpu import job as jobs
from anytile.cpu.accesses import Lowered, LoweredAccess, has_rows, is_view
from anytile.cpu.batch_reduce import BatchReduce
from anytile.cpu.combining import Combination, Extreme
from anytile.cpu.dead_rows import repeat_last_row, rows_needed
from anytile.cpu.dot import Product
from anytile.cpu.frame import CACHE_LINE, Frame, carried_bytes
from anytile.cpu.gathered_rows import LoweredRows
from anytile.cpu.lookahead import indexed_rows, prefetch_ahead
from anytile.cpu.matmul_loops import matmul_loops, row_bounds
from anytile.cpu.packing import Right
from anytile.cpu.plan import CHEAP, Plan, transposes
from anytile.cpu.products import method_for
from anytile.cpu.take import Taken
from anytile.cpu.tiles import (
    ZERO,
    Broadcast,
    Buffer,
    Elementwise,
    Iota,
    Memo,
    Point,
    Tile,
    Uniform,
    Vector,
    fill,
    inner_axis,
    machine_type,
    whole,
)
from anytile.cpu.transpose import transpose
from anytile.cpu.views import LoweredView
from anytile.cpu.waits import WaitLowering
from anytile.errors import CompileError

Homes = Sequence[Buffer | None]  # where each carried value is kept, unless in registers

_COLUMNS_AT_ONCE = 128  # each visit to a row should take several lines, as its page may be cold
_LONG_CHAIN, _LONG_ROW = range(16, 32), 256  # a longer chain would spill


class _Addresses(Tile):
    def __init__(self, job: ir.Value, memories: Tile) -> None:
        super().__init__(ir.I64, memories.shape, memories.sources)
        self.job = job
        self.memories = memories

    def _compute(self, point: Point, memo: Memo) -> ir.Value:
        return ir.read(self.job, self.memories.lanes(point, memo), ir.I64, point.shape)


def _same_row(load: ir.Op, writer: ir.Op) -> bool:
    """Whether `writer` stores each lane of one row just where `load` read it."""
    if writer.name != "store" or not is_view(writer) or len(load.result.shape) != 1:
        return False
    a, b = (ir.Access.split(op.operands)[0] for op in (load, writer))
    is_alike = load.result.dtype.size == writer.operands[-1].dtype.size
    place, other = ((x.base, x.start, x.strides, x.shape) for x in (a, b))
    return is_alike and place == other


class ProgramLowering(ir.Rewriter, ir.Dispatcher[Sequence[Lowered] | None]):
    """Each operation that is not elementwise is lowered by its rule."""

    def __init__(
        self,
        function: ir.Function,
        frame: Frame,
        waits: WaitLowering,
        program: ir.Values,
        grid: ir.Values,
        fuel: ir.Value,
        batches: Mapping[ir.Op, BatchReduce],
    ) -> None:
        super().__init__(function)
        self.frame = frame
        self.waits = waits
        self.plan = Plan(function)
        self.program = program
        self.grid = grid
        self._batches = batches
        self._fuel = fuel  # every loop and branch carries it, as its last register
        self._next_homes: dict[ir.Value, tuple[Buffer, ir.Value]] = {}  # of yielded values
        self._overwritten: dict[ir.Op, list[Buffer]] = {}  # what each store reads and replaces
        self._packed: dict[ir.Op, Right] = {}  # the right operands that their loops do not change
        self._row_bounds = {it.dot: x for it in matmul_loops(function) if (x := row_bounds(it))}
        self._rows_needed: dict[ir.Op, ir.Value] = {}  # of those dots
        self._is_last: dict[ir.Op, ir.Value] = {}  # whether a batched dot's loop is about to end
        self._indexed_rows = indexed_rows(function)
        self._communicates = bool(waits.loops) or any(map(ir.is_strong, function.body.walk()))

    def run_program(self, arguments: ir.Values) -> ir.Value:
        """Gives the fuel that is left."""
        return self._run(self.function.body, (), arguments)[-1]

    def __getitem__(self, value: ir.Value) -> Lowered:
        if not isinstance(value, ir.Constant):
            return self.values[value]
        scalar = ir.constant(value.value, machine_type(value.dtype))
        return Uniform(scalar, value.shape) if value.shape else scalar

    def inline(self, block: ir.Block, arguments: Sequence[Lowered] = ()) -> Sequence[Lowered]:
        self.waits.record(block.params, arguments)
        return super().inline(block, arguments)

    def rewrite(self, op: ir.Op, operands: Sequence[Lowered]) -> Sequence[Lowered]:
        self.frame.position = self.plan.positions.get(op, self.frame.position)
        if op.name not in (*ir.ELEMENTWISE, "reduce", "for", "while"):
            operands = [self._out_of_registers(op, x) for x in operands]
        if op.name not in ir.ELEMENTWISE:
            results = self.rules[op.name](self, op, *operands) or ()
            self.waits.record(op.results, results)
            return results
        if not op.result.shape:
            return super().rewrite(op, operands)
        return self._recipe(op, Elementwise(op.name, op.result.dtype, operands, **op.attrs))

    def _out_of_registers(self, op: ir.Op, x: Lowered) -> Lowered:
        if not isinstance(x, Tile) or x.least_width == 1:
            return x
        return self.frame.copy(
            x, max((self.plan.last_read.get(y, 0) for y in op.results), default=0)
        )

    def _buffer_for(self, value: ir.Value) -> Buffer:
        return self.frame.buffer(*value.type, self.plan.last_read[value])

    def _destination(self, value: ir.Value, aligned: Tile, *moved: Tile) -> Buffer:
        """The next iteration's home for `value`, if it is free to take it now, or a new buffer."""
        if value in self._next_homes:
            home, param = self._next_homes[value]
            is_safe = aligned.sources.get(home, True) and not any(home in x.sources for x in moved)
            if is_safe and self.plan.last_read[param] <= self.frame.position:
                return home
        return self._buffer_for(value)

    def _recipe(self, op: ir.Op, tile: Tile) -> list[Lowered]:
        if not tile.shape:
            return [tile.lanes(Point(()))]
        if op.result not in self.plan.stored:
            return [tile]
        buffer = self._destination(op.result, tile)
        if isinstance(tile, Broadcast) and transposes(op):
            return [transpose(buffer, tile, self.frame.lanes)]
        # A long chain of operations needs more vectors at once to hide its latency.
        is_long = self.plan.costs.get(op.result, 0) in _LONG_CHAIN and tile.shape[-1] >= _LONG_ROW
        is_wide = is_long and self.frame.registers > 16
        return [fill(buffer, tile, self.frame.width * (4 if is_wide else 1))]

    @ir.rule("program_id")
    def _program_id(self, op: ir.Op) -> ir.Values:
        return [ir.cast(self.program[op.attrs["axis"]], ir.I32)]

    @ir.rule("num_programs")
    def _num_programs(self, op: ir.Op) -> ir.Values:
        return [ir.cast(self.grid[op.attrs["axis"]], ir.I32)]

    @ir.rule("iota")
    def _iota(self, op: ir.Op) -> list[Lowered]:
        return self._recipe(op, Iota(*op.result.type, {}))

    @ir.rule("broadcast_in_dim")
    def _broadcast_in_dim(self, op: ir.Op, x: Lowered) -> list[Lowered]:
        if not isinstance(x, Tile):
            return self._recipe(op, Uniform(x, op.result.shape))
        return self._recipe(op, Broadcast(x, op.result.shape, op.attrs["axes"]))

    @ir.rule("reshape")
    def _reshape(self, op: ir.Op, x: Tile) -> list[Lowered]:
        offset = self.frame.copy(x, self.plan.last_read[op.result]).offset
        return [Buffer.dense(x.dtype, op.result.shape, self.frame.arena, offset)]

    @ir.rule("take")
    def _take(self, op: ir.Op, x: Tile, *indices: Lowered) -> list[Lowered]:
        if not isinstance(x, Buffer):
            x = self.frame.copy(x, self.plan.last_read.get(op.result, 0))
        tiles = [i if isinstance(i, Tile) else Uniform(i, ()) for i in indices]
        return self._recipe(op, Taken(x, tiles))

    def _combination(self, op: ir.Op, tiles: Sequence[Tile], width: int) -> Combination:
        return Combination(op, tiles, lambda a, b: self.inline(op.regions[0], [*a, *b]), width)

    @ir.rule("reduce")
    def _reduce(self, op: ir.Op, *tiles: Tile) -> Sequence[Lowered]:
        # Where there is little else to do, more accumulators hide the combination's latency.
        cost = 0 if op.operands[0] in self.plan.stored else self.plan.costs.get(op.operands[0], 0)
        is_light = len(tiles) == 1 and cost <= 2 * CHEAP
        width = max(self.frame.width * (2 if is_light else 1), *(x.least_width for x in tiles))
        is_down_columns = op.attrs["axis"] != inner_axis(tiles[0].shape)
        if is_light and is_down_columns and len(op.regions[0].ops) == 1:
            width = max(width, _COLUMNS_AT_ONCE)
        combination = self._combination(op, tiles, width)
        if is_light and Extreme.suits(op):
            narrow = max(self.frame.lanes, tiles[0].least_width)
            combination = Extreme(op, self._combination(op, tiles, narrow), width)
        if not op.results[0].shape:
            return combination.reduce_row((ZERO,))
        combination.reduce(results := [self._buffer_for(x) for x in op.results])
        return results

    @ir.rule("scan")
    def _scan(self, op: ir.Op, *tiles: Tile) -> Sequence[Lowered]:
        results = [self._buffer_for(x) for x in op.results]
        self._combination(op, tiles, self.frame.lanes).scan(results)
        return results

    @ir.rule("dot")
    def _dot(self, op: ir.Op, a: Tile, b: Tile, accumulator: Tile) -> list[Lowered]:
        needed = self._rows_needed.get(op)
        if batch := self._batches.get(op):
            batch.add(self._next_homes[op.result][0], a, b, needed, self._is_last[op])
            return [accumulator]
        result = self._destination(op.result, accumulator, a, b)
        right = self._packed.get(op) or self._right(op, b)
        product = amx.AmxProduct if right.method.is_amx else Product
        product(result, a, right, accumulator, needed).build()
        return [result]

    def _right(self, dot: ir.Op, b: Tile) -> Right:
        return Right(self.frame, method_for(self.frame.machine, *dot.operands), b)

    def _pack_invariant_operands(self, body: ir.Block) -> None:
        for op in body.ops:
            b = self.values.get(op.operands[1]) if op.name == "dot" else None  # if made already
            if isinstance(b, Tile) and b.least_width == 1:
                self._packed[op] = self._right(op, b)
                self._packed[op].keep_packed(self.plan.positions[body])

    @ir.rule("load")
    def _load(self, op: ir.Op, *operands: Lowered) -> list[Lowered]:
        ir.fence_before(op.attrs["order"])
        loaded = self._read(op, operands)
        ir.fence_after(op.attrs["order"])
        return loaded

    def _read(self, op: ir.Op, operands: Sequence[Lowered]) -> list[Lowered]:
        plan, until = self.plan, self.plan.last_read.get(op.result, 0)
        if not has_rows(op):
            return [LoweredAccess(self.frame, op, operands).load(until)]
        writer = plan.first_conflict(op)
        spans_wait = any(plan.positions[op] < plan.positions[x] <= until for x in self.waits.loops)
        if not is_view(op):
            rows = LoweredRows(self.frame, op, operands)
            may_borrow = not writer and not spans_wait
            return [rows.load_in_place(until, plan.has_dots) if may_borrow else rows.load(until)]
        if path := self._indexed_rows.get(op):
            prefetch_ahead(self.frame, op, path, self.__getitem__)
        view = LoweredView(self.frame, op, operands)
        is_updated = writer and plan.positions[writer] == until and _same_row(op, writer)
        tile = view.load_view(plan, may_borrow=(not writer or bool(is_updated)) and not spans_wait)
        if writer and is_updated:
            self._overwritten.setdefault(writer, []).extend(tile.sources)
        return [tile]

    @ir.rule("store")
    def _store(self, op: ir.Op, *operands: Lowered) -> None:
        ir.fence_before(op.attrs["order"])
        if not has_rows(op):
            return LoweredAccess(self.frame, op, operands).store()
        if not is_view(op):
            return LoweredRows(self.frame, op, operands).store_in_place()
        value = operands[-1]
        if not all(value.sources.get(x, True) for x in self._overwritten.get(op, ())):
            value = self.frame.copy(value)
        may_stream = self.frame.streams and not self._communicates and self.plan.is_write_only(op)
        LoweredView(self.frame, op, operands).store_view(value, may_stream, self.plan.is_busy)

    @ir.rule("atomic")
    def _atomic(self, op: ir.Op, *operands: Lowered) -> list[Lowered]:
        until = self.plan.last_read.get(op.result, 0)
        return [LoweredAccess(self.frame, op, operands).atomic(until)]

    @ir.rule("scratch")
    def _scratch(self, op: ir.Op, address: ir.Value | None = None) -> ir.Values:
        frame, size = self.frame, op.attrs["bytes"]
        record = frame.reserve(CACHE_LINE + (0 if address else size), math.inf)
        start = address or frame.arena + (record + CACHE_LINE)
        for field, value in enumerate(jobs.Record(start, start, start + size, ir.as_i64(1))):
            ir.write(frame.arena, record + 8 * field, value)
        return [frame.arena + record - frame.job]

    @ir.rule("address")
    def _address(self, op: ir.Op, memory: Lowered) -> list[Lowered]:
        if not isinstance(memory, Tile):
            return [ir.read(self.frame.job, memory, ir.I64)]
        return [self.frame.copy(_Addresses(self.frame.job, memory), self.plan.last_read[op.result])]

    @ir.rule("barrier")
    def _barrier(self, op: ir.Op) -> None:
        if self._communicates:
            ir.emit("fence", order=ir.Order.SEQ_CST)

    @ir.rule("asm")
    def _asm(self, op: ir.Op, *operands: Lowered) -> None:
        raise CompileError("this inline PTX can only run on an NVIDIA GPU", op.location)

    @ir.rule("call")
    def _call(self, op: ir.Op, *scalars: ir.Value) -> None:
        ir.call(op.attrs["symbol"], *scalars)
        amx.configure(self.frame.amx_depth)

    @ir.rule("halt")
    def _halt(self, op: ir.Op) -> None:
        ir.write(self.frame.job, jobs.HALTED, ir.as_i64(1))
        ir.emit("halt")

    def _homes(self, op: ir.Op) -> Homes:
        kept = [not x.shape or self._suits_registers(op, i) for i, x in enumerate(op.results)]
        return [None if k else self._buffer_for(x) for k, x in zip(kept, op.results, strict=True)]

    def _suits_registers(self, op: ir.Op, i: int) -> bool:
        x, body = op.results[i], op.regions[-1]
        size = x.count * max(x.dtype.size, 4)
        is_short = 1 < x.count == max(x.shape) and size <= carried_bytes(self.frame.machine)
        is_light = self.plan.costs.get(body.results[i], 0) <= 2 * CHEAP and not self.plan.is_busy
        return op.name == "for" and is_short and is_light

    def _send_home(self, homes: Homes, values: Sequence[Lowered]) -> ir.Values:
        """Writes each tile to its home, which the others may still read, and gives the rest."""
        pairs = list(zip(homes, values, strict=True))
        registers = [whole(x) if isinstance(x, Tile) else x for home, x in pairs if not home]
        pending = {home: tile for home, tile in pairs if home and tile is not home}
        loop = ir.current_location()
        while pending:
            for home, tile in pending.items():
                is_read = any(
                    home in x.sources for other, x in pending.items() if other is not home
                )
                if not is_read and tile.sources.get(home, True):
                    ir.set_location(tile.location or loop)
                    fill(home, pending.pop(home), self.frame.width)
                    break
            else:
                home = next(h for h, x in pending.items() if x.sources.keys() & pending.keys())
                pending[home] = self.frame.copy(pending[home])
        ir.set_location(loop)
        return registers

    def _run(
        self, block: ir.Block, homes: Homes, arguments: Sequence[Lowered], repeats: bool = True
    ) -> ir.Values:
        results = self.inline(block, arguments)
        self.frame.position = self.plan.positions[block]
        registers, fuel = self._send_home(homes, results), self._fuel - interrupts.cost(block)
        if repeats:
            configure = partial(amx.configure, self.frame.amx_depth)
            fuel = interrupts.refuelled(self.frame.job, fuel, configure)
        return [*registers, fuel]

    @ir.rule("if")
    def _if(self, op: ir.Op, condition: ir.Value) -> list[Lowered]:
        homes, fuel = self._homes(op), self._fuel

        def branch(block: ir.Block) -> ir.Values:
            self._fuel = fuel
            return self._run(block, homes, (), repeats=False)

        registers = ir.if_(condition, *(partial(branch, block) for block in op.regions))
        return self._resume(op, homes, registers)

    def _enter_loop(self, op: ir.Op, initial: Sequence[Lowered]) -> tuple[Homes, ir.Values]:
        homes, body = self._homes(op), op.regions[-1]
        params = body.params[len(body.params) - len(homes) :]
        for home, param, result in zip(homes, params, body.results, strict=True):
            if home and result.op in body.ops:
                self._next_homes[result] = home, param
        self._pack_invariant_operands(body)
        return homes, [*self._send_home(homes, initial), self._fuel]

    @ir.rule("for")
    def _for(
        self, op: ir.Op, start: ir.Value, stop: ir.Value, step: ir.Value, *initial: Lowered
    ) -> list[Lowered]:
        (homes, registers), ops = self._enter_loop(op, initial), op.regions[0].ops
        padded = [x for x in ops if x in self._row_bounds]
        for dot in padded:
            self._rows_needed[dot] = rows_needed(*map(self.__getitem__, self._row_bounds[dot]))

        def body(index: ir.Value, registers: ir.Values) -> ir.Values:
            for dot in filter(self._batches.__contains__, ops):
                self._is_last[dot] = ~ir.range_continues(index, stop, step)
            return self._run(op.regions[0], homes, [index, *self._resume(op, homes, registers)])

        results = self._resume(op, homes, ir.for_(start, stop, step, registers, body))
        for dot in padded:
            sums = self._next_homes[dot.result][0]
            repeat_last_row(sums, self._rows_needed[dot], self.frame.width)
        return results

    @ir.rule("while")
    def _while(self, op: ir.Op, *initial: Lowered) -> list[Lowered]:
        (homes, registers), (test, body) = self._enter_loop(op, initial), op.regions

        def continues(registers: ir.Values) -> ir.Value:
            self.waits.spin(op)
            return self.inline(test, self._resume(op, homes, registers))[0]

        self.waits.enter(op)
        registers = ir.while_(
            registers,
            continues,
            lambda registers: self._run(body, homes, self._resume(op, homes, registers)),
        )
        return self._resume(op, homes, registers)

    def _resume(self, op: ir.Op, homes: Homes, registers: ir.Values) -> list[Lowered]:
        """Goes on from what `op` carries, and gives its values."""
        pending, self._fuel = iter(registers), registers[-1]
        return [
            home or (Vector(next(pending), x.shape) if x.shape else next(pending))
            for home, x in zip(homes, op.results, strict=True)
        ]
