"""Decides how a loop with matrix products is pipelined. `pipelining` then builds it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from anytile import ir, passes
from anytile.cuda.mma.units import Unit, operand_types, unit_of
from anytile.cuda.pipelines.loaders import BoxFeed, CopyFeed, Source, tensor_map_for
from anytile.gpu.coalescing import footprints_of
from anytile.gpu.layouts.linear import axis_bits
from anytile.gpu.lowering.accesses import read_only_arrays
from anytile.gpu.thread_mapping import ThreadMapping
from anytile.gpu.tiles.loops import may_load_early, needed_by
from anytile.gpu.words import WORD_BYTES
from anytile.ir.threads import WARPGROUP

CONTROL = ("for", "while", "if")

_MOST_SUMS = 192  # in a thread's registers at once
_SUMS_OF_TWO_BLOCKS = 1 << 14  # with more in each, a multiprocessor has registers for only one
_OVERLAPPED_SLOTS = 3  # for the last turn, this one and the next
_SMALL_BYTES = 2048
_LEAST_BYTES = 512  # of a tile that is worth a ring
_TRANSPARENT = (*ir.ELEMENTWISE, "broadcast_in_dim", "reshape")
_REPEATABLE = (*_TRANSPARENT, "iota", "address", "program_id", "num_programs", "load")

Sources = Mapping[ir.Op, Source]


@dataclass(frozen=True)
class Resources:
    mapping: ThreadMapping
    sm: int
    stages: int  # about how many slots a ring should have
    available: int  # bytes, for the rings of one loop
    has_tensor_maps: bool

    def runs_apart(self, dot: ir.Op) -> bool:
        return unit_of(dot, self.mapping, self.sm) is Unit.WGMMA


@dataclass
class Overlap:
    """The products that are put off for a turn, and the rest of the loop in three parts."""

    deferred: list[ir.Op]
    before: list[ir.Op]  # they start after these
    beside: list[ir.Op]
    after: list[ir.Op]  # these need their results, or the registers of their factors


@dataclass
class Schedule:
    sources: Sources  # the loads that become copies
    feeding: list[ir.Op]  # those, and all that their addresses need, in order
    state: list[int]  # which carried values the addresses need
    body: list[ir.Op]  # the loop's operations, in their new order
    feed: type[CopyFeed]
    ahead: int
    slots: int
    is_alone: bool = False  # no other block will share the multiprocessor, and fill its gaps
    cover: ir.Op | None = None  # the product that runs while copies are started
    accumulated: list[ir.Op] = field(default_factory=list)  # these run on into the next turn
    overlap: Overlap | None = None


def unpermuted(factor: ir.Value) -> tuple[ir.Value, Sequence[int | None]]:
    """What a factor is a permutation of, and the factor's axis for each of that tile's."""
    op = factor.defined_by("broadcast_in_dim")
    if op and op.operands[0].count == factor.count:
        return op.operands[0], op.attrs["axes"]
    return factor, range(len(factor.shape))


def carried_param(body: ir.Block, dot: ir.Op) -> ir.Value:
    """What stands for a product's result in the next iteration."""
    return body.params[1 + body.results.index(dot.result)]


