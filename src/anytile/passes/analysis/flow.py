"""An analysis: which values each value is computed from, through loops, branches and scratch."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from anytile import ir


def carried(op: ir.Op, values: ir.Values) -> ir.Values:
    """Those of a loop's operands, or of its region's parameters, that it carries."""
    return values[len(values) - len(op.results) :]


class Flow:
    """A scratch buffer's value stands for all that is stored in it."""

    def __init__(self, function: ir.Function, through_addresses: bool = False) -> None:
        self._through_addresses = through_addresses  # from where an access reads to what it reads
        self._sources: defaultdict[ir.Value, list[ir.Value]] = defaultdict(list)
        self._users: defaultdict[ir.Value, list[ir.Value]] = defaultdict(list)
        self.used: set[ir.Value] = set()
        for op in function.body.walk():
            self.used.update(op.operands, *(region.results for region in op.regions))
            self._visit(op)

    def _link(self, sources: Iterable[ir.Value], users: ir.Values) -> None:
        for source in sources:
            for user in users:
                self._sources[user].append(source)
                self._users[source].append(user)

    def _visit(self, op: ir.Op) -> None:
        if op.name == "if":
            for i, result in enumerate(op.results):
                self._link([region.results[i] for region in op.regions], [result])
        elif op.name in ("for", "while"):
            for i, result in enumerate(op.results):
                params = [carried(op, region.params)[i] for region in op.regions]
                sources = carried(op, op.operands)[i], op.regions[-1].results[i]
                self._link(sources, [result, *params])
            if op.name == "for":
                self._link(op.operands[:1], op.regions[0].params[:1])
        elif op.name == "attributed":
            self._link(op.operands[:1], op.results)
        elif op.name in ir.ACCESSES:
            access, data = ir.Access.split(op.operands)
            liveness = [access.mask, *access.lows, *access.highs]
            self._link(access.operands if self._through_addresses else liveness, op.results)
            if op.name == "load":
                self._link(data, op.results)
            if ir.is_scratch(access.base):
                self._link([access.base], op.results)
                self._link(data if op.name != "load" else (), [access.base])
        else:
            inner = (x for region in op.regions for each in region.ops for x in each.operands)
            self._link([*op.operands, *inner], op.results)

    def downstream(
        self, seeds: Iterable[ir.Value], admits: Callable[[ir.Value], bool] = lambda x: True
    ) -> set[ir.Value]:
        return _closure(seeds, self._users, admits)

    def upstream(
        self, seeds: Iterable[ir.Value], admits: Callable[[ir.Value], bool] = lambda x: True
    ) -> set[ir.Value]:
        return _closure(seeds, self._sources, admits)


def _closure(
    seeds: Iterable[ir.Value],
    edges: defaultdict[ir.Value, list[ir.Value]],
    admits: Callable[[ir.Value], bool],
) -> set[ir.Value]:
    found, pending = set(), list(seeds)
    while pending:
        if (x := pending.pop()) not in found and admits(x):
            found.add(x)
            pending += edges.get(x, ())
    return found
