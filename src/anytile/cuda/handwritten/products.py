"""In: a role's tile IR, padded. Out: block IR, whose dots read their operands where they lie.

A dot that the kernel starts asynchronously runs on through loops and branches. Its accumulator
comes back at the kernel's wait for it, or else where it is first used.
"""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial

from anytile import ir, passes
from anytile.cuda.arch import Arch
from anytile.cuda.handwritten.buffers import Matrix, matrix_of
from anytile.cuda.handwritten.kernel import Kernel, work_of
from anytile.cuda.mma.units import Unit, is_tf32x3, operand_types, unit_of
from anytile.gpu.block_ir import SharedBuffer, unpermuted
from anytile.gpu.thread_mapping import ThreadMapping

# For each accumulator that may be running, the least number of dots that have started since.
Ages = dict[ir.Value, int]


def lower_products(
    function: ir.Function, kernel: Kernel, mapping: ThreadMapping, arch: Arch
) -> ir.Function:
    return passes.remove_dead_code(_Products(function, kernel, mapping, arch).run())


def _used_by(op: ir.Op) -> set[ir.Value]:
    ops = [op, *op.nested()]
    yielded = (x for each in ops for region in each.regions for x in region.results)
    return {*yielded, *(x for each in ops for x in each.operands)}


def _is_wgmma(op: ir.Op, name: str) -> bool:
    return op.name == name and op.attrs["queue"] is ir.Queue.WGMMA


class _Waits:
    """`before[op]` are the accumulators to wait for there, and how many dots may run on."""

    def __init__(
        self, function: ir.Function, is_async: Mapping[ir.Op, bool], clears: Mapping[ir.Op, ir.Op]
    ) -> None:
        self.is_async, self.clears = is_async, clears
        self.before: dict[ir.Op | ir.Block, list[tuple[ir.Value, int]]] = {}
        self._visit(function.body, {})

    def _settle(self, at: ir.Op | ir.Block, values: ir.Values, ages: Ages) -> None:
        self.before[at] = [(x, ages.pop(x)) for x in dict.fromkeys(values) if x in ages]

    def _visit(self, block: ir.Block, ages: Ages) -> Ages:
        ages, own = dict(ages), {*block.params, *(x for op in block.ops for x in op.results)}
        last_use = {x: i for i, op in enumerate(block.ops) for x in _used_by(op)}
        last_use.update(dict.fromkeys(block.results, len(block.ops)))
        for position, op in enumerate(block.ops):
            if _is_wgmma(op, "async_wait"):
                pending = op.attrs["pending"]
                over = [x for x in ages if x in own and ages[x] >= pending]
                self.before[op] = [(x, pending) for x in over if last_use.get(x, 0) > position]
                ages = {x: age for x, age in ages.items() if x not in over}
            elif self.is_async.get(op):
                self._settle(op, op.operands[:2], ages)
                ages = {x: age + 1 for x, age in ages.items()} | {op.result: 0}
            elif op.name == "if":
                ages = self._branch(op, ages)
            elif op.name == "for":
                self._loop(op, ages)
            elif op not in self.clears.values():
                self._settle(op, op.operands, ages)
                for region in op.regions:
                    self._settle(region, region.results, self._visit(region, ages))
        return ages

    def _branch(self, op: ir.Op, ages: Ages) -> Ages:
        sides = [self._visit(region, ages) for region in op.regions]
        after = {x: min(side.get(x, age) for side in sides) for x, age in ages.items()}
        for position, result in enumerate(op.results):
            pairs = zip(sides, op.regions, strict=True)
            if found := [side[x] for side, r in pairs if (x := r.results[position]) in side]:
                after[result] = min(found)
        return after

    def _loop(self, op: ir.Op, ages: Ages) -> None:
        (body,), initial = op.regions, op.operands[3:]
        params = body.params[1:]
        head = {param: ages[x] for param, x in zip(params, initial, strict=True) if x in ages}
        while True:
            after, again = self._visit(body, ages | head), dict(head)
            for param, x in zip(params, body.results, strict=True):
                if x in after:
                    again[param] = min(after[x], head.get(param, after[x]))
            if again == head:
                break
            head = again
        ages.update(
            (x, head[param]) for param, x in zip(params, op.results, strict=True) if param in head
        )


