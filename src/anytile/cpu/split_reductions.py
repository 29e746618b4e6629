"""In: a program that starts with a long loop, which only reduces. Out: that loop in `PARTS` parts.

In a small grid each part is a task for a thread. It repeats what comes before the loop, and leaves
its partial results in the job. The last part to arrive combines them, in the parts' order, and runs
the rest of the program. In a larger grid one thread runs all of a program's parts. So the bits
depend on neither the threads nor the grid, and no part waits for another.
"""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

from anytile import ir, passes
from anytile.cpu import job as jobs
from anytile.cpu.frame import CACHE_LINE, Frame
from anytile.passes.analysis.intervals import Interval, magnitude

PARTS = 16
LEAST_PART_LANES = 1 << 15  # that a part loads, which is enough to be worth a thread

_LOADED_PER_KEPT = 32  # lanes, so that a large grid pays little for the partial results
_MOST_KEPT_LANES = 1 << 12
_IDEMPOTENT = "min", "max", "and", "or"
_PARAMETERS = "<first part>", "<end of parts>", "<partials>", "<arrivals>"


@dataclass(frozen=True)
class Split:
    """A loop, each of whose carried values is an accumulator or an induction variable."""

    function: ir.Function
    loop: ir.Op
    steps: dict[int, ir.Op]  # what updates each accumulator, by its number among the results
    increments: dict[int, ir.Value]  # of each induction variable

    @property
    def part_bytes(self) -> int:
        return self.offsets[-1]

    @property
    def offsets(self) -> list[int]:
        """Of each accumulator among a part's results, and of their end."""
        kept = (self.loop.results[i] for i in self.steps)
        sizes = (-(-x.count * x.dtype.size // CACHE_LINE) * CACHE_LINE for x in kept)
        return [0, *itertools.accumulate(sizes)]

    def pays(self, sizes: Sequence[Interval]) -> bool:
        """Whether the loop runs upwards, and for long enough, in every launch of these sizes."""
        loads = (op for op in self.loop.nested() if op.name == "load")
        loaded = max((op.result.count for op in loads), default=1)
        kept = sum(self.loop.results[i].count for i in self.steps)
        (_, start), (stop, _), (least_step, step) = _bounds(
            self.function, self.loop, tuple(map(magnitude, sizes))
        )
        trips = (stop - start) // step if least_step > 0 else 0
        lanes = trips // PARTS * loaded
        return kept <= _MOST_KEPT_LANES and lanes >= max(LEAST_PART_LANES, _LOADED_PER_KEPT * kept)

    def rewritten(self) -> ir.Function:
        """It has four more parameters, for which `Tasks` gives the arguments."""
        return _Splitter(self).run([ir.Parameter(name, ir.I64) for name in _PARAMETERS])


@lru_cache(maxsize=256)
def _bounds(function: ir.Function, loop: ir.Op, sizes: Sequence[Interval]) -> list[Interval]:
    ranges = passes.IndexAnalysis(function).ranges_given(sizes)
    return [ranges[x] for x in loop.operands[:3]]


def find_split(function: ir.Function) -> Split | None:
    """Nothing may act before the loop's end, as the parts run in any order."""
    loop = next((op for op in function.body.ops if op.name == "for"), None)
    if not loop or any(op.name == "while" for op in function.body.walk()):  # it might wait
        return None
    before = itertools.takewhile(lambda op: op is not loop, function.body.walk())
    if any(op.name == "for" or ir.acts(op) for op in before) or any(map(ir.acts, loop.nested())):
        return None
    (body,), uses, steps, increments = loop.regions, passes.use_counts(function.body), {}, {}
    for i, (param, result) in enumerate(zip(body.params[1:], body.results, strict=True)):
        if increment := _increment(body, param, result):
            increments[i] = increment
        elif (step := _step(param, result, uses)) and _may_reorder(
            step, loop.results[i], function, uses
        ):
            steps[i] = step
        else:
            return None
    return Split(function, loop, steps, increments) if steps else None


def _invariants(body: ir.Block) -> list[ir.Op]:
    varying, found = set(body.params), []
    for op in body.ops:
        if op.name in ir.ELEMENTWISE and varying.isdisjoint(op.operands):
            found.append(op)
        else:
            varying.update(op.results)
    return found


def _increment(body: ir.Block, param: ir.Value, result: ir.Value) -> ir.Value | None:
    """What each iteration adds to an integer, if that is always the same."""
    op = result.defined_by("add") if param.dtype.is_integer else None
    if not op or param not in op.operands:
        return None
    term = op.operands[op.operands[0] is param]
    is_outside = term not in body.params and term.op not in body.ops
    return term if is_outside or term.op in _invariants(body) else None


def _step(param: ir.Value, result: ir.Value, uses: Counter[ir.Value]) -> ir.Op | None:
    """What combines `param` with a term, perhaps under a mask, if nothing else reads either."""
    choice = result.defined_by("select")
    is_masked = choice is not None and choice.operands[2] is param
    updated = choice.operands[1] if choice and is_masked else result
    step = updated.defined_by("add", "fma", "xor", *_IDEMPOTENT)
    if not step or param not in (step.operands[2:] if step.name == "fma" else step.operands):
        return None
    is_private = uses[param] == (2 if is_masked else 1) and uses[updated] == uses[result] == 1
    return step if is_private and not param.dtype.is_narrow_float else None


def _is_sum(op: ir.Op | None) -> bool:
    return bool(
        op and op.name == "reduce" and ir.identity_of(op) and op.regions[0].ops[0].name == "add"
    )


def _may_reorder(
    step: ir.Op, total: ir.Value, function: ir.Function, uses: Counter[ir.Value]
) -> bool:
    """Floats may be added in another order only as part of a reduction."""
    if step.name in _IDEMPOTENT or not total.dtype.is_float:
        return True
    terms = (cast.operands[0] if (cast := x.defined_by("cast")) else x for x in step.operands)
    if step.name == "add" and any(_is_sum(x.op) for x in terms):
        return True
    return uses[total] == 1 and any(_is_sum(x) for x in function.body.walk() if total in x.operands)


def _block(ops: Sequence[ir.Op]) -> ir.Block:
    block = ir.Block()
    block.ops = list(ops)
    return block


class _Splitter(ir.Rewriter):
    def __init__(self, split: Split) -> None:
        super().__init__(split.function)
        self.split, self.loop = split, split.loop

    def inline(self, block: ir.Block, arguments: ir.Values = ()) -> ir.Values:
        if block is not self.function.body:
            return super().inline(block, arguments)
        self.values.update(zip(block.params, arguments, strict=True))
        at = block.ops.index(self.loop)
        self.inline(_block([*block.ops[:at], *_invariants(self.loop.regions[0])]))
        ir.set_location(self.loop.location)
        first, end, partials, arrivals = self.result.body.params[-len(_PARAMETERS) :]
        self.partials = ir.scratch(PARTS * self.split.part_bytes, at=partials)
        self.start, self.stop, self.step, *self.initial = self.operands(self.loop)
        self.trips = ir.cast(ir.trip_count(self.start, self.stop, self.step), ir.U64)
        ir.for_(first, end, 1, (), lambda part, _: self._run_part(part))

        def arrive() -> ir.Values:
            counter = ir.Access.dense(ir.scratch(1, at=arrivals), ir.U8, ())
            return [ir.equal(ir.atomic("add", counter, ir.constant(1, ir.U8)), PARTS - 1)]

        (is_last,) = ir.if_(ir.equal(end - first, PARTS), lambda: [ir.TRUE], arrive)
        ir.if_(is_last, partial(self._finish, _block(block.ops[at + 1 :])))
        return ()

    def _trips_before(self, part: ir.Value) -> ir.Value:
        part = ir.cast(part, ir.U64)
        each, longer = ir.quotient(self.trips, PARTS), ir.remainder(self.trips, PARTS)
        return part * each + ir.minimum(part, longer)

    def _index_after(self, trips: ir.Value) -> ir.Value:
        """Past the last trip the sum might wrap."""
        index = self.start + ir.cast(trips, self.step.dtype) * self.step
        return ir.select(trips < self.trips, index, self.stop)

    def _advanced(self, trips: ir.Value) -> list[ir.Value]:
        """The initial values, with the induction variables as they are after so many trips."""
        values = list(self.initial)
        for i, increment in self.split.increments.items():
            values[i] += ir.cast(trips, increment.dtype) * self[increment]
        return values

    def _places(self, part: ir.Value) -> dict[int, ir.Access]:
        start = part * self.split.part_bytes
        return {
            i: ir.Access.dense(self.partials, *self.loop.results[i].type, start + offset)
            for i, offset in zip(self.split.steps, self.split.offsets, strict=False)
        }

    def _run_part(self, part: ir.Value) -> None:
        skipped, (body,) = self._trips_before(part), self.loop.regions
        start, stop = self._index_after(skipped), self._index_after(self._trips_before(part + 1))
        initial = self._advanced(skipped)
        for i, step in self.split.steps.items():
            if step.name not in _IDEMPOTENT:
                initial[i] = ir.constant(-0.0, *initial[i].type)
        results = ir.for_(
            start, stop, self.step, initial, lambda i, xs: self.inline(body, [i, *xs])
        )
        for i, place in self._places(part).items():
            ir.store(place, results[i])

    def _finish(self, rest: ir.Block) -> None:
        steps, results = self.split.steps, self._advanced(self.trips)

        def combine(part: ir.Value, totals: ir.Values) -> ir.Values:
            pairs = zip(totals, self._places(part).items(), strict=True)
            return [_combined(steps[i], x, ir.load(place, x.dtype)) for x, (i, place) in pairs]

        totals = ir.for_(0, PARTS, 1, [results[i] for i in steps], combine)
        for i, total in zip(steps, totals, strict=True):
            results[i] = total
        self.values.update(zip(self.loop.results, results, strict=True))
        self.inline(rest)


def _combined(step: ir.Op, a: ir.Value, b: ir.Value) -> ir.Value:
    return a + b if step.name == "fma" else ir.elementwise(step.name, a, b, **step.attrs)


class Tasks:
    """Deals out the parts of a grid's programs. A task stands where a program would, along x."""

    def __init__(self, split: Split, frame: Frame, grid: ir.Values, job_bytes: int) -> None:
        self._frame, self._grid, self._program_bytes = frame, grid, PARTS * split.part_bytes
        self._own = frame.reserve(self._program_bytes, math.inf)
        self._shared = -(-job_bytes // CACHE_LINE) * CACHE_LINE
        self.job_bytes = self._shared + (PARTS - 1) * self._program_bytes
        self._is_shared = grid[0] * grid[1] * grid[2] < PARTS
        self.per_program = ir.select(self._is_shared, ir.as_i64(PARTS), 1)

    def locate(self, x: ir.Value, y: ir.Value, z: ir.Value) -> tuple[ir.Value, ir.Values]:
        """The x of a task's program, and the arguments that the split function also takes."""
        job, (width, height, _) = self._frame.job, self._grid
        x, first = ir.quotient(x, self.per_program), ir.remainder(x, self.per_program)
        number = (z * height + y) * width + x
        shared = job + self._shared + number * self._program_bytes
        return x, [
            first,
            ir.select(self._is_shared, first + 1, PARTS),
            ir.select(self._is_shared, shared, self._frame.arena + self._own),
            job + jobs.ARRIVALS + number,
        ]
