"""Runs a program in NumPy, and refuses one that is out of bounds, racy or endless."""

import itertools
from typing import Any

import numpy as np

from fuzz import arithmetic
from fuzz.arithmetic import Undefined, require, wide
from fuzz.dialects import DIALECTS
from fuzz.model import Array, Buffer, Node, Program, Values, Window, is_float

_MOST_ITERATIONS = 64
_NOBODY, _SEVERAL = -1, -2
_USES = ("load", "store", *arithmetic.COMBINERS)


class _Memory:
    """A buffer, with who has touched each element and how."""

    def __init__(self, buffer: Buffer) -> None:
        self.contents = buffer.contents()
        self.users = np.full(buffer.size, _NOBODY)
        self.uses = np.zeros(buffer.size, np.uint8)
        self.mass: Values | None = None  # the sum of the magnitudes of what is atomically added

    def touch(self, places: Values, user: int, use: str) -> None:
        """Programs may share an element if all load it, or all apply one kind of atomic."""
        users, bit = self.users[places], 1 << _USES.index(use)
        is_alone = (users == _NOBODY) | (users == user)
        require(is_alone | ((self.uses[places] == bit) & (use != "store")))
        self.users[places] = np.where(is_alone, user, _SEVERAL)
        self.uses[places] |= bit

    def update(self, places: Values, values: Values, kind: str) -> None:
        if kind == "store":
            require(len(np.unique(places)) == len(places))
            self.contents[places] = values
            return
        dtype = self.contents.dtype.name
        if is_float(dtype):
            old, new = wide(self.contents[places]), wide(values)
            require((old % 0.25 == 0) & (new % 0.25 == 0))
            if self.mass is None:
                self.mass = np.abs(wide(self.contents))
            self.mass[places] = np.maximum(self.mass[places], np.abs(old))
            np.add.at(self.mass, places, np.abs(new))
            arithmetic.require_exact_sums(self.mass[places], 0.25, dtype)
        arithmetic.COMBINERS[kind].at(self.contents, places, values)