class _Products(ir.Rewriter):
    def __init__(
        self, function: ir.Function, kernel: Kernel, mapping: ThreadMapping, arch: Arch
    ) -> None:
        super().__init__(function)
        self.buffers = {x: kernel.buffers[i] for x, i in kernel.buffers_of(function).items()}
        dots, work = [op for op in function.body.walk() if op.name == "dot"], work_of(function)
        self.units = {op: unit_of(op, mapping, arch) for op in dots}
        self.is_async = {
            op: op in work and unit is Unit.WGMMA and operand_types(op, unit)[2] is op.result.dtype
            for op, unit in self.units.items()
        }
        self.uses = passes.use_counts(function.body)
        self.clears = {op: x for op in dots if self.is_async[op] and (x := self._clearing(op))}
        self.in_place: dict[ir.Op, Matrix] = {}
        self._find_operands(function.body)
        self.waits = _Waits(function, self.is_async, self.clears)
        self.has_started = False  # a dot, since the last commit

    def _clearing(self, dot: ir.Op) -> ir.Op | None:
        """The `select` that starts it from zero or from its accumulator, by a scalar."""
        select = dot.operands[2].defined_by("select")
        is_clearing = (
            select and ir.is_uniform(select.operands[0]) and ir.equals(select.operands[1], 0)
        )
        return select if is_clearing and self.uses[dot.operands[2]] == 1 else None

    def _find_operands(self, block: ir.Block) -> None:
        """The loads that only dots use, before anything could change their buffers."""
        fresh: dict[ir.Op, Matrix] = {}
        readers: defaultdict[ir.Value, int] = defaultdict(int)
        for op in block.ops:
            for region in op.regions:
                self._find_operands(region)
            if op.name == "load" and (buffer := self.buffers.get(op.operands[0])):
                matrix = matrix_of(ir.Access.split(op.operands)[0], op.result.dtype.size)
                if matrix and buffer.holds_as_tile(matrix):
                    fresh[op] = matrix
            elif op.name == "dot":
                for x in op.operands[:2]:
                    readers[x] += 1
                    load = unpermuted(x)[0].op
                    is_fresh = load in fresh and readers[x] == self.uses[x]
                    if load and is_fresh and (load.result is x or self.uses[load.result] == 1):
                        self.in_place[load] = fresh[load]
            elif ir.acts(op) or any(map(ir.acts, op.nested())):
                fresh = {}

    def _wait_at(self, at: ir.Op | ir.Block) -> bool:
        waits = self.waits.before.get(at, ())
        for x, pending in waits:
            self.values[x] = _wait(self[x], pending)
        return bool(waits)

    def inline(self, block: ir.Block, arguments: ir.Values = ()) -> ir.Values:
        """What a wait gives back is good only within its own block."""
        outer = self.values
        self.values = dict(outer)
        super().inline(block, arguments)
        self._wait_at(block)
        if block is self.function.body and any(self.is_async.values()):
            ir.emit("wgmma_wait_group", pending=0)
        results, self.values = [self[x] for x in block.results], outer
        return results

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        has_waited = self._wait_at(op)
        operands = self.operands(op)
        if op in self.in_place:
            matrix = self.in_place[op]
            handle = SharedBuffer(op.result.type, matrix.axis, 1)
            part = ir.emit("buffer_part", operands[:2], [(handle, ())], matrix=matrix).result
            return ir.emit("shared_tile", [part, ir.constant(0, ir.U32)], [op.result.type]).results
        if op.name == "dot":
            return [self._dot(op, operands)]
        if _is_wgmma(op, "async_commit"):
            # A product that did not stay running is no group, so the counts of waits would be off.
            pending, self.has_started = None if self.has_started else 0, False
        elif _is_wgmma(op, "async_wait"):
            pending = None if has_waited else op.attrs["pending"]
        else:
            return super().rewrite(op, operands)
        if pending is not None and any(self.is_async.values()):
            ir.emit("wgmma_wait_group", pending=pending)
        return ()

    def _dot(self, op: ir.Op, operands: ir.Values) -> ir.Value:
        unit, (a, b, accumulator) = self.units[op], operands

        def start(accumulator: ir.Value) -> ir.Values:
            cast = list(map(ir.cast, (a, b, accumulator), operand_types(op, unit)))
            return ir.emit(
                "dot_start", cast, [cast[2].type], unit=unit, tf32x3=is_tf32x3(op)
            ).results

        if not self.is_async[op]:
            (result,) = start(accumulator)
            return ir.cast(_wait(result, 0) if unit is Unit.WGMMA else result, op.result.dtype)
        self.has_started = True
        if op not in self.clears:
            return start(accumulator)[0]
        is_cleared, zeros, old = self.operands(self.clears[op])
        return ir.if_(ir.compact(is_cleared, ()), partial(start, zeros), partial(start, old))[0]


def _wait(accumulator: ir.Value, pending: int) -> ir.Value:
    return ir.emit("dot_wait", [accumulator], [accumulator.type], pending=pending).result