class Scheduler:
    def __init__(self, function: ir.Function, resources: Resources) -> None:
        self.function, self.resources = function, resources
        self.footprints = footprints_of(function, passes.IndexAnalysis(function), resources.sm)
        self.mappable = read_only_arrays(function) if resources.has_tensor_maps else set()
        self.threads = resources.mapping.threads

    def schedule(self, loop: ir.Op) -> Schedule | None:
        (body,) = loop.regions
        movable = [op for op in body.ops if op.name == "load" and self._can_go_early(loop, op)]
        sources = {op: self._source_of(op) for op in _factor_loads(loop, movable)}
        room = self.resources.available // sum(map(_bytes, sources)) if sources else 0
        if (slots := min(self.resources.stages, room)) < 2:
            return None
        ops = self._reordered(body.ops, movable)
        dots = [op for op in ops if op.name == "dot"]
        has_boxes = all(x.tensor_map for x in sources.values())
        feed = BoxFeed if has_boxes else CopyFeed
        plan = Schedule(sources, *_address_slice(loop, list(sources)), ops, feed, slots - 1, slots)
        plan.is_alone = room < 2 * slots or (
            self.threads > WARPGROUP and sum(op.result.count for op in dots) > _SUMS_OF_TWO_BLOCKS
        )
        # Warps that meet only at gates drift apart, so a slot is free only late in the next turn.
        if self.resources.runs_apart(cover := dots[-1 if has_boxes else 0]):
            plan.cover = cover
        direct = [dot for dot in dots if self._is_direct(dot, sources)]
        if _only_accumulates(body, direct, sources):
            plan.accumulated, plan.cover = dots, dots[-1]
            # With a spare slot, copies need not wait for the product before. It is taken unless
            # it would crowd out another block.
            plan.slots += room // (slots + 1) == room // slots
        elif has_boxes and plan.is_alone and room >= _OVERLAPPED_SLOTS:
            plan.overlap = self._overlap(body, ops, direct)
            if plan.overlap:
                plan.slots = max(slots, _OVERLAPPED_SLOTS)
                plan.ahead, plan.cover = plan.slots - 1, None
        return plan

    def _can_go_early(self, loop: ir.Op, load: ir.Op) -> bool:
        feeding = _address_slice(loop, [load])[0]
        return (
            load.result.dtype is not ir.BOOL
            and all(op.name in _REPEATABLE for op in feeding)
            and may_load_early(self.function, loop, [op for op in feeding if op.name == "load"])
        )

    def _source_of(self, load: ir.Op) -> Source:
        shape, footprint = load.result.shape, self.footprints[load]
        axis = next(i for i in range(len(shape)) if footprint.order[0] in axis_bits(shape, i))
        is_mappable = load.operands[0] in self.mappable
        return Source(
            axis, tensor_map_for(self.function, load, axis, footprint) if is_mappable else None
        )

    def _reordered(self, ops: Sequence[ir.Op], movable: Sequence[ir.Op]) -> list[ir.Op]:
        """Small loads go first, then the products that wait for nothing, to run beside the rest."""
        loads = needed_by([op for op in movable if _bytes(op) < _SMALL_BYTES], ops)
        dots = [op for op in ops if op.name == "dot"]
        ready: set[ir.Op] = set()
        if sum(op.result.count for op in dots) <= _MOST_SUMS * self.threads:
            for dot in filter(self.resources.runs_apart, dots):
                inputs = needed_by([dot], ops) - {dot}
                if all(
                    op in movable if op.name == "load" else op.name in _REPEATABLE for op in inputs
                ):
                    ready |= {dot, *inputs}
        return sorted(ops, key=lambda op: (op not in loads, op not in loads and op not in ready))

    def _is_direct(self, dot: ir.Op, sources: Sources) -> bool:
        """Whether it is a `wgmma` with no casts around it, and b is read from its ring."""
        return (
            self.resources.runs_apart(dot)
            and [x.dtype for x in dot.operands] == operand_types(dot, Unit.WGMMA)
            and _is_read_in_place(dot, 1, sources)
        )

    def _overlap(self, body: ir.Block, ops: list[ir.Op], direct: list[ir.Op]) -> Overlap | None:
        """Puts off the products that are only carried on, and whose a is made from another."""
        dots, uses = [op for op in ops if op.name == "dot"], passes.use_counts(body)
        makers = {
            dot: cast
            for dot in direct
            if uses[dot.result] == body.results.count(dot.result) == 1
            if (cast := dot.operands[0].defined_by("cast")) and needed_by([cast], ops) & {*dots}
        }
        registers = sum(op.result.count for op in dots)
        registers += sum(map(_bytes, makers.values())) // WORD_BYTES
        late = {carried_param(body, dot) for dot in makers} | {x.result for x in makers.values()}
        early: list[ir.Op] = []
        after: list[ir.Op] = []
        for op in (op for op in ops if op not in makers):
            is_late = not late.isdisjoint((*op.operands, *op.results))
            late.update(op.results * is_late)
            (after if is_late else early).append(op)
        if (
            not makers
            or registers > _MOST_SUMS * self.threads
            or any(op.name in CONTROL for op in ops)
            or any(ir.OPERATIONS[op.name].effect != "none" for op in after)
            or not all(map(self.resources.runs_apart, dots))
        ):
            return None
        results = {op.result for op in dots}
        first = next((i for i, op in enumerate(early) if results & {*op.operands}), len(early))
        return Overlap(list(makers), early[:first], early[first:], after)


