"""Chooses the layout in which each operation is done.

Dots and accesses have layouts that suit them. Starting with the most important, each hands its
choice on to the tiles around it that have none yet, and a conversion falls where two choices meet.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from anytile import ir
from anytile.gpu.block_ir import buffer_of, result_bits, source_bits
from anytile.gpu.layouts.coalescing import ACCESSES, Footprint
from anytile.gpu.linear_layout import Layout, bits_below, log2
from anytile.gpu.thread_ir import VECTOR_BYTES
from anytile.gpu.thread_mapping import ThreadMapping
from anytile.gpu.tiles.loops import carried_as

Node = ir.Value | ir.Op
Names = Mapping[int, int] | None

_DEEPEST_RECOMPUTATION = 24
_KEEP_THE_LAYOUT = (*ir.ELEMENTWISE, "reshape", "address", "dot_wait")


def cheap_tiles(function: ir.Function) -> set[ir.Value]:
    """The tiles made from indices and scalars alone, which any layout can compute for itself."""
    depths: dict[ir.Value, int] = {}
    for op in function.body.walk():
        if op.name in ir.ELEMENTWISE or op.name in ("iota", "broadcast_in_dim", "reshape"):
            tiles = [x for x in op.operands if x.shape and not isinstance(x, ir.Constant)]
            depth = 1 + max((depths.get(x, _DEEPEST_RECOMPUTATION) for x in tiles), default=0)
            if op.result.shape and depth <= _DEEPEST_RECOMPUTATION:
                depths[op.result] = depth
    return set(depths)


class Assignment:
    """`assignment[node]` is the layout of a tile, or of an access, reduction, scan or dot.

    `accumulators` are the layouts in which the target's instructions leave each dot's result.
    """

    def __init__(
        self,
        function: ir.Function,
        mapping: ThreadMapping,
        footprints: Mapping[ir.Op, Footprint],
        accumulators: Mapping[ir.Op, Layout],
    ) -> None:
        self.mapping, self.footprints, self.accumulators = mapping, footprints, accumulators
        self.cheap = cheap_tiles(function)
        self._layouts: dict[Node, Layout] = {}
        self._links: dict[Node, list[tuple[Node, Names]]] = defaultdict(list)
        ops = list(function.body.walk())
        for op in ops:
            self._link_around(op)
        for op, layout in accumulators.items():
            self._choose(op, layout)
        for op in ops:
            if dot := _running_dot(op):  # which may not be converted while it runs
                self._choose(op.operands[0], accumulators[dot])
        for node in sorted([*footprints, *self._links], key=self._importance, reverse=True):
            if node not in self._layouts:
                self._choose(node, self._best_for(node))

    def __getitem__(self, node: Node) -> Layout:
        return self._layouts.get(node) or self._best_for(node)

    def _importance(self, node: Node) -> tuple[int, ...]:
        if isinstance(node, ir.Op) and (footprint := self.footprints.get(node)):
            return footprint.count, 1, footprint.adjacent_bits > 0, footprint.size
        return _count(node), isinstance(node, ir.Value) and bool(node.defined_by("shared_tile"))

    def _best_for(self, node: Node) -> Layout:
        if isinstance(node, ir.Value) and (op := node.defined_by("shared_tile")):
            return _along_buffer(op, self.mapping)
        if not isinstance(node, ir.Op) or node not in self.footprints:
            return Layout.dealt(bits_below(_count(node)), 0, self.mapping.thread_bits)
        footprint = self.footprints[node]
        if node.name == "copy_to_shared":
            return footprint.best_layout(self.mapping)
        # The cache hides some of a load's waste, and a small tile is not worth converting.
        allowed = 2 if node.name == "load" else 0
        # Where no lanes are adjacent, an access does as well in the layout of its offsets.
        for neighbour, _ in self._links.get(node, ())[: 1 if footprint.adjacent_bits else None]:
            if (layout := self._layouts.get(neighbour)) and (
                len(layout.registers) < 2 or footprint.waste(layout, self.mapping) <= allowed
            ):
                return layout
        return footprint.best_layout(self.mapping)

    def _choose(self, node: Node, layout: Layout) -> None:
        self._layouts[node] = layout
        reached = [node]
        for node in reached:
            for neighbour, names in self._links.get(node, ()):
                if neighbour not in self._layouts:
                    layout = self._layouts[node]
                    self._layouts[neighbour] = layout if names is None else layout.renamed(names)
                    reached.append(neighbour)

    def _link_around(self, op: ir.Op) -> None:
        if op.name in ACCESSES:
            access, data = ir.Access.split(op.operands)
            self._lead(op, [*data, *op.results, access.base, access.offsets, access.mask])
        elif op.name in _KEEP_THE_LAYOUT:
            self._tie(op.result, op.operands)
        elif op.name == "asm":
            self._tie(op.results[0], [*op.results[1:], *op.operands])
        elif op.name == "take":
            self._tie(op.result, op.operands[1:])
        elif op.name == "dot_start":
            self._lead(op, [op.result, op.operands[2]])
        elif op.name == "scan":
            self._tie(op, [*op.operands, *op.results])
        elif op.name == "reduce":
            self._tie(op, op.operands)
            self._lead(op, op.results, result_bits(op))
        elif op.name == "broadcast_in_dim":
            names = source_bits(op)
            self._lead(op.result, op.operands, names)
            if op.result.count == op.operands[0].count:
                self._lead(op.operands[0], op.results, {new: old for old, new in names.items()})
        elif op.regions:
            for position, result in enumerate(op.results):
                self._tie(result, carried_as(op, position))

    def _lead(self, leader: Node, followers: Iterable[Node], names: Names = None) -> None:
        if self._is_held(leader):
            self._links[leader] += [(x, names) for x in followers if self._is_held(x)]

    def _tie(self, node: Node, others: Sequence[ir.Value]) -> None:
        self._lead(node, others)
        for other in others:
            self._lead(other, [node])

    def _is_held(self, node: Node) -> bool:
        if isinstance(node, ir.Op):
            return True
        return bool(node.shape) and not isinstance(node, ir.Constant) and node not in self.cheap


def _along_buffer(op: ir.Op, mapping: ThreadMapping) -> Layout:
    along, across = buffer_of(op.operands[0]).index_bits
    spare = max(len(along) + len(across) - mapping.thread_bits, 0)
    vector = min(log2(VECTOR_BYTES // op.result.dtype.size), spare)
    return Layout.dealt([*along, *across], vector, mapping.thread_bits)


def _running_dot(op: ir.Op) -> ir.Op | None:
    """For the `dot_wait` after a loop, the dot that the loop left running."""
    loop = op.operands[0].defined_by("for") if op.name == "dot_wait" else None
    if loop is None:
        return None
    accumulator = loop.regions[0].results[loop.results.index(op.operands[0])]
    while wait := accumulator.defined_by("dot_wait"):
        accumulator = wait.operands[0]
    return accumulator.op


def _count(node: Node) -> int:
    return node.count if isinstance(node, ir.Value) else max(x.count for x in node.operands)
