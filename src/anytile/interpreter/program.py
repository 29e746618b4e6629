"""Runs a function, one program at a time. A program that waits lets the others run."""

import itertools
import math
import sys
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from anytile import ir
from anytile.errors import CompileError, KernelAssertionError
from anytile.interpreter import memory, tiles
from anytile.interpreter.arithmetic import evaluate
from anytile.interpreter.casts import Array
from anytile.interpreter.deadlocks import MOST_RESIDENT, Watchdog
from anytile.interpreter.memory import Memory, Region

Arrays = Sequence[Array]
Steps = Generator[ir.Op, None, Arrays]  # it yields each loop that it waits in

_SPINS = 64  # after which a loop lets others run, even if it polls something new each time


class _Halt(Exception):
    pass


def _indices(start: Array, stop: Array, step: Array) -> Iterator[Array]:
    indices = range(int(start), int(stop), int(step)) if step else ()
    return (np.array(index, start.dtype) for index in indices)


def _bytes_of(values: Mapping[ir.Value, Array], wanted: Iterable[ir.Value]) -> bytes:
    return b"".join(values[x].tobytes() for x in wanted if x in values)


@dataclass
class _Resident:
    """A program that has started."""

    program: tuple[int, ...]
    values: dict[ir.Value, Array]
    steps: Steps
    wait: ir.Op | None = None