def _factor_loads(loop: ir.Op, movable: Sequence[ir.Op]) -> list[ir.Op]:
    (body,) = loop.regions
    reached = {x for op in body.ops if op.name == "dot" for x in op.operands[:2]}
    for op in reversed(body.ops):
        if op.name in _TRANSPARENT and op.result in reached:
            reached.update(op.operands)
    loads = [op for op in movable if op.result in reached and _bytes(op) >= _LEAST_BYTES]
    loads = [op for op in loads if not _is_carried_as_it_is(op.result, body)]
    addressing = {x for op in _address_slice(loop, loads)[0] for x in op.operands}
    return [op for op in loads if op.result not in addressing]


def _address_slice(loop: ir.Op, loads: Sequence[ir.Op]) -> tuple[list[ir.Op], list[int]]:
    """The operations and carried values that the loads need, in this or any later iteration."""
    (body,) = loop.regions
    state: list[int] = []
    while True:
        updates = [body.results[i] for i in state]
        needed = needed_by([*loads, *(x.op for x in updates if x.op)], body.ops)
        used = {*updates, *(x for op in needed for x in op.operands)}
        wanted = [i for i, x in enumerate(body.params[1:]) if x in used]
        if wanted == state:
            return [op for op in body.ops if op in needed], state
        state = wanted


def _is_carried_as_it_is(x: ir.Value, body: ir.Block) -> bool:
    """Such a tile would be read from its slot after that has been freed."""
    for result in body.results:
        while result is not x and (op := result.defined_by("broadcast_in_dim", "reshape")):
            result = op.operands[0]
        if result is x:
            return True
    return False


def _only_accumulates(body: ir.Block, direct: Sequence[ir.Op], sources: Sources) -> bool:
    """Whether every product of the loop adds to a carried sum that nothing else looks at."""
    uses, left = passes.use_counts(body), {op for op in body.walk() if op.name == "dot"}
    for param, sums in zip(body.params[1:], body.results, strict=True):
        chain = []
        while uses[sums] == 1 and (dot := sums.defined_by("dot")) and dot in direct:
            chain.append(dot)
            sums = dot.operands[2]
        if sums is param and uses[param] == 1:
            left.difference_update(chain)
    return not left and all(_is_read_in_place(dot, 0, sources) for dot in direct)


def _is_read_in_place(dot: ir.Op, side: int, sources: Sources) -> bool:
    """Whether `wgmma` takes a factor straight from its ring. It transposes only 16-bit types."""
    factor = dot.operands[side]
    source, moved = unpermuted(factor)
    if source.op is None or source.op not in sources:
        return False
    rank, along = len(factor.shape), moved[sources[source.op].axis]
    stored = [axis for axis, size in zip(moved, source.shape, strict=True) if size > 1]
    is_matrix = {*stored[-2:], along} == {rank - 2, rank - 1}
    return is_matrix and (factor.dtype.size == 2 or along == rank - 1 - side)


def _bytes(op: ir.Op) -> int:
    return op.result.count * op.result.dtype.size
