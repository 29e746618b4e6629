"""Chooses the layout in which each operation is done.

Dots and accesses have layouts that suit them. Starting with the most important, each hands its
choice on to the tiles around it that have none yet, and a conversion falls where two choices meet.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeGuard

from anytile import ir
from anytile.gpu.block_ir import buffer_of, result_bits, source_bits, unpermuted
from anytile.gpu.layouts.coalescing import ACCESSES, Footprint
from anytile.gpu.layouts.slices import many_slices
from anytile.gpu.linear_layout import Bits, Layout, axis_bits, bits_below, log2
from anytile.gpu.thread_ir import SECTOR_BYTES, VECTOR_BYTES
from anytile.gpu.thread_mapping import ThreadMapping
from anytile.gpu.tiles.loops import carried_as

Node = ir.Value | ir.Op
Names = Mapping[int, int] | None

_DEEPEST_RECOMPUTATION = 24
_OPERAND_VECTOR_BITS = 3  # so that a dot's operand goes to shared memory in vectors
_MUCH_LARGER = 8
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

    `accumulators` are the layouts in which the target's instructions leave each dot's result, and
    `operands` those in which they can take a tile from registers.
    """

    def __init__(
        self,
        function: ir.Function,
        mapping: ThreadMapping,
        footprints: Mapping[ir.Op, Footprint],
        accumulators: Mapping[ir.Op, Layout],
        operands: Mapping[ir.Value, Layout],
    ) -> None:
        self.mapping, self.footprints, self.accumulators = mapping, footprints, accumulators
        self.cheap = cheap_tiles(function)
        self._operands = {unpermuted(x)[0] for op in accumulators for x in op.operands[:2]}
        self._layouts: dict[Node, Layout] = {}
        self._links: dict[Node, list[tuple[Node, Names]]] = defaultdict(list)
        self._reduced_axes: dict[ir.Shape, set[int]] = {}
        self._bytes_in_order = Counter[Bits]()
        self._accesses_of: dict[Node, list[Footprint]] = defaultdict(list)
        for op, footprint in footprints.items():
            self._bytes_in_order[footprint.order] += footprint.size
            self._accesses_of[op.result if op.name == "load" else op.operands[-1]].append(footprint)
        ops = list(function.body.walk())
        self.slices = many_slices(ops)
        for op in ops:
            self._link_around(op)
            if op.name == "reduce" and len(shape := op.operands[0].shape) == 2:
                self._reduced_axes.setdefault(shape, set()).add(op.attrs["axis"])
        for op, layout in accumulators.items():
            self._choose(op, layout)
        for op in ops:
            if (
                dot := _running_dot(op)
            ) and dot in accumulators:  # so as not to convert it meanwhile
                self._choose(op.operands[0], accumulators[dot])
        for operand, layout in operands.items():
            # A buffer can be read in any layout, so what is made from one need not go back to one.
            if layout.copy_mask.bit_count() < 2 and self._is_made_from_buffers(operand):
                self._choose(operand, layout)
        self._dealt = [op for op, x in footprints.items() if x.is_dealt_to(mapping)]
        for op in self._dealt:
            self._choose(op, footprints[op].best_layout(mapping))
        for node in sorted([*footprints, *self._links], key=self._importance, reverse=True):
            if node not in self._layouts:
                self._choose(node, self._best_for(node))

    def __getitem__(self, node: Node) -> Layout:
        return self._layouts.get(node) or self._best_for(node)

    def _is_made_from_buffers(self, x: ir.Value) -> bool:
        """Whether a tile with no layout yet needs only arithmetic on buffers and smaller tiles."""
        if x in self._layouts or x in self.cheap or unpermuted(x)[0].defined_by("shared_tile"):
            return False
        pending, seen = [x], {x}
        for value in pending:
            if op := value.defined_by(*ir.ELEMENTWISE, "broadcast_in_dim", "reshape"):
                new = {y for y in op.operands if y.count == x.count and self._is_held(y)} - seen
                pending += new
                seen |= new
            elif not value.defined_by("shared_tile"):
                return False
        return True

    def _importance(self, node: Node) -> tuple[int, ...]:
        if isinstance(node, ir.Op) and (footprint := self.footprints.get(node)):
            shared = self._bytes_in_order[footprint.order]  # so that the fewest bytes are converted
            return footprint.count, 1, footprint.regularity, shared, footprint.size
        is_staged = isinstance(node, ir.Value) and bool(node.defined_by("shared_tile"))
        return _count(node), is_staged, -1, node in self._operands

    def _best_for(self, node: Node) -> Layout:
        if self._dealt and isinstance(node, ir.Value) and node.shape[:1] == (self.mapping.threads,):
            return Layout.by_thread(node.count, self.mapping.thread_bits)
        if isinstance(node, ir.Value) and (op := node.defined_by("shared_tile")):
            return _along_buffer(op, self.mapping)
        if isinstance(node, ir.Value) and (layout := self._around_load(node)):
            return layout
        if isinstance(node, ir.Value) and node.shape in self._reduced_axes:
            return _balanced(node.shape, self.mapping, self._reduced_axes[node.shape])
        if not isinstance(node, ir.Op) or node not in self.footprints:
            below, run = bits_below(_count(node)), 0
            if node in self._operands and isinstance(node, ir.Value) and node.dtype.size == 2:
                run = min(max(len(below) - self.mapping.thread_bits, 0), _OPERAND_VECTOR_BITS)
            return Layout.dealt(below, run, self.mapping.thread_bits)
        footprint = self.footprints[node]
        if node.name == "copy_to_shared":
            return footprint.best_layout(self.mapping)
        if _adds_halves(node, footprint):
            order, bits = footprint.order, self.mapping.thread_bits
            spare = min(max(len(order) - bits, 1), footprint.vector_bits)
            near = (self._layouts.get(x) for x, _ in self._links.get(node, ())[:1])
            paired = (x for x in near if x and footprint.vector_in(x))
            return next(paired, Layout.dealt(order, spare, bits))
        # The cache hides some of a load's waste, and a small tile is not worth converting.
        allowed = 2 if node.name == "load" else 0

        def is_transposed(layout: Layout) -> bool:
            """Shared memory transposes a tile in fewer instructions than narrow loads do."""
            if self.accumulators:
                return False
            best = footprint.best_layout(self.mapping)
            if not footprint.vector_in(layout):
                return len(footprint.vector_in(best)) >= 3
            if node.name == "load" or footprint.is_scratch or layout.copy_mask:
                return False
            # No cache gathers the short pieces that a warp stores in many rows.
            own, most = (footprint.contiguity(x, self.mapping) for x in (layout, best))
            return own < min(most, 2 * SECTOR_BYTES)

        # Where no lanes are adjacent, an access does as well in the layout of its offsets.
        for neighbour, _ in self._links.get(node, ())[: 1 if footprint.adjacent_bits else None]:
            if (layout := self._layouts.get(neighbour)) and (
                len(layout.registers) < 2
                or (footprint.waste(layout, self.mapping) <= allowed and not is_transposed(layout))
            ):
                return layout
        return footprint.best_layout(self.mapping, self._crossing(node))

    def _crossing(self, access: ir.Op) -> Bits:
        """The bits of the vectors of another access, if that one transposes this one's tile.

        Registers that both layouts have go through shared memory as one vector.
        """
        own = self.footprints[access]
        if self.accumulators or not own.vector_bits or own.size << own.adjacent_bits < SECTOR_BYTES:
            return ()
        reached: dict[Node, dict[int, int]] = {access: {bit: bit for bit in own.order}}
        pending: list[Node] = [access]
        for node in pending:
            for other in self._accesses_of.get(node, ()):
                vector = other.order[: other.vector_bits]
                bits = tuple(reached[node][bit] for bit in vector)
                if bits and {*bits}.isdisjoint(own.order[: own.adjacent_bits]):
                    return bits
            for neighbour, names in self._links.get(node, ()):
                if neighbour not in reached and _count(neighbour) == own.count:
                    origins = reached[node].items()
                    reached[neighbour] = {names[x] if names else x: y for x, y in origins}
                    pending.append(neighbour)
        return ()

    def _tied_to(self, node: Node) -> list[Node]:
        tied, seen = [node], {node}
        for each in tied:
            new = [x for x, names in self._links.get(each, ()) if names is None and x not in seen]
            tied += new
            seen.update(new)
        return tied

    def _around_load(self, x: ir.Value) -> Layout | None:
        """For a tile that is mostly a loaded one repeated, as packed weights are to be unpacked.

        The repetitions stay within a thread, so that no two threads load the same elements.
        """
        tied = (y for y in self._tied_to(x) if isinstance(y, ir.Value))
        broadcasts = [op for y in tied if (op := y.defined_by("broadcast_in_dim"))]
        held = [op for op in broadcasts if self._is_held(op.operands[0])]
        if not held or self.accumulators:
            return None
        main = max(held, key=lambda op: op.operands[0].count)
        (source,), names = main.operands, source_bits(main)
        others = (op.operands[0].count for op in held if source_bits(op) != names)
        least = max(2 * self.mapping.threads, _MUCH_LARGER * max(others, default=0))
        tied = (y for y in self._tied_to(source) if isinstance(y, ir.Value))
        load = next((op for y in tied if (op := y.defined_by("load"))), None)
        if not load or not least <= source.count < x.count:
            return None
        layout = self._layouts.get(source) or self.footprints[load].best_layout(self.mapping)
        threads = layout.renamed({old: new for new, old in names.items()}).threads
        return Layout.of((bit for bit in bits_below(x.count) if bit not in threads), threads)

    def _choose(self, node: Node, layout: Layout) -> None:
        self._layouts[node] = layout
        reached = [node]
        for node in reached:
            for neighbour, names in self._links.get(node, ()):
                if neighbour not in self._layouts and self._may_lead(node, neighbour):
                    layout = self._layouts[node]
                    layout = layout if names is None else layout.renamed(names)
                    if _is_pick(neighbour) and names is not None:  # the pair stays in a thread
                        if _count(reached[0]) < _MUCH_LARGER * _count(neighbour):
                            continue
                        pair = axis_bits(neighbour.operands[0].shape, neighbour.attrs["axis"])
                        layout = Layout.of((*layout.registers, *pair), layout.threads)
                    self._layouts[neighbour] = layout
                    reached.append(neighbour)

    def _may_lead(self, node: Node, follower: Node) -> bool:
        """A slice follows its tile only if no threads would be left with copies of it."""
        take = follower.op if isinstance(follower, ir.Value) else None
        if not take or take not in self.slices or take.operands[0] is not node:
            return True
        return {*self.slices[take].picked} <= {*self._layouts[node].registers}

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
            if op in self.slices:
                names = {old: new for new, old in self.slices[op].names.items()}
                self._lead(op.operands[0], op.results, names)
        elif op.name == "dot_start":
            self._lead(op, [op.result, op.operands[2]])
        elif op.name == "scan":
            self._tie(op, [*op.operands, *op.results])
        elif op.name == "reduce":
            self._tie(op, op.operands)
            self._lead(op, op.results, names := result_bits(op))
            if _is_pick(op):
                self._lead(op.result, [op], {new: old for old, new in names.items()})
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