class _Instance:
    """One program of the grid. Running a statement gives the jump that it ended with, if any."""

    def __init__(self, program: Program, memory: dict[str, _Memory], place: Any, number: int):
        self.program, self.memory, self.place, self.number = program, memory, place, number
        self.saturates = DIALECTS[program.language].saturates
        self.names: dict[str, Any] = {}
        self.rounded_products: dict[str, set[float]] = {}  # their magnitudes, by dtype

    def run(self, node: Node) -> Any:
        try:
            if rule := getattr(self, f"_{node.op}", None):
                return rule(node)
            result = arithmetic.compute(node, args := self.each(node.args), self.saturates)
            if node.op in ("add", "sub", "mul") and is_float(node.dtype):
                self.refuse_fusing(node, args, result)
            return result
        except Undefined as error:
            error.node = error.node or node
            raise

    def refuse_fusing(self, node: Node, args: list[Values], result: Values) -> None:
        """A sum may fuse with a product, so it has one right result only if that did not round."""
        rounded = self.rounded_products.setdefault(node.dtype, set())
        if node.op == "mul":
            rounded.update(np.abs(wide(result))[arithmetic.may_round(*args, result)].tolist())
        else:
            require(all(rounded.isdisjoint(np.abs(wide(x)).ravel().tolist()) for x in args))

    def each(self, nodes: tuple[Node, ...]) -> list[Values]:
        return [self.run(node) for node in nodes]

    def _name(self, node: Node) -> Values:
        return self.names[node.attr]

    def _program(self, node: Node) -> Values:
        return np.array(self.place[node.attr], np.int32)

    def _programs(self, node: Node) -> Values:
        return np.array(self.program.grid[node.attr], np.int32)

    def _let(self, node: Node) -> None:
        self.names[node.attr] = self.run(node.args[0])

    _variable = _assign = _let

    def locate(
        self, array: Array, indices: list[Values], mask: Any, is_checked: bool, use: str
    ) -> tuple[_Memory, Values, Values]:
        """The live lanes, and their places in the buffer."""
        mask, *indices = np.broadcast_arrays(mask, *indices)
        inside = np.all([(i >= 0) & (i < n) for i, n in zip(indices, array.shape, strict=True)], 0)
        require(is_checked or inside | ~mask)
        if self.program.language == "tilelang":  # an index that must be negative is from the end
            require([np.any(i >= 0) for i in indices])
        live = mask & inside
        pairs = zip(indices, array.strides, strict=True)
        places = np.asarray(array.offset + sum(i[live].astype(np.int64) * n for i, n in pairs))
        memory = self.memory[array.buffer.name]
        memory.touch(places, self.number, use)
        return memory, live, places

    def load(self, array: Array, indices: Any, mask: Any, is_checked: bool, other: Any) -> Values:
        memory, live, places = self.locate(array, indices, mask, is_checked, "load")
        result = np.full(live.shape, other, array.dtype)
        result[live] = memory.contents[places]
        return result

    def store(
        self, array: Array, indices: Any, mask: Any, is_checked: bool, kind: str, x: Values
    ) -> None:
        memory, live, places = self.locate(array, indices, mask, is_checked, kind)
        memory.update(places, np.broadcast_to(x, live.shape)[live], kind)

    def _gather(self, node: Node) -> Values:
        (array, is_checked), (mask, other, *indices) = node.attr, self.each(node.args)
        return self.load(array, indices, mask, is_checked, other)

    def _scatter(self, node: Node) -> None:
        (array, is_checked, kind), (mask, x, *indices) = node.attr, self.each(node.args)
        self.store(array, indices, mask, is_checked, kind, x)

    def _open(self, node: Node) -> None:
        self.names[node.attr.name] = [int(index) for index in self.each(node.args)]

    def _move(self, node: Node) -> None:
        window, axis = node.attr
        self.names[window.name][axis] += int(self.run(node.args[0]))

    def lanes(self, window: Window) -> list[Values]:
        indices = np.array(self.names[window.name])
        require((indices >= 0) & (indices < 2**16))
        places = np.indices(window.shape, sparse=True)
        return [x + origin for x, origin in zip(places, indices * window.steps, strict=True)]

    def _read(self, node: Node) -> Values:
        window = node.attr
        return self.load(window.array, self.lanes(window), True, window.is_checked, window.padding)

    def _write(self, node: Node) -> None:
        (window, kind), x = node.attr, self.run(node.args[0])
        self.store(window.array, self.lanes(window), True, window.is_checked, kind, x)

    def _block(self, node: Node) -> str | None:
        return next(filter(None, map(self.run, node.args)), None)

    def _if(self, node: Node) -> str | None:
        return self.run(node.args[1 if self.run(node.args[0]) else 2])

    def _break(self, node: Node) -> str:
        return node.op

    _continue = _return = _break

    def _for(self, node: Node) -> str | None:
        (name, step), (start, stop) = node.attr, self.each(node.args[:2])
        require(len(range(start, stop, step)) <= _MOST_ITERATIONS)
        for i in range(start, stop, step):
            self.names[name] = np.array(i, np.int32)
            if (jump := self.run(node.args[2])) in ("break", "return"):
                return jump if jump == "return" else None
        return None

    def _while(self, node: Node) -> str | None:
        for _ in range(_MOST_ITERATIONS):
            jump = self.run(node.args[1]) if self.run(node.args[0]) else "break"
            if jump in ("break", "return"):
                return jump if jump == "return" else None
        raise Undefined


def evaluate(program: Program) -> dict[str, Values]:
    """What each buffer holds after the launch."""
    memory = {buffer.name: _Memory(buffer) for buffer in program.buffers()}
    with np.errstate(all="ignore"):
        for number, place in enumerate(itertools.product(*map(range, program.grid))):
            _Instance(program, memory, place, number).run(program.body)
    return {name: each.contents for name, each in memory.items()}
