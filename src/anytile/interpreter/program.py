"""Runs a function, one program at a time."""

import itertools
import sys
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from anytile import ir
from anytile.errors import CompileError, KernelAssertionError
from anytile.interpreter import memory, tiles
from anytile.interpreter.arithmetic import evaluate
from anytile.interpreter.casts import Array
from anytile.interpreter.memory import Memory, Region

Arrays = Sequence[Array]


class _Halt(Exception):
    pass


class Interpreter:
    """An operation with effects or regions is run by the method named `run_` and its name.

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
            for program in itertools.product(*map(range, reversed(self.grid))):
                self.program = program[::-1]
                try:
                    self.block(function.body, arrays)
                except _Halt:
                    continue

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
        return getattr(self, f"run_{op.name}")(op, *operands) or ()

    def run_program_id(self, op: ir.Op) -> Arrays:
        return [np.array(self.program[op.attrs["axis"]], np.int32)]

    def run_num_programs(self, op: ir.Op) -> Arrays:
        return [np.array(self.grid[op.attrs["axis"]], np.int32)]

    def run_for(self, op: ir.Op, start: Array, stop: Array, step: Array, *initial: Array) -> Arrays:
        carried: Arrays = initial
        for index in range(int(start), int(stop), int(step)) if step else ():
            carried = self.block(op.regions[0], [np.array(index, start.dtype), *carried])
        return carried

    def run_while(self, op: ir.Op, *initial: Array) -> Arrays:
        (test, body), carried = op.regions, list(initial)
        while self.block(test, carried)[0]:
            carried = list(self.block(body, carried))
        return carried

    def run_if(self, op: ir.Op, condition: Array) -> Arrays:
        return self.block(op.regions[0 if condition else 1])

    def run_halt(self, op: ir.Op) -> None:
        raise _Halt

    def _combiner(self, op: ir.Op) -> Callable[[Arrays, Arrays], Arrays]:
        def combine(left: Arrays, right: Arrays) -> Arrays:
            results = self.block(op.regions[0], [*left, *right])
            return [np.broadcast_to(x, left[0].shape) for x in results]

        return combine

    def run_reduce(self, op: ir.Op, *operands: Array) -> Arrays:
        return tiles.reduce(operands, self._combiner(op), **op.attrs)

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

    def run_load(self, op: ir.Op, *operands: Array) -> Arrays:
        addresses, touching, live = self._lanes(op)
        result = np.where(live, np.zeros_like(operands[-1]), operands[-1])
        result[touching] = memory.read(addresses, op.result.dtype)
        return [result]

    def run_store(self, op: ir.Op, *operands: Array) -> None:
        addresses, touching, _ = self._lanes(op)
        memory.write(addresses, operands[-1][touching])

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

    def run_scratch(self, op: ir.Op) -> Arrays:
        return [np.array(self.memory.allocate(op.attrs["bytes"]), np.int64)]

    def run_address(self, op: ir.Op, base: Array) -> Arrays:
        return [self.memory.resolve(base, np.zeros_like(base), 0, False)[0]]

    def run_barrier(self, op: ir.Op) -> None:
        """Operations already finish one after another."""

    def run_print(self, op: ir.Op, *operands: Array) -> None:
        self.printed.append(op.attrs["render"](self.program, operands))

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

    def run_assert(self, op: ir.Op, condition: Array) -> None:
        if not condition.all():
            raise KernelAssertionError(op.attrs["message"], op.location)

    def _machine_lanes(self, op: ir.Op, address: Array, offset: Array, data: ir.Value) -> Array:
        addresses = np.asarray(np.add(address, offset))
        if data.shape and not offset.shape:
            addresses = addresses + np.arange(data.count) * data.dtype.size
        assert self.memory.holds(addresses, data.dtype.size, op.name != "read"), (
            f"out of bounds: {op}"
        )
        return addresses

    def run_read(self, op: ir.Op, address: Array, offset: Array) -> Arrays:
        return [memory.read(self._machine_lanes(op, address, offset, op.result), op.result.dtype)]

    def run_write(self, op: ir.Op, address: Array, offset: Array, value: Array) -> None:
        memory.write(self._machine_lanes(op, address, offset, op.operands[-1]), value)

    def run_update(self, op: ir.Op, address: Array, *data: Array) -> Arrays:
        address = self._machine_lanes(op, address, np.zeros_like(address), op.result)
        return [self.update(op, address, *data)]

    def run_call(self, op: ir.Op, *arguments: Array) -> None:
        self.block(self.routines[op.attrs["symbol"]].body, arguments)

    def run_asm(self, op: ir.Op, *operands: Array) -> None:
        raise CompileError("inline assembly cannot be interpreted", op.location)

    def run_prefetch(self, op: ir.Op, address: Array, offset: Array) -> None:
        """Only a hint."""
