"""Which axes of tiles the operations match up, lane for lane, as an einsum's labels would."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from anytile import ir

Labels = Sequence[Hashable]  # one for each axis of a tile
Node = tuple[ir.Value | ir.Op, Hashable]  # a tile's axis, or an operation's label

_DEEPEST_INDEX = 24


def labelled(op: ir.Op) -> Iterator[tuple[ir.Value, Labels]]:
    """The operands, the results, and what the regions of a loop or a branch carry."""
    values = *op.operands, *op.results
    if op.name in (*ir.ELEMENTWISE, *ir.ACCESSES, "scan"):
        yield from ((x, range(len(x.shape))) for x in values)
    elif op.name == "broadcast_in_dim":
        yield from zip(values, (op.attrs["axes"], range(len(op.result.shape))), strict=True)
    elif op.name == "reduce":
        every = range(len(values[0].shape))
        yield from ((x, every) for x in op.operands)
        yield from ((x, [k for k in every if k != op.attrs["axis"]]) for x in op.results)
    elif op.name == "dot":
        batch = range(len(op.result.shape) - 2)
        pairs = zip(values, ("mk", "kn", "mn", "mn"), strict=True)
        yield from ((x, [*batch, *names]) for x, names in pairs)
    else:
        carries = op.name in ("for", "if")
        lists: list[ir.Values] = [op.operands, op.results]
        lists += [xs for x in op.regions for xs in (x.params, x.results)]
        for xs in lists:
            for i, x in enumerate(xs, -len(xs)):  # the carried values come last
                yield x, [(i if carries else x, k) for k in range(len(x.shape))]


class AxisClasses:
    """`indices` come of iotas and scalars. They link nothing, as one may serve many axes."""

    def __init__(self, function: ir.Function) -> None:
        self.indices: dict[ir.Value, int] = {}  # with the depth of each
        self._links: dict[Node, list[Node]] = defaultdict(list)
        for op in function.body.walk():
            if depth := self._depth_as_index(op):
                self.indices[op.result] = depth
        for op in function.body.walk():
            if not (op.results and op.results[0] in self.indices):
                self._link(op)

    def _depth_as_index(self, op: ir.Op) -> int | None:
        if op.name not in (*ir.ELEMENTWISE, "iota", "broadcast_in_dim") or not op.result.shape:
            return None
        tiles = [x for x in op.operands if x.shape and not isinstance(x, ir.Constant)]
        if not all(x in self.indices for x in tiles) or (tiles and op.result.dtype.is_float):
            return None
        depth = 1 + max((self.indices[x] for x in tiles), default=0)
        return depth if depth <= _DEEPEST_INDEX else None

    def _link(self, op: ir.Op) -> None:
        for x, labels in labelled(op):
            if x not in self.indices and not isinstance(x, ir.Constant):
                for axis in (k for k, size in enumerate(x.shape) if size > 1):
                    self._links[x, axis].append((op, labels[axis]))
                    self._links[op, labels[axis]].append((x, axis))

    def class_of(self, first: Node) -> list[Node]:
        found, seen = [first], {first}
        for node in found:
            found += (new := [x for x in dict.fromkeys(self._links[node]) if x not in seen])
            seen.update(new)
        return found
