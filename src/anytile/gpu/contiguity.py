"""Finds how values change along each axis, which tells where a gather may move whole vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from anytile import ir, passes

ENDLESS = 1 << 30
PROGRAMS = -1  # the axis that stands for axis 0 of the grid, after those of the tile


class Run(NamedTuple):
    """Each aligned group of `length` elements starts at a multiple of `divisor` and rises by
    `step`, wrapping as its type does. Where `length` is 1, `step` is only a likelihood."""

    length: int = 1
    step: int | None = None
    divisor: int = 1

    def divisor_at(self, length: int) -> int:
        """The divisor of the starts of shorter groups."""
        if length >= self.length or not self.step:
            return self.divisor
        return min(self.divisor, _power_in(length * self.step))

    def cut(self, length: int) -> Run:
        return Run(min(length, self.length), self.step, self.divisor_at(length))

    @property
    def equal_length(self) -> int:
        return self.length if self.step == 0 else 1


def _power_in(number: int) -> int:
    return min(number & -number, ENDLESS) or ENDLESS


def _meet(a: Run, b: Run) -> Run:
    length = min(a.length, b.length) if a.step == b.step else 1
    divisor = min(a.divisor_at(length), b.divisor_at(length))
    return Run(length, a.step if a.step == b.step else None, divisor)


def _unwrapped(a: Run) -> Run:
    """Groups that cannot straddle the end of their type's range, as they are aligned."""
    if not a.step:
        return a
    return a.cut(max(a.divisor // a.step, 1) if a.step == _power_in(a.step) else 1)


def _sum(a: Run, b: Run, sign: int) -> Run:
    length = min(a.length, b.length)
    step = None if a.step is None or b.step is None else a.step + sign * b.step
    return Run(length, step, min(a.divisor_at(length), b.divisor_at(length)))


def _scaled(a: Run, factor: int) -> Run:
    step = None if a.step is None else a.step * factor
    return Run(a.length, step, min(a.divisor * _power_in(factor), ENDLESS))


def _below(rising: Run, bound: Run) -> Run | None:
    """`rising < bound` changes only between groups that both are aligned to."""
    if rising.step != 1 or bound.step != 0:
        return None
    return Run(min(_unwrapped(rising).length, bound.length, bound.divisor), 0)


def _by_constant(rule: Callable[[Run, int], Run | None]) -> Callable[..., Run | None]:
    def apply(op: ir.Op, a: Run, b: Run) -> Run | None:
        number = op.operands[1]
        return rule(a, number.value) if isinstance(number, ir.Constant) else None

    return apply


def _cast(op: ir.Op, a: Run) -> Run | None:
    source, to = op.operands[0].dtype, op.result.dtype
    if not (source.is_integer and to.is_integer) or op.attrs["saturate"]:
        return None
    return a if to.bits <= source.bits else _unwrapped(a)


def _remainder(op: ir.Op, a: Run, b: Run) -> Run | None:
    if a.step != 1 or b.step != 0:
        return None
    is_positive = isinstance(op.operands[1], ir.Constant) and op.operands[1].value > 0
    if op.result.dtype.is_signed and not (is_positive and op.attrs["rounding"] == "down"):
        return Run(1, 1)  # negative remainders follow a zero at once, in the same group
    length = min(_unwrapped(a).length, b.length, b.divisor)
    return Run(length, 1, length)


def _masked(a: Run, mask: int) -> Run | None:
    length = min(_unwrapped(a).length, _power_in(mask + 1))
    return Run(length, 1, length) if a.step == 1 and mask & 1 else None


_RULES: dict[str, Callable[..., Run | None]] = {
    "add": lambda op, a, b: _sum(a, b, 1),
    "sub": lambda op, a, b: _sum(a, b, -1),
    "mul": _by_constant(_scaled),
    "shl": _by_constant(lambda a, bits: _scaled(a, 1 << bits) if 0 <= bits < 31 else None),
    "and": _by_constant(_masked),
    "rem": _remainder,
    "cast": _cast,
    "lt": lambda op, a, b: _below(a, b),
    "le": lambda op, a, b: _below(b, a),
    "select": lambda op, condition, a, b: _meet(a, b).cut(condition.equal_length),
}


class Runs:
    """`runs[value][axis]` is a `Run`. For memory, it is that of its address."""

    def __init__(self, function: ir.Function) -> None:
        self._divisors = passes.divisors(function)
        self._known: dict[ir.Value, Sequence[Run]] = {
            value: [Run(ENDLESS, 0, parameter.divisor)]
            for value, parameter in zip(function.body.params, function.parameters, strict=True)
        }
        self._visit(function.body)

    def __getitem__(self, value: ir.Value) -> Sequence[Run]:
        if isinstance(value, ir.Constant):
            return [Run(ENDLESS, 0, self.divisor(value))] * (len(value.shape) + 1)
        return self._known.get(value) or [Run(1, None, self.divisor(value))] * (
            len(value.shape) + 1
        )

    def divisor(self, value: ir.Value) -> int:
        """A power of two that divides every element."""
        return ENDLESS if value is ir.ABSOLUTE else min(self._divisors[value], ENDLESS)

    def is_same_in_neighbours(self, value: ir.Value) -> bool:
        return self[value][PROGRAMS].equal_length == ENDLESS

    def _visit(self, block: ir.Block) -> None:
        for op in block.ops:
            if op.name in ir.ELEMENTWISE:
                axes = zip(*(self[x] for x in op.operands), strict=True)
                self._known[op.result] = [self._elementwise(op, runs) for runs in axes]
            elif op.name in ("for", "while", "if"):
                self._control(op)
            elif runs := self._source(op):
                self._known[op.result] = runs

    def _elementwise(self, op: ir.Op, operands: Sequence[Run]) -> Run:
        rule = None if op.operands[-1].dtype.is_float else _RULES.get(op.name)
        run = Run(min(x.equal_length for x in operands), 0)
        if op.name == "select" or any(x.step != 0 for x in operands):
            # A longer group than this could wrap in its type however well it is aligned.
            longest = 1 << op.operands[-1].dtype.bits - 1
            operands = [x._replace(divisor=min(x.divisor, longest)) for x in operands]
            run = (rule and rule(op, *operands)) or (run if run.length > 1 else Run())
        return run._replace(divisor=max(run.divisor, self.divisor(op.result)))

    def _source(self, op: ir.Op) -> Sequence[Run] | None:
        if op.name == "iota":
            return [Run(ENDLESS, 1, ENDLESS), Run(ENDLESS, 0)]
        if op.name in ("program_id", "num_programs"):
            rises = op.name == "program_id" and op.attrs["axis"] == 0
            return [Run(ENDLESS, 1, ENDLESS) if rises else Run(ENDLESS, 0)]
        if op.name == "scratch":
            return [Run(ENDLESS, 0, self.divisor(op.result))]
        if op.name == "address":
            return self[op.operands[0]]
        if op.name != "broadcast_in_dim":
            return None
        (x,), axes = op.operands, op.attrs["axes"]
        repeated = Run(ENDLESS, 0, self.divisor(x))
        runs = [
            self[x][axes.index(i)] if i in axes else repeated for i in range(len(op.result.shape))
        ]
        return [*runs, self[x][PROGRAMS]]

    def _control(self, op: ir.Op) -> None:
        """Facts only ever weaken, so an inner loop that has settled is passed once more."""
        body = op.regions[-1]
        if op.name == "if":
            for region in op.regions:
                self._visit(region)
                self._merge(op.results, region.results)
            return
        if op.name == "for" and all(map(self.is_same_in_neighbours, op.operands[:3:2])):
            self._known[body.params[0]] = [Run(ENDLESS, 0, self.divisor(body.params[0]))]
        elif op.name == "for":
            self._known.pop(body.params[0], None)
        skipped = len(body.params) - len(op.results)
        carried = body.params[skipped:]
        self._merge(carried, op.operands[3 * skipped :])
        self._visit(body)
        while self._merge(carried, body.results):
            self._visit(body)
        self._merge(op.results, carried)
        if op.name == "while":
            self._merge(op.regions[0].params, carried)
            self._visit(op.regions[0])

    def _merge(self, targets: Sequence[ir.Value], sources: Sequence[ir.Value]) -> bool:
        changed = False
        for target, source in zip(targets, sources, strict=True):
            old = self._known.get(target)
            self._known[target] = list(map(_meet, old or self[source], self[source]))
            changed |= self._known[target] != old
        return changed
