"""Finds what can be pipelined in a loop with dots, and orders the loop as a plan says."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from anytile import ir, passes
from anytile.cuda.arch import Arch
from anytile.cuda.mma.units import Unit, operand_types, unit_of
from anytile.cuda.operations import TensorMap
from anytile.cuda.pipelines.tma import tensor_map_for, vector_map_for
from anytile.cuda.plan import Loader, Plan
from anytile.gpu.block_ir import unpermuted
from anytile.gpu.layouts.coalescing import footprints_of
from anytile.gpu.lowering.accesses import can_copy_async
from anytile.gpu.thread_ir import WORD_BYTES
from anytile.gpu.thread_mapping import ThreadMapping
from anytile.gpu.tiles.loops import address_slice, may_load_early, needed_by, read_only_arrays

CONTROL = ("for", "while", "if")

_MOST_ACCUMULATORS = 192  # in a thread's registers at once
_OVERLAPPED_STAGES = 3  # for the last iteration, this one and the next
_PRODUCTS_FOR_AN_EXPONENTIAL = 128  # by the rates of tensor cores and special function units
_LEAST_COLUMNS = 64  # of a vector that is worth a buffer
_SMALL_BYTES = 2048
_LEAST_BYTES = 512  # of a tile that is worth a buffer
_LEAST_TMA_SHARE = 16 << 10
_VIEWS = ("broadcast_in_dim", "reshape")
_TRANSPARENT = (*ir.ELEMENTWISE, *_VIEWS)
_REPEATABLE = (*_TRANSPARENT, "iota", "address", "program_id", "num_programs", "load")


class Source(NamedTuple):
    """How a load gets into its buffer."""

    axis: int  # the contiguous one
    tensor_map: TensorMap | None
    is_async: bool  # or else it passes through registers


Sources = Mapping[ir.Op, Source]


@dataclass
class Candidate:
    """A loop that can be pipelined."""

    loop: ir.Op
    sources: Sources  # the loads that lead to the operands of its dots
    ops: list[ir.Op]  # in their new order
    dots: list[ir.Op]
    direct: list[ir.Op]  # those that are a `wgmma` with no casts, which reads B from its buffer
    only_accumulates: bool
    most_trips: int

    @property
    def stage_bytes(self) -> int:
        return sum(map(_bytes, self.sources))

    @property
    def invariant_bytes(self) -> int:
        """Of the operands that are loaded before the loop, which lie in shared memory too."""
        tiles = {unpermuted(x)[0] for dot in self.dots for x in dot.operands[:2]}
        inner = {x for op in self.ops for x in op.results}
        return sum(x.count * x.dtype.size for x in tiles - inner if x.op)

    @property
    def reads_only_buffers(self) -> bool:
        return all(
            dot in self.direct and _is_read_in_place(dot, 0, self.sources) for dot in self.dots
        )

    @property
    def is_bound_by_exponentials(self) -> bool:
        """Whether those between its dots take as long as these, as with attention's small heads."""
        products = sum(op.result.count * op.operands[0].shape[-1] for op in self.dots)
        following = (
            op
            for op in filter(is_exponential, self.ops)
            if needed_by([op], self.ops) & {*self.dots}
        )
        exponentials = sum(op.result.count for op in following)
        return self.direct == self.dots and exponentials * _PRODUCTS_FOR_AN_EXPONENTIAL >= products

    @property
    def uses_tma(self) -> bool:
        return all(source.tensor_map for source in self.sources.values())


@dataclass
class Overlap:
    """The dots that are put off for an iteration, and the rest of the loop in three parts."""

    deferred: list[ir.Op]
    before: list[ir.Op]  # they start after these
    beside: list[ir.Op]
    after: list[ir.Op]  # these need their results, or the registers of their operands


class Group(NamedTuple):
    """The sources that share a channel."""

    sources: Sources
    uses_tma: bool
    addressing: list[ir.Op]  # the sources, and all that their addresses need, in order
    state: list[int]  # which carried values the addresses need
    readers: set[ir.Op]  # the operations of the loop that read its buffers


@dataclass
class Schedule:
    candidate: Candidate
    groups: list[Group]
    prefetch: int  # if this is `stages`, each group is refilled as soon as it has been read
    stages: int
    is_loaded_at_once: bool = False  # every iteration has a stage of its own
    cover: ir.Op | None = None  # the dot that runs while loads are started
    accumulated: list[ir.Op] = field(default_factory=list)  # these run on into the next iteration
    overlap: Overlap | None = None


