"""Builds the IR of a kernel with warp roles: each role's statements, barriers and queues."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from anytile import ir
from anytile.errors import CompileError
from anytile.tilelang._language import tree
from anytile.tilelang._language.buffers import Storage
from anytile.tilelang._language.expr import Expr, Leaf, Symbol, expr
from anytile.tilelang._lower.annotations import new_contents
from anytile.tilelang._lower.blocks import block_indices, indices_in_cluster
from anytile.tilelang._lower.memory import Place
from anytile.tilelang._lower.roles import Role
from anytile.tilelang._lower.schedule import schedule
from anytile.tilelang._lower.tile import Tile, both, lift
from anytile.tilelang._lower.values import Values
from anytile.tilelang._lower.variance import Variance
from anytile.tilelang._lower.vectorizer import MAX_SCRATCH_BYTES, Vectorizer

_ZERO = ir.constant(0, ir.I32)


def vectorize_roles(
    launch: tree.Launch,
    roles: Sequence[Role],
    known: Mapping[Symbol, Tile],
    places: Mapping[Storage, Place],
    arrays_overlap: bool,
) -> None:
    """Appends to the function being built."""
    kernel = _Kernel(launch, roles, known, places)

    def play(role: Role) -> None:
        own = replace(role.launch, in_memory=role.launch.in_memory | kernel.watched)
        _RoleVectorizer(kernel, role.warps, *schedule(own, arrays_overlap, False)).play()

    regions = [ir.region(partial(play, role)) for role in roles]
    ir.set_location(launch.location)
    warps = tuple(role.warps for role in roles)
    ir.emit("warp_roles", regions=regions, roles=warps, blocks=kernel.blocks)


class _Kernel:
    """What the roles share."""

    def __init__(
        self,
        launch: tree.Launch,
        roles: Sequence[Role],
        known: Mapping[Symbol, Tile],
        places: Mapping[Storage, Place],
    ) -> None:
        self.launch, self.known, self.places = launch, known, places
        self.blocks = launch.cluster_size if launch.spans_blocks else 1
        self.threads = sum(role.warps.threads for role in roles)
        self.named: dict[tuple[ir.BarrierKind, int, int], ir.Barriers] = {}
        statements = list(tree.walk(launch.body))
        products = [s for s in statements if isinstance(s, tree.Async)]
        products = [s for s in products if s.queue is ir.Queue.WGMMA]
        self.has_wgmma = bool(products)
        # The checker follows by their addresses the fragments that a product uses for a while.
        used = (x.data for x in tree.buffers(products if ir.is_checked() else []))
        self.watched = frozenset(x for x in used if x.scope == "local.fragment")
        allocations = (s for s in statements if isinstance(s, tree.Allocate))
        self.shared = {s.storage: self._reserve(s) for s in allocations if s.storage.locality == 1}

    def _reserve(self, allocation: tree.Allocate) -> tuple[ir.Value, int]:
        storage = allocation.storage
        ir.set_location(allocation.location)
        bits = Values(self.launch, dict[Leaf, Tile](self.known.items()), {})(
            expr(storage.root._bits)
        )
        assert isinstance(bits.value, ir.Constant)
        size = max(-(-bits.value.value // 8), storage.root.dtype.bytes)
        if size > MAX_SCRATCH_BYTES:
            message = f"`{storage.name}` is past the limit of {MAX_SCRATCH_BYTES:,} bytes a block"
            raise CompileError(message, allocation.location)
        base, word = ir.scratch(size * self.blocks), ir.integer_type(8 * math.gcd(size, 4))
        access = ir.Access.dense(base, word, (size * self.blocks // word.size,))
        ir.store(access, new_contents(ir.constant(0, word), storage))
        return base, size

    def place(self, storage: Storage, block: ir.Value) -> Place:
        base, size = self.shared[storage]
        if self.blocks == 1:
            return Place(base)
        return Place(
            base, Tile(ir.emit("block_offset", [block], [(ir.I64, ())], bytes=size).result)
        )

    def barrier(self, kind: ir.BarrierKind, number: int, threads: int | None) -> ir.Barriers:
        """Two uses that disagree on a barrier's count never meet, as on a GPU they need not."""
        everyone = self.threads * (self.blocks if kind is ir.BarrierKind.CLUSTER else 1)
        count = threads or everyone
        name = f"named barrier {number}" if 0 < number < 16 else "a barrier of the block"
        name = "the cluster's barrier" if kind is ir.BarrierKind.CLUSTER else name
        new = ir.Barriers(kind, number, name, (count,), ir.current_location(), count == everyone)
        return self.named.setdefault((kind, number, count), new)