def _adds_halves(op: ir.Op, footprint: Footprint) -> bool:
    """An atomic sum of one 16-bit float is a loop of compare-and-swap, and that of two is not."""
    return op.name == "atomic" and footprint.size == 2 and footprint.vector_bits > 0


def _is_pick(node: Node) -> TypeGuard[ir.Op]:
    """A reduction that stands for a `take` of one element of each pair."""
    if not isinstance(node, ir.Op) or node.name != "reduce":
        return False
    return len(node.operands) == 1 and {*node.operands[0].shape} == {2}


def _balanced(shape: ir.Shape, mapping: ThreadMapping, reduced: Collection[int]) -> Layout:
    """For a matrix that is made from vectors, of which a thread needs the least for a square."""
    left = [list(axis_bits(shape, axis)) for axis in range(2)]
    first, second = sorted(left, key=lambda bits: bits is left[0 if 0 in reduced else 1])
    threads: list[int] = []
    for _ in range(mapping.thread_bits - mapping.lane_bits):  # a reduction should not cross warps
        threads.insert(0, (first or second or [0]).pop())
    for _ in range(mapping.lane_bits):
        threads.insert(0, (max(left, key=len) or [0]).pop())
    lanes = sorted(threads[: mapping.lane_bits], key=lambda bit: bit or math.inf)
    return Layout.of([*left[0], *left[1]], [*lanes, *threads[mapping.lane_bits :]])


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
