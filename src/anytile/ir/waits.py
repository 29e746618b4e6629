"""An analysis: which loops may wait for another program, and which values show their progress."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from anytile.ir.core import Block, Function, Op, Value
from anytile.ir.memory import is_scratch, is_strong, may_overlap
from anytile.ir.operations import OPERATIONS
from anytile.ir.ordering import Cache

_READS = ("load", "atomic")


def is_coherent(op: Op) -> bool:
    """Whether it reads, and is sure to see other programs' writes, as a plain load is not."""
    return op.name in _READS and (is_strong(op) or op.attrs["cache"] is Cache.GLOBAL)


class Waits:
    """A `while` may wait if its end depends on a *poll*: a read of what others may write.

    `loops` has the polls of each such loop. `holders` are those loops and the operations around
    them. `state` is what the loops among these read or carry, less what cannot change their course
    or their effects, such as a count of spins.
    """

    def __init__(self, function: Function) -> None:
        self.loops: dict[Op, list[Op]] = {}
        self.holders: set[Op] = set()
        self.state: set[Value] = set()
        self._function = function
        self._written = {
            op.operands[0] for op in function.body.walk() if op.name in ("store", "atomic")
        }
        self._visit(function.body)

    def _visit(self, block: Block) -> None:
        for op in block.ops:
            for region in op.regions:
                self._visit(region)
                if not self.holders.isdisjoint(region.ops):
                    self.holders.add(op)
            if op.name == "while" and (polls := self._polls(op)):
                self.loops[op] = polls
                self.holders.add(op)
            if op in self.holders and op.name != "if":
                self._note_state(op)

    def _polls(self, loop: Op) -> list[Op]:
        inner = list(loop.nested())
        if any(op.name == "call" for op in inner):  # the checker's, which switches programs itself
            return []
        reads = [op for op in inner if op.name in _READS]
        shared = list(filter(self._is_shared, reads))
        deciding = _Dependences(loop).upstream(loop.regions[0].results)
        if any(is_scratch(op.operands[0]) and op.result in deciding for op in reads):
            return shared  # any of them may have been stored there
        return [op for op in shared if op.result in deciding]

    def _is_shared(self, read: Op) -> bool:
        base = read.operands[0]
        is_written = any(may_overlap(self._function, base, x) for x in self._written)
        return not is_scratch(base) and (is_coherent(read) or is_written)

    def _note_state(self, loop: Op) -> None:
        dependences, first = _Dependences(loop), loop.regions[0]
        control = first.results if loop.name == "while" else first.params[:1]
        deciding = dependences.upstream([*control, *dependences.effects])
        reads = (op.result for op in loop.nested() if op.name in _READS)
        self.state |= deciding.intersection([*first.params, *reads])


class _Dependences:
    """The data and control dependences inside one loop. `effects` decide what it writes."""

    def __init__(self, loop: Op) -> None:
        self.effects: list[Value] = []
        self._sources: defaultdict[Value, list[Value]] = defaultdict(list)
        self._visit(loop, ())

    def _visit(self, op: Op, conditions: Sequence[Value]) -> None:
        if OPERATIONS[op.name].effect == "acts":
            self.effects += [*op.operands, *conditions]
        if op.name not in ("if", "for", "while"):
            inner = [x for each in op.nested() for x in each.operands]
            self._sources.update({x: [*op.operands, *inner] for x in op.results})
            return
        first, last = op.regions[0], op.regions[-1]
        control = first.results if op.name == "while" else op.operands[:3]
        if op.name == "for":
            self._sources[first.params[0]] += control
        for i, result in enumerate(op.results, -len(op.results)):
            sources = [first.results[i] if op.name == "if" else op.operands[i], last.results[i]]
            self._sources[result] += [*control, *sources]
            if op.name != "if":
                self._sources[first.params[i]] += sources
                self._sources[last.params[i]].append(first.params[i])
        for region in op.regions:
            for inner_op in region.ops:
                self._visit(inner_op, [*conditions, *control])

    def upstream(self, seeds: Iterable[Value]) -> set[Value]:
        found, pending = set(), list(seeds)
        while pending:
            if (x := pending.pop()) not in found:
                found.add(x)
                pending += self._sources[x]
        return found