class _RoleVectorizer(Vectorizer):
    """A wait holds up all the role's threads, if any of them comes to it."""

    def __init__(
        self, kernel: _Kernel, role: ir.WarpRole, launch: tree.Launch, variance: Variance
    ) -> None:
        self.kernel, self.role, self.body = kernel, role, launch.body
        self.rank: ir.Value = _ZERO
        if kernel.blocks > 1:
            self.rank = ir.emit("block_rank", (), [(ir.I32, ())]).result
        indices = indices_in_cluster(launch, self.rank) if kernel.blocks > 1 else None
        blocks = zip(launch.blocks, indices or block_indices(kernel.launch), strict=True)
        places = {**kernel.places, **{x: kernel.place(x, self.rank) for x in kernel.shared}}
        values = Values(launch, dict[Leaf, Tile]([*kernel.known.items(), *blocks]), places)
        values.annotator.enter_role(role.first, kernel.watched, kernel.blocks)
        super().__init__(launch, variance, values, forces_scratch=False, spills_to=None)
        self.is_in_background = False

    def play(self) -> None:
        ir.rendezvous("block")
        self.run(self.body)

    def _for_each(
        self, expressions: Sequence[Expr | None], action: Callable[[Tile, ir.Values], None]
    ) -> None:
        """Acts for each set of running threads that agree on the expressions' values.

        None stands for the block's own rank.
        """
        tiles = [Tile(self.rank) if x is None else self.values(x) for x in expressions]

        def settle(mask: Tile, done: ir.Values) -> None:
            if len(done) == len(tiles):
                ir.if_(mask.any_within(()).value, partial(action, mask, done))
                return
            tile, last = tiles[len(done)], ir.I32.highest
            if not tile.axes:
                return settle(mask, [*done, tile.value])

            def least(floor: ir.Operand) -> ir.Values:
                left = lift(lambda on, x: ir.select(on & (x > floor), x, last), mask, tile)
                return [left.reduced("min", left.axes).value]

            def step(state: ir.Values) -> ir.Values:
                settle(both(mask, lift(lambda x: ir.equal(x, state[0]), tile)), [*done, state[0]])
                return least(state[0])

            ir.while_(least(ir.I32.lowest), lambda state: state[0] < last, step)
            return None

        settle(self.values.mask, [])

    def _total(self, mask: Tile, each: Tile, is_once: bool) -> ir.Value:
        """Over the running threads."""
        if is_once:
            return each.value
        if not (mask.axes or each.axes):
            return each.value * self.role.threads
        terms = lift(lambda on, x: ir.select(on, x, 0), mask.any_within(self.values.threads), each)
        return terms.reduced("add", self.values.threads).value

    @ir.rule(tree.Arrive)
    def _run_arrive(self, arrive: tree.Arrive) -> None:
        def action(mask: Tile, place: ir.Values) -> None:
            count = self._total(mask, Tile(_ZERO + 1), arrive.is_once)
            attrs = {"barriers": arrive.barriers, "after_copies": arrive.after_copies}
            ir.emit("barrier_arrive", [*place, count], (), (), **attrs)

        self._for_each([arrive.index, arrive.block], action)

    @ir.rule(tree.Expect)
    def _run_expect(self, expect: tree.Expect) -> None:
        def action(mask: Tile, place: ir.Values) -> None:
            size = self._total(mask, self.values(expect.size), expect.is_once)
            ir.emit("barrier_expect", [*place, size], barriers=expect.barriers)

        self._for_each([expect.index, None], action)

    def _wait(self, barriers: ir.Barriers, index: ir.Value, parity: ir.Value) -> None:
        operands = [index, self.rank, ir.not_equal(parity, 0)]
        ir.emit("barrier_wait", operands, barriers=barriers)
        ir.rendezvous("block")  # what other roles did meanwhile is not for the threads' checker

    @ir.rule(tree.Wait)
    def _run_wait(self, wait: tree.Wait) -> None:
        self._for_each([wait.index, wait.parity], lambda _, xs: self._wait(wait.barriers, *xs))

    def _meet(self, barriers: ir.Barriers, arrives: bool, waits: bool) -> None:
        if arrives:
            operands = [_ZERO, self.rank, _ZERO + self.role.threads]
            ir.emit("barrier_arrive", operands, barriers=barriers, waits=waits)
        if waits:
            self._wait(barriers, _ZERO, _ZERO)

    def _run_barrier(self, barrier: tree.Barrier) -> None:
        if barrier.number is None:
            return super()._run_barrier(barrier)
        low, high = barrier.number.bounds
        numbers = [low] if low == high else range(max(low, 0), min(high, 15) + 1)

        def action(_: Tile, given: ir.Values) -> None:
            for number in numbers:
                named = self.kernel.barrier(ir.BarrierKind.NAMED, number, barrier.threads)
                ir.if_(ir.equal(given[0], number), partial(self._meet, named, True, barrier.waits))

        return self._for_each([barrier.number], action)

    @ir.rule(tree.ClusterBarrier)
    def _run_cluster_barrier(self, barrier: tree.ClusterBarrier) -> None:
        barriers = self.kernel.barrier(ir.BarrierKind.CLUSTER, 0, None)
        self._for_each([], lambda *_: self._meet(barriers, barrier.arrives, barrier.waits))

    @ir.rule(tree.Async)
    def _run_async(self, work: tree.Async) -> None:
        def action(mask: Tile, place: ir.Values) -> None:
            values = self.values
            if work.block is not None:
                written = tree.written(work.body)
                values.targets = {x: self.kernel.place(x, place[1]) for x in written}
            ir.emit("async_begin", place, queue=work.queue, barriers=work.barriers, bytes=work.size)
            self.is_in_background = True
            with values.where(mask):
                self.run(work.body)
            self.is_in_background, values.targets = False, {}
            ir.emit("async_end")

        if work.barriers is None and work.block is None:
            return action(self.values.mask, [_ZERO, self.rank])
        index = expr(0) if work.index is None else work.index
        return self._for_each([index, work.block], action)

    def _run_if(self, branch: tree.If) -> None:
        """TMA takes only the tiles that are sure to be whole, so a guard's bound matters here."""
        condition = self.values(branch.condition)
        if condition.axes:
            return super()._run_if(branch)

        def then() -> None:
            with self.values.extents.given(branch.condition):
                self.run(branch.then)

        return self._branch(branch, condition.value, then, partial(self.run, branch.otherwise))

    def _run_lanes(self, lanes: tree.Lanes) -> None:
        """A `T.gemm` follows the running `wgmma`s in their queue, and then waits for them all."""
        is_product = any(isinstance(s, tree.Store) and s.value.op == "dot" for s in lanes.body)
        if not (is_product and self.kernel.has_wgmma) or self.is_in_background:
            return super()._run_lanes(lanes)
        queue, at = ir.Queue.WGMMA, lanes.location
        return self.run(
            [
                tree.Async(queue, body=[lanes], location=at),
                tree.Commit(queue, location=at),
                tree.Drain(queue, 0, location=at),
            ]
        )

    @ir.rule(tree.Commit)
    def _run_commit(self, commit: tree.Commit) -> None:
        self._for_each([], lambda *_: self._emit("async_commit", queue=commit.queue))

    @ir.rule(tree.Drain)
    def _run_drain(self, drain: tree.Drain) -> None:
        attrs = {"queue": drain.queue, "pending": drain.pending}
        self._for_each([], lambda *_: self._emit("async_wait", **attrs))

    def _emit(self, name: str, **attrs: object) -> None:
        ir.emit(name, (), (), (), **attrs)
