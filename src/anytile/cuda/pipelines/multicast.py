"""In: a persistent block with a TMA channel. Out: one of a cluster of two, which share loads.

The two blocks run neighbouring programs in step. Each also computes the addresses of its *peer*,
and where a tile's are equal, one load multicasts it to both. That spares L2, and so power.
"""

from collections.abc import Collection, Iterator
from functools import partial

from anytile import ir
from anytile.cuda.operations import CHANNEL_OPERATIONS, Channel, channel_of, tiles_of
from anytile.cuda.pipelines.tma import is_whole
from anytile.gpu.tiles.loops import deciding, read_only_arrays
from anytile.gpu.tiles.persistence import is_loop_over_programs
from anytile.passes.analysis.flow import Flow


def share_loads(function: ir.Function) -> ir.Function | None:
    """Gives None unless the blocks provably fill and release their stages alike."""
    loop = next((op for op in function.body.ops if _deals_one_by_one(op)), None)
    opened = [channel_of(op) for op in function.body.walk() if op.name == "channel_open"]
    outside = [channel_of(op) for op in function.body.ops if op.name == "channel_open"]
    if not (loop and opened) or opened != outside or not all(x.tensor_maps for x in opened):
        return None
    flow, ops = Flow(function, through_addresses=True), list(loop.nested())
    varying = _varying_in(loop, flow)
    seeds = (x for op in ops if op.name == "channel_fill" for x in _placing(op))
    twinned = flow.upstream(seeds) & varying
    constant = read_only_arrays(function)

    def is_repeatable(op: ir.Op) -> bool:
        if op.name == "load":
            return op.operands[0] in constant
        return op.name in ("for", "if") or op.name in ir.ELEMENTWISE

    def matters(op: ir.Op) -> bool:
        has_channels = any(x.name in CHANNEL_OPERATIONS for x in op.nested())
        return has_channels or not twinned.isdisjoint(op.results)

    if any(x.shape or (x.op and not is_repeatable(x.op)) for x in twinned) or any(
        matters(op) and not varying.isdisjoint(deciding(op)) for op in ops
    ):
        return None
    return _Sharing(function, loop, twinned).run()


def _varying_in(loop: ir.Op, flow: Flow) -> set[ir.Value]:
    """What may differ between programs, by its operands or by the way that a branch goes."""
    varying, seeds = set[ir.Value](), {loop.regions[0].params[0]}
    while not seeds <= varying:
        varying = flow.downstream(varying | seeds)
        steered = (op for op in loop.nested() if not varying.isdisjoint(deciding(op)))
        seeds = {x for op in steered for x in op.results}
    return varying


def _deals_one_by_one(op: ir.Op) -> bool:
    """Then its index is the program's number, which it is not where programs are dealt in pairs."""
    return is_loop_over_programs(op) and bool(op.operands[0].defined_by("program_id"))


def _accesses(fill: ir.Op) -> list[ir.Access]:
    return [ir.Access.split(x.op.operands)[0] for x in tiles_of(fill) if x.op]


def _placing(fill: ir.Op) -> Iterator[ir.Value]:
    """What may set two programs' tiles apart. Their strides are those of one tensor map."""
    return (x for it in _accesses(fill) for x in (it.start, *it.lows, *it.highs))


class _Sharing(ir.Rewriter):
    def __init__(self, function: ir.Function, loop: ir.Op, twinned: Collection[ir.Value]) -> None:
        super().__init__(function)
        self.loop, self.twinned = loop, twinned
        self.twins: dict[ir.Value, ir.Value] = {}  # what the peer has for an old value
        self.has_peer: ir.Value = ir.FALSE

    def twin(self, x: ir.Value) -> ir.Value:
        return self.twins[x] if x in self.twinned else self[x]

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op.name == "channel":
            old = channel_of(op)
            new = Channel(old.buffers, old.prefetch, old.tensor_maps, old.feeds_wgmma, blocks=2)
            return ir.emit("channel", (), [(new, ())]).results
        if op.name == "channel_fill":
            operands = [*operands, *map(self._is_shared, _accesses(op))]
        elif op.name == "channel_release":
            operands = [*operands, self.has_peer]
        elif op.name in ("for", "if"):
            return self._with_twins(op, operands)
        elif op.results and op.results[0] in self.twinned:
            (self.twins[op.result],) = super().rewrite(op, [*map(self.twin, op.operands)])
        return super().rewrite(op, operands)

    def _is_shared(self, old: ir.Access) -> ir.Value:
        own, peers = (
            ir.Access.split([*map(find, old.operands)])[0] for find in (self.__getitem__, self.twin)
        )
        return self.has_peer & ir.equal(own.start, peers.start) & is_whole(own) & is_whole(peers)

    def _with_twins(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        """A loop or branch carries the peer's values after its own."""
        count, body = len(op.results), op.regions[0]
        params = body.params[1:] if op.name == "for" else op.results
        places = [
            i for i, x in enumerate(op.results) if x in self.twinned or params[i] in self.twinned
        ]

        def inline(block: ir.Block, arguments: ir.Values = ()) -> ir.Values:
            return [*self.inline(block, arguments), *(self.twin(block.results[i]) for i in places)]

        def iterate(index: ir.Value, carried: ir.Values) -> ir.Values:
            if op is self.loop:
                self.has_peer = (index ^ 1) < operands[1]
                self.twins[body.params[0]] = ir.select(self.has_peer, index ^ 1, index)
            self.twins.update(zip((params[i] for i in places), carried[count:], strict=True))
            return inline(body, [index, *carried[:count]])

        if op.name == "if":
            results = ir.if_(operands[0], *(partial(inline, x) for x in op.regions))
        else:
            initial = [*operands[3:], *(self.twin(op.operands[3 + i]) for i in places)]
            results = ir.for_(operands[0], operands[1], operands[2], initial, iterate)
        self.twins.update(zip((op.results[i] for i in places), results[count:], strict=True))
        return results[:count]