class Interpreter(ir.Dispatcher[Arrays | None]):
    """Each operation with effects or regions is run by its rule.

    An out-of-bounds access gives zero or is dropped, and is listed in `out_of_bounds`.
    `routines` are the functions that `call` names.
    """

    def __init__(self, routines: Mapping[str, ir.Function] | None = None) -> None:
        self.memory = Memory()
        self.routines = routines or {}
        self.out_of_bounds: list[ir.Op] = []
        self.exceeded: dict[ir.Op, set[str]] = {}  # the arguments that each of those left
        self._names: dict[ir.Number, str] = {}  # of the arguments, by their MEMORY
        self.printed: list[str] = []
        self.values: dict[ir.Value, Array] = {}
        self.grid: Sequence[int] = (1, 1, 1)
        self.program: tuple[int, ...] = (0, 0, 0)

    def launch(
        self, function: ir.Function, grid: Sequence[int], arguments: Sequence[Region | ir.Number]
    ) -> None:
        self.grid = (*grid, 1, 1)[:3]
        numbers = [self.memory.add(x) if isinstance(x, Region) else x for x in arguments]
        pairs = zip(numbers, function.parameters, strict=True)
        self._names = {number: x.name for number, x in pairs if x.dtype is ir.MEMORY}
        with np.errstate(all="ignore"):
            arrays = [
                np.array(number, parameter.dtype.numpy)
                for number, parameter in zip(numbers, function.parameters, strict=True)
            ]
            waits = ir.Waits(function)
            programs = (
                _Resident(program[::-1], {}, self._steps(function.body, arrays, waits))
                for program in itertools.product(*map(range, reversed(self.grid)))
            )
            self._run_in_rounds(programs, waits)

    def _run_in_rounds(self, programs: Iterator[_Resident], waits: ir.Waits) -> None:
        waiting: list[_Resident] = []
        watchdog, unstarted = Watchdog(self.memory.regions), math.prod(self.grid)

        def state() -> Hashable:
            each = ((x.program, x.wait, _bytes_of(x.values, waits.state)) for x in waiting)
            return hash(frozenset(each))

        while waiting or unstarted:
            while unstarted and len(waiting) < MOST_RESIDENT:
                unstarted -= 1
                waiting += filter(self._resume, [next(programs)])
            # Each round turns back, so that a chain of waits in either order takes few.
            waiting = list(filter(self._resume, reversed(waiting)))
            if waiting and (wait := min(waiting, key=lambda x: x.program).wait):
                watchdog.check(state, wait.location, unstarted)

    def _resume(self, resident: _Resident) -> bool:
        """Gives whether it waits, rather than having ended."""
        self.program, self.values = resident.program, resident.values
        try:
            resident.wait = next(resident.steps, None)
        except _Halt:
            return False
        return resident.wait is not None

    def _steps(self, block: ir.Block, arguments: Arrays, waits: ir.Waits) -> Steps:
        """As `block`, for one that may wait."""
        if waits.holders.isdisjoint(block.ops):
            return self.block(block, arguments)
        self.values.update(zip(block.params, arguments, strict=True))
        for op in block.ops:
            operands = [self[x] for x in op.operands]
            if op in waits.holders:
                results = yield from self._control_steps(op, operands, waits)
            else:
                results = self.execute(op, operands)
            self.values.update(zip(op.results, map(np.asarray, results), strict=True))
        return [self[x] for x in block.results]

    def _control_steps(self, op: ir.Op, operands: Arrays, waits: ir.Waits) -> Steps:
        if op.name == "if":
            return (yield from self._steps(op.regions[0 if operands[0] else 1], (), waits))
        if op.name == "for":
            carried = operands[3:]
            for index in _indices(*operands[:3]):
                carried = yield from self._steps(op.regions[0], [index, *carried], waits)
            return carried
        (test, body), carried = op.regions, operands
        polls, polled, spins = [x.result for x in waits.loops.get(op, ())], None, 0
        while (yield from self._steps(test, carried, waits))[0]:
            before, polled, spins = polled, _bytes_of(self.values, polls), spins + 1
            if polls and (polled == before or spins % _SPINS == 0):
                yield op
            carried = yield from self._steps(body, carried, waits)
        return carried

    def __getitem__(self, value: ir.Value) -> Array:
        if isinstance(value, ir.Constant):
            return np.full(value.shape, value.value, value.dtype.numpy)
        return self.values[value]

    def block(self, block: ir.Block, arguments: Arrays = ()) -> Arrays:
        self.values.update(zip(block.params, arguments, strict=True))
        for op in block.ops:
            results = self.execute(op, [self[x] for x in op.operands])
            self.values.update(zip(op.results, map(np.asarray, results), strict=True))
        return [self[x] for x in block.results]

    def execute(self, op: ir.Op, operands: Arrays) -> Arrays:
        if op.name in ir.ELEMENTWISE:
            return [evaluate(op.name, op.operands[-1].dtype, operands, op.attrs)]
        if op.name in tiles.PURE_RULES:
            return [tiles.PURE_RULES[op.name](op, *operands)]
        return self.rules[op.name](self, op, *operands) or ()

    @ir.rule("program_id")
    def run_program_id(self, op: ir.Op) -> Arrays:
        return [np.array(self.program[op.attrs["axis"]], np.int32)]

    @ir.rule("num_programs")
    def run_num_programs(self, op: ir.Op) -> Arrays:
        return [np.array(self.grid[op.attrs["axis"]], np.int32)]

    @ir.rule("for")
    def run_for(self, op: ir.Op, start: Array, stop: Array, step: Array, *initial: Array) -> Arrays:
        carried: Arrays = initial
        for index in _indices(start, stop, step):
            carried = self.block(op.regions[0], [index, *carried])
        return carried

    @ir.rule("while")
    def run_while(self, op: ir.Op, *initial: Array) -> Arrays:
        (test, body), carried = op.regions, list(initial)
        while self.block(test, carried)[0]:
            carried = list(self.block(body, carried))
        return carried

    @ir.rule("if")
    def run_if(self, op: ir.Op, condition: Array) -> Arrays:
        return self.block(op.regions[0 if condition else 1])

    @ir.rule("halt")
    def run_halt(self, op: ir.Op) -> None:
        raise _Halt

    def _combiner(self, op: ir.Op) -> Callable[[Arrays, Arrays], Arrays]:
        def combine(left: Arrays, right: Arrays) -> Arrays:
            results = self.block(op.regions[0], [*left, *right])
            return [np.broadcast_to(x, left[0].shape) for x in results]

        return combine

    @ir.rule("reduce")
    def run_reduce(self, op: ir.Op, *operands: Array) -> Arrays:
        return tiles.reduce(operands, self._combiner(op), **op.attrs)

    @ir.rule("scan")
    def run_scan(self, op: ir.Op, *operands: Array) -> Arrays:
        return tiles.scan(operands, self._combiner(op), **op.attrs)

    def _lanes(self, op: ir.Op) -> tuple[Array, Array, Array]:
        """The addresses that `op` touches, the lanes that do so, and the lanes that are live."""
        access, data = ir.Access.split(op.operands)
        offsets, live = np.add(self[access.start], self[access.offsets]), self[access.mask]
        for axis, index in enumerate(np.indices(access.shape, np.int64, sparse=True)):
            offsets = offsets + index * self[access.strides[axis]]
            live = live & (self[access.lows[axis]] <= index) & (index < self[access.highs[axis]])
        size, writes = data[0].dtype.size, op.name != "load"
        addresses, allowed = self.memory.resolve(self[access.base], offsets, size, writes)
        if np.any(outside := live & ~allowed):
            self.out_of_bounds.append(op)
            bases = set(np.broadcast_to(self[access.base], outside.shape)[outside].tolist())
            names = (self._names[x] for x in bases if x in self._names)
            self.exceeded.setdefault(op, set()).update(names)
        touching = np.asarray(live & allowed)
        return addresses[touching], touching, live

    @ir.rule("load")
    def run_load(self, op: ir.Op, *operands: Array) -> Arrays:
        addresses, touching, live = self._lanes(op)
        result = np.where(live, np.zeros_like(operands[-1]), operands[-1])
        result[touching] = memory.read(addresses, op.result.dtype)
        return [result]

    @ir.rule("store")
    def run_store(self, op: ir.Op, *operands: Array) -> None:
        addresses, touching, _ = self._lanes(op)
        memory.write(addresses, operands[-1][touching])

    @ir.rule("atomic")
    def run_atomic(self, op: ir.Op, *operands: Array) -> Arrays:
        addresses, touching, _ = self._lanes(op)
        data = [self[x][touching] for x in ir.Access.split(op.operands)[1]]
        result = np.zeros(op.result.shape, op.result.dtype.numpy)
        old = result[touching]
        for lane in range(len(addresses)):
            old[lane] = self.update(op, addresses[lane, ...], *(x[lane, ...] for x in data))
        result[touching] = old
        return [result]

    def update(self, op: ir.Op, address: Array, value: Array, *expected: Array) -> Array:
        """Does an atomic operation on one element, and gives its old value."""
        kind, dtype = op.attrs["kind"], op.result.dtype
        old = memory.read(address, dtype)
        if kind in ir.ELEMENTWISE:
            value = evaluate(kind, dtype, [old, value], ir.ELEMENTWISE[kind].attrs)
        if kind != "cas" or old.tobytes() == expected[0].tobytes():
            memory.write(address, value)
        return old

    @ir.rule("scratch")
    def run_scratch(self, op: ir.Op) -> Arrays:
        return [np.array(self.memory.allocate(op.attrs["bytes"]), np.int64)]

    @ir.rule("address")
    def run_address(self, op: ir.Op, base: Array) -> Arrays:
        return [self.memory.resolve(base, np.zeros_like(base), 0, False)[0]]

    @ir.rule("barrier")
    def run_barrier(self, op: ir.Op) -> None:
        """Operations already finish one after another."""

    @ir.rule("print")
    def run_print(self, op: ir.Op, *operands: Array) -> None:
        self.printed.append(op.attrs["render"](self.program, operands))

    @ir.rule("breakpoint")
    def run_breakpoint(self, op: ir.Op, *operands: Array) -> None:
        arrays = [
            self.run_address(op, x)[0] if value.dtype is ir.MEMORY else x
            for value, x in zip(op.operands, operands, strict=True)
        ]
        self.flush()
        op.attrs["stop"](self.program, arrays)

    def flush(self) -> None:
        """Shows what has been printed so far."""
        sys.stdout.write("".join(self.printed))
        self.printed.clear()

    @ir.rule("assert")
    def run_assert(self, op: ir.Op, condition: Array) -> None:
        if not condition.all():
            raise KernelAssertionError(op.attrs["message"], op.location)

    @ir.rule("raise")
    def run_raise(self, op: ir.Op, *operands: Array) -> None:
        raise op.attrs["error"](self.program, operands)

    def _machine_lanes(self, op: ir.Op, address: Array, offset: Array, data: ir.Value) -> Array:
        addresses = np.asarray(np.add(address, offset))
        if data.shape and not offset.shape:
            addresses = addresses + np.arange(data.count) * data.dtype.size
        assert self.memory.holds(addresses, data.dtype.size, op.name != "read"), (
            f"out of bounds: {op}"
        )
        return addresses

    @ir.rule("read")
    def run_read(self, op: ir.Op, address: Array, offset: Array) -> Arrays:
        return [memory.read(self._machine_lanes(op, address, offset, op.result), op.result.dtype)]

    @ir.rule("write")
    def run_write(self, op: ir.Op, address: Array, offset: Array, value: Array) -> None:
        memory.write(self._machine_lanes(op, address, offset, op.operands[-1]), value)

    @ir.rule("update")
    def run_update(self, op: ir.Op, address: Array, *data: Array) -> Arrays:
        address = self._machine_lanes(op, address, np.zeros_like(address), op.result)
        return [self.update(op, address, *data)]

    @ir.rule("call")
    def run_call(self, op: ir.Op, *arguments: Array) -> None:
        self.block(self.routines[op.attrs["symbol"]].body, arguments)

    @ir.rule("asm")
    def run_asm(self, op: ir.Op, *operands: Array) -> None:
        raise CompileError("inline assembly cannot be interpreted", op.location)

    @ir.rule("prefetch")
    def run_prefetch(self, op: ir.Op, address: Array, offset: Array) -> None:
        """Only a hint."""
