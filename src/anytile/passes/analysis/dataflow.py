"""The walk that the parts of the index analysis share: forwards, and round loops until settled."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeVar

from anytile import ir
from anytile.passes.analysis.flow import carried

Fact = TypeVar("Fact")


class Dataflow(dict[ir.Value, Fact], ABC):
    """A fact for each value. `__missing__` gives it for those of which nothing was found."""

    @abstractmethod
    def transfer(self, op: ir.Op, result: ir.Value) -> Fact | None:
        """The fact for a result, from those of the operands."""

    @abstractmethod
    def meet(self, a: Fact, b: Fact, /) -> Fact:
        """What holds of a value that has either fact."""

    def enter_for(self, loop: ir.Op) -> None:
        """Sets the fact for the loop's index."""

    def visit(self, block: ir.Block) -> None:
        for op in block.ops:
            if op.name in ("for", "while", "if"):
                self.visit_control(op)
                continue
            if not op.results:  # such as a GPU's warp roles, whose regions take and yield nothing
                for region in op.regions:
                    self.visit(region)
            for result in op.results:
                if (fact := self.transfer(op, result)) is not None:
                    self[result] = fact

    def visit_control(self, op: ir.Op) -> None:
        """Facts only ever weaken, so an inner loop that has settled is passed just once more."""
        if op.name == "if":
            for region in op.regions:
                self.visit(region)
                self._merge(op.results, region.results)
            return
        if op.name == "for":
            self.enter_for(op)
        body = op.regions[-1]
        params = carried(op, body.params)
        self._merge(params, carried(op, op.operands))
        self.visit(body)
        while self._merge(params, body.results):
            self.visit(body)
        self._merge(op.results, params)
        if op.name == "while":
            self._merge(op.regions[0].params, params)
            self.visit(op.regions[0])

    def _merge(self, targets: Sequence[ir.Value], sources: Sequence[ir.Value]) -> bool:
        """Whether any fact changed."""
        before = [self.get(x) for x in targets]
        for target, source in zip(targets, sources, strict=True):
            self[target] = self.meet(self.get(target, self[source]), self[source])
        return before != [self[x] for x in targets]