def is_exponential(op: ir.Op) -> bool:
    """Of a matrix, which keeps the special function units busy for long."""
    return op.name in ("exp", "exp2") and op.result.count not in op.result.shape


def carried_param(body: ir.Block, dot: ir.Op) -> ir.Value:
    """What stands for a dot's result in the next iteration."""
    return body.params[1 + body.results.index(dot.result)]


class Scheduler:
    def __init__(
        self, function: ir.Function, mapping: ThreadMapping, arch: Arch, loader: Loader
    ) -> None:
        self.function, self.mapping, self.arch, self.loader = function, mapping, arch, loader
        self.index = passes.IndexAnalysis(function)
        self.footprints = footprints_of(function, self.index, arch.has_vector_atomics)
        self.read_only = read_only_arrays(function)
        loops = (op for op in function.body.walk() if op.name == "for")
        self.candidates = {op: found for op in loops if (found := self._candidate(op))}

    def unit(self, dot: ir.Op) -> Unit:
        return unit_of(dot, self.mapping, self.arch)

    def is_async(self, dot: ir.Op) -> bool:
        return self.unit(dot) is Unit.WGMMA

    def schedule(self, loop: ir.Op, plan: Plan) -> Schedule | None:
        if not (it := self.candidates.get(loop)):
            return None
        room = plan.stage_memory // it.stage_bytes
        stages = min(plan.stages, room, trips := it.most_trips)
        if stages > 0 and (plan.stagger or stages == trips):
            parts = [it.sources] if stages == trips else _by_last_use(it)
            groups = [group for part in parts for group in _by_loader(loop, part)]
            ops = _with_loads_last(loop.regions[0].ops, it.sources)
            return Schedule(replace(it, ops=ops), groups, stages, stages, stages == trips)
        if stages < 2:
            return None
        schedule = Schedule(it, _by_loader(loop, it.sources), stages - 1, stages)
        # Warps that meet only at mbarriers drift apart, so a stage is free only late in the next
        # iteration.
        if self.is_async(cover := it.dots[-1 if it.uses_tma else 0]):
            schedule.cover = cover
        if it.only_accumulates:
            schedule.accumulated, schedule.cover = it.dots, it.dots[-1]
            if plan.spare_stage and room > stages:
                schedule.stages += 1
        elif plan.overlap and room >= _OVERLAPPED_STAGES:
            schedule.overlap = self._overlap(it)
            if schedule.overlap:
                schedule.stages = max(stages, _OVERLAPPED_STAGES)
                schedule.prefetch, schedule.cover = schedule.stages - 1, None
        return schedule

    def _candidate(self, loop: ir.Op) -> Candidate | None:
        (body,) = loop.regions
        if not any(op.name == "dot" for op in body.ops):
            return None
        movable = [op for op in body.ops if op.name == "load" and self._can_go_early(loop, op)]
        if not (sources := {op: self._source_of(op) for op in _operand_loads(loop, movable)}):
            return None
        large = {op: x for op, x in sources.items() if x.tensor_map or _bytes(op) >= _SMALL_BYTES}
        if large and all(x.tensor_map for x in large.values()):
            sources = large  # the others are not worth a barrier, and are prefetched
            sources |= self._column_vectors(loop, movable)
        ops = self._reordered(body, [op for op in movable if op not in sources], movable)
        dots = [op for op in ops if op.name == "dot"]
        direct = [dot for dot in dots if self._is_direct(dot, sources)]
        return Candidate(
            loop,
            sources,
            ops,
            dots,
            direct,
            _only_accumulates(body, direct, sources),
            self._most_trips(loop),
        )

    def _column_vectors(self, loop: ir.Op, movable: Sequence[ir.Op]) -> dict[ir.Op, Source]:
        """Those with an element for each column of a dot. A thread needs a quarter of them."""
        (body,) = loop.regions
        products = {op.result.shape for op in body.ops if op.name == "dot"}
        spread = {
            op.operands[0]
            for op in body.ops
            if op.name == "broadcast_in_dim" and op.result.shape in products
            if op.operands[0].shape[-1:] == (op.operands[0].count,)
            and op.attrs["axes"][-1] == len(op.result.shape) - 1
        }
        for op in reversed(body.ops):
            if op.name in ir.ELEMENTWISE and op.result in spread:
                spread.update(op.operands)
        spread -= {x for op in address_slice(loop, movable)[0] for x in op.operands}
        return {
            op: source._replace(tensor_map=tensor_map)
            for op in movable
            if op.result in spread and op.operands[0] in self.read_only
            if op.result.count >= _LEAST_COLUMNS and not _is_carried_as_it_is(op.result, body)
            if (tensor_map := vector_map_for(op, self.footprints[op]))
            if (source := self._source_of(op)).is_async
        }

    def _can_go_early(self, loop: ir.Op, load: ir.Op) -> bool:
        feeding = address_slice(loop, [load])[0]
        return (
            load.result.dtype is not ir.BOOL
            and all(op.name in _REPEATABLE for op in feeding)
            and may_load_early(self.function, loop, [op for op in feeding if op.name == "load"])
        )

    def _source_of(self, load: ir.Op) -> Source:
        footprint = self.footprints[load]
        is_read_only, tensor_map = load.operands[0] in self.read_only, None
        if is_read_only and self.loader is Loader.TMA:
            tensor_map = tensor_map_for(self.function, load, footprint)
        size = footprint.size << len(footprint.vector_in(footprint.best_layout(self.mapping)))
        is_async = self.arch.has_cp_async and can_copy_async(load, size, is_read_only)
        return Source(footprint.axis_of(load.result.shape), tensor_map, is_async)

    def _reordered(
        self, body: ir.Block, unstaged: Sequence[ir.Op], movable: Sequence[ir.Op]
    ) -> list[ir.Op]:
        """Small loads go first, then the dots that wait for nothing, to run beside the rest."""
        ops = body.ops
        loads = needed_by([op for op in unstaged if _bytes(op) < _SMALL_BYTES], ops)
        dots = [op for op in ops if op.name == "dot"]
        ready: set[ir.Op] = set()
        # A dot that follows others and is not carried starts only once their results are dead.
        held = [
            x for x in dots if x.result in body.results or len(needed_by([x], ops) & {*dots}) == 1
        ]
        if sum(op.result.count for op in held) <= _MOST_ACCUMULATORS * self.mapping.threads:
            uses = Counter(x for op in ops for user in (op, *op.nested()) for x in user.operands)
            for dot in filter(self.is_async, dots):
                # It overwrites its accumulator, which others must have read by then.
                if uses[dot.operands[2]] > 1 and not isinstance(dot.operands[2], ir.Constant):
                    continue
                inputs = needed_by([dot], ops) - {dot}
                if all(
                    op in movable if op.name == "load" else op.name in _REPEATABLE for op in inputs
                ):
                    ready |= {dot, *inputs}
        return sorted(ops, key=lambda op: (op not in loads, op not in loads and op not in ready))

    def _is_direct(self, dot: ir.Op, sources: Sources) -> bool:
        return (
            self.is_async(dot)
            and [x.dtype for x in dot.operands] == operand_types(dot, Unit.WGMMA)
            and _is_read_in_place(dot, 1, sources)
        )

    def _most_trips(self, loop: ir.Op) -> int:
        start, stop, step = (self.index.ranges[x] for x in loop.operands[:3])
        return max(-((start[0] - stop[1]) // step[0]), 0) if step[0] > 0 else ir.I64.highest

    def _overlap(self, candidate: Candidate) -> Overlap | None:
        """Puts off the dots that are only carried on, and whose A is made from another."""
        (body,), ops, dots = candidate.loop.regions, candidate.ops, candidate.dots
        uses = passes.use_counts(body)
        makers = {
            dot: cast
            for dot in candidate.direct
            if uses[dot.result] == body.results.count(dot.result) == 1
            if (cast := dot.operands[0].defined_by("cast")) and needed_by([cast], ops) & {*dots}
        }
        registers = sum(op.result.count for op in dots)
        registers += sum(map(_bytes, makers.values())) // WORD_BYTES
        late = {carried_param(body, dot) for dot in makers} | {x.result for x in makers.values()}
        early: list[ir.Op] = []
        after: list[ir.Op] = []
        for op in (op for op in ops if op not in makers):
            if late.isdisjoint((*op.operands, *op.results)):
                early.append(op)
            else:
                late.update(op.results)
                after.append(op)
        if (
            not makers
            or candidate.most_trips <= 2  # the assembler would serialise its dots
            or registers > _MOST_ACCUMULATORS * self.mapping.threads
            or any(op.name in CONTROL for op in ops)
            or any(ir.OPERATIONS[op.name].effect != "none" for op in after)
            or not all(map(self.is_async, dots))
        ):
            return None
        results = {op.result for op in dots}
        first = next((i for i, op in enumerate(early) if results & {*op.operands}), len(early))
        return Overlap(list(makers), early[:first], early[first:], after)


def _readers(loads: Iterable[ir.Op], ops: Sequence[ir.Op]) -> list[ir.Op]:
    """A view of a tile reads nothing until it is used."""
    tiles, readers = {op.result for op in loads}, []
    for op in ops:
        users = [op, *op.nested()]
        used = {x for user in users for x in user.operands}
        used.update(x for user in users for region in user.regions for x in region.results)
        if tiles & used and op.name in _VIEWS:
            tiles.add(op.result)
        elif tiles & used:
            readers.append(op)
    return readers


def _with_loads_last(ops: Sequence[ir.Op], loads: Iterable[ir.Op]) -> list[ir.Op]:
    """Puts off each of `loads`, and the views of it, until it is first read."""
    places = {op: (at, 1) for at, op in enumerate(ops)}
    for load in loads:
        tiles, first = {load.result}, ops.index(_readers([load], ops)[0])
        for op in ops[:first]:
            if op is load or (op.name in _VIEWS and op.operands[0] in tiles):
                places[op] = first, 0
                tiles.add(op.result)
    return sorted(ops, key=places.__getitem__)


def _by_last_use(candidate: Candidate) -> list[Sources]:
    """Those that are done with early, and the others, with about half the bytes in each."""
    ops, sources = candidate.loop.regions[0].ops, candidate.sources
    ends = {load: ops.index(_readers([load], ops)[-1]) for load in sources}

    def imbalance(end: int) -> int:
        return abs(sum(_bytes(op) if ends[op] <= end else -_bytes(op) for op in sources))

    middle = min(sorted(ends.values(), reverse=True), key=imbalance)
    early = {op: x for op, x in sources.items() if ends[op] <= middle}
    return [early, {op: x for op, x in sources.items() if op not in early}]


def _by_loader(loop: ir.Op, sources: Sources) -> list[Group]:
    """TMA takes its share of a mixture, if that saves the threads more than it costs."""
    mapped = {op: x for op, x in sources.items() if x.tensor_map}
    if len(mapped) < len(sources) and sum(map(_bytes, mapped)) < _LEAST_TMA_SHARE:
        mapped = {}
    parts = (mapped, True), ({op: x for op, x in sources.items() if op not in mapped}, False)
    return [
        Group(x, uses_tma, *address_slice(loop, list(x)), {*_readers(x, loop.regions[0].ops)})
        for x, uses_tma in parts
        if x
    ]


def _operand_loads(loop: ir.Op, movable: Sequence[ir.Op]) -> list[ir.Op]:
    (body,) = loop.regions
    reached = {x for op in body.ops if op.name == "dot" for x in op.operands[:2]}
    for op in reversed(body.ops):
        if op.name in _TRANSPARENT and op.result in reached:
            reached.update(op.operands)
    loads = [op for op in movable if op.result in reached and _bytes(op) >= _LEAST_BYTES]
    loads = [op for op in loads if not _is_carried_as_it_is(op.result, body)]
    addressing = {x for op in address_slice(loop, loads)[0] for x in op.operands}
    return [op for op in loads if op.result not in addressing]


def _is_carried_as_it_is(x: ir.Value, body: ir.Block) -> bool:
    """Such a tile would be read from its stage after that has been released."""
    for result in body.results:
        while result is not x and (op := result.defined_by(*_VIEWS)):
            result = op.operands[0]
        if result is x:
            return True
    return False


def _only_accumulates(body: ir.Block, direct: Sequence[ir.Op], sources: Sources) -> bool:
    """Whether every dot of the loop adds to a carried accumulator that nothing else looks at."""
    uses, left = passes.use_counts(body), {op for op in body.walk() if op.name == "dot"}
    for param, total in zip(body.params[1:], body.results, strict=True):
        chain = []
        while uses[total] == 1 and (dot := total.defined_by("dot")) and dot in direct:
            chain.append(dot)
            total = dot.operands[2]
        if total is param and uses[param] == 1:
            left.difference_update(chain)
    return not left and all(_is_read_in_place(dot, 0, sources) for dot in direct)


def _is_read_in_place(dot: ir.Op, side: int, sources: Sources) -> bool:
    """Whether `wgmma` takes an operand from its buffer. It transposes only 16-bit types."""
    operand = dot.operands[side]
    source, moved = unpermuted(operand)
    if source.op is None or source.op not in sources:
        return False
    rank, along = len(operand.shape), moved[sources[source.op].axis]
    stored = [axis for axis, size in zip(moved, source.shape, strict=True) if size > 1]
    is_matrix = {*stored[-2:], along} == {rank - 2, rank - 1}
    return is_matrix and (operand.dtype.size == 2 or along == rank - 1 - side)


def _bytes(op: ir.Op) -> int:
    return op.result.count * op.result.dtype.size
