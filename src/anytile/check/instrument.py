"""In: a function as it was traced, with its annotations. Out: one that checks itself as it runs.

It computes what it did. Each access gets a `watch` before it, which views are raised for as for the
access itself, and a shadow that may be faulty gets a `flag` wherever it would do harm.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from anytile import ir, numerics, passes
from anytile.check.shadows import Origin, Provenance, Shadow, Undefined, Wrapped, merged, only
from anytile.check.state import SITE_BITS, Header, Role
from anytile.check.survey import Survey, annotation_of
from anytile.errors import CompileError, Location
from anytile.passes.analysis.flow import carried

STATE = ir.Parameter("<checker>", ir.MEMORY, 16, group=-2)


class Site(NamedTuple):
    """A place that can be at fault.

    `kind` is "access" for a `watch`. For a `flag` it is "index", "tile", "overflow", or the use
    that an undefined value is put to: "value", "address", "mask" or "branch". For a loop that may
    wait it is "wait".
    """

    kind: str
    location: Location | None
    shape: ir.Shape = ()
    array: int = 0
    size: int = 1  # of an element
    role: Role = Role.READS
    name: str | None = None  # of what is indexed
    details: int = 0  # how many tiles its `flag` has


@dataclass(frozen=True)
class Instrumented:
    function: ir.Function  # it takes `STATE` too
    sites: Sequence[Site]  # from 1
    undefined: Sequence[Origin]  # from 1, as is the next
    wrapped: Sequence[Origin]


def instrument(survey: Survey, tested: Collection[ir.Op]) -> Instrumented:
    """`tested` are the operations that may wrap."""
    instrumenter = _Instrumenter(survey, tested)
    function = passes.remove_dead_code(instrumenter.run([STATE]))
    origins = (list(shadow.origins) for shadow in (instrumenter.undefined, instrumenter.wrapped))
    return Instrumented(function, list(instrumenter.sites), *origins)


def header_field(state: ir.Value, name: str) -> ir.Value:
    return state_word(state, getattr(Header, name).offset)


def state_word(state: ir.Value, offset: int) -> ir.Value:
    return ir.load(ir.Access.gather(state, ir.as_i64(offset)), ir.I64, volatile=True)


class _Instrumenter(ir.Rewriter, ir.Dispatcher[ir.Values]):
    """An operation that has no rule is simply copied."""

    def __init__(self, survey: Survey, tested: Collection[ir.Op]) -> None:
        super().__init__(survey.function)
        self.survey = survey
        self.waits = ir.Waits(survey.function)
        self.sites: dict[Site, int] = {}
        self.undefined = Undefined(self, survey.flow)
        self.wrapped = Wrapped(self, survey.flow, tested)
        self.provenance = Provenance(self, survey.flow, [x.base for x in survey.arrays])
        self.shadows: Sequence[Shadow] = self.undefined, self.wrapped, self.provenance

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        rule = self.rules.get(op.name, ir.Rewriter.rewrite)
        results = rule(self, op, operands)
        if op.name in ("if", "for", "while"):  # their rules carry the shadows
            return results
        for shadow in self.shadows:
            shadow.follow(op, results)
        self._observe(op.results, results)
        return results

    def _observe(self, olds: ir.Values, values: ir.Values) -> None:
        """Tells the schedule whether a program that may wait is getting anywhere."""
        for old, x in zip(olds, values, strict=True):
            if old in self.waits.state and x.dtype is not ir.MEMORY:
                bits = numerics.signed_bits(x) if x.dtype.is_float else x
                self.call("observe", ir.reduce_all("add", ir.as_i64(bits)))

    def site(self, site: Site) -> int:
        if len(self.sites) + 1 >> SITE_BITS:
            limit = f"{(1 << SITE_BITS) - 1:,} distinct accesses and branches"
            raise CompileError(f"the checker's limit is {limit} in a kernel", site.location)
        return self.sites.setdefault(site, len(self.sites) + 1)

    def call(self, routine: str, *arguments: ir.Operand) -> None:
        state = ir.address_of(self.result.body.params[-1])
        ir.call(f"anytile_check_{routine}", state, *arguments)

    def flag(self, site: Site, origins: ir.Value, details: Callable[[], ir.Values] = tuple) -> None:
        """Reports the lanes of the shadow `origins` that are faulty."""

        def report() -> None:
            tiles = [ir.broadcast(x, site.shape) for x in (origins, *details())]
            ir.emit("flag", tiles, site=self.site(site._replace(details=len(tiles) - 1)))

        ir.if_(ir.not_equal(ir.reduce_all("max", _compacted(origins)), 0), report)

    # Annotations

    @ir.rule("undefined", "attributed")
    def _annotated(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        return operands[:1]

    @ir.rule("rendezvous")
    def _rendezvous(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if self.survey.has_threads:
            self.call("meet", op.attrs["scope"] == "block")
        return ()

    @ir.rule("within")
    def _within(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        (_, live, *details), is_outside = operands, ir.FALSE
        rank = len(details) // 2
        for index, size in zip(details[:rank], details[rank:], strict=True):
            is_outside |= (index < 0) | (index >= size)
        kind, name = "index", op.attrs["label"]
        if not name:
            parameter = self.function.parameter_of(op.operands[0])
            kind, name = "tile", parameter and parameter.name
        is_known = ir.equal(self.undefined.of_all(op.operands), 0)
        site = Site(kind, op.location, live.shape, name=name)
        self.flag(site, ir.cast(live & is_outside & is_known, ir.U8), lambda: details)
        return ()

    # Accesses

    @ir.rule("load", "store", "atomic")
    def _access(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        survey, (access, data) = self.survey, ir.Access.split(operands)
        mask = access.mask
        threads: ir.Value = ir.constant(ir.WHOLE_PROGRAM, ir.I16, access.shape)
        if annotation := annotation_of(op):
            live, threads = self.operands(annotation)[1:3]
            access = replace(access, mask=access.mask & live)
        role, numbers = survey.roles[op], survey.reached[op]
        for number in numbers:
            array = survey.arrays[number]
            site = Site("access", op.location, access.shape, number, data[0].dtype.size, role)
            own = replace(access, base=self[array.base])
            is_its = ir.equal(self.provenance[op.operands[0]], number) if numbers[1:] else ir.TRUE
            self._flag_shadows(op, site, own, is_its)
            if not array.is_local or (annotation and annotation.attrs["buffer"]):
                tiles = replace(own, mask=own.mask & is_its).operands
                value = data[0] if op.name == "store" else ir.constant(0, data[0].dtype)
                ir.emit(
                    "watch",
                    [*tiles, threads, value],
                    site=self.site(site),
                    array=number,
                    only_bounds=role == Role.READS and not array.region.is_tracked,
                )
            if op.name == "store":  # an array at a time, as `stored` sees only the latest `watch`
                super().rewrite(op, [*replace(own, mask=mask & is_its).operands, *data])
                if array.region.is_tracked:
                    self.call("stored")
        return () if op.name == "store" else super().rewrite(op, operands)

    def _flag_shadows(self, op: ir.Op, site: Site, access: ir.Access, is_its: ir.Value) -> None:
        """A load whose mask is undefined only gives an undefined value: that is a bounds check."""
        undefined, wrapped, (old, data) = self.undefined, self.wrapped, ir.Access.split(op.operands)
        may_ask = is_its
        if annotation := annotation_of(op):
            asks = annotation.operands[1]
            may_ask &= self[asks] | ir.not_equal(undefined[asks], 0)
            is_its &= self[asks]
        live, unsure = access.live_lanes() & is_its, only(may_ask, undefined.of_liveness(old))
        if ir.equals(undefined.of_all([*old.lows, *old.highs]), 0):
            unmasked = replace(access, mask=ir.broadcast(ir.TRUE, old.shape))
            unsure = only(unmasked.live_lanes(), unsure)
        sure = live & ir.equal(unsure, 0)
        # A lane that is dead only because its index wrapped has lost its element.
        was_meant = live | (is_its & ir.not_equal(wrapped.of_liveness(old), 0))
        uses = {
            "overflow": only(was_meant, wrapped.of_address(old)),
            "address": only(sure, undefined.of_address(old)),
        }
        if annotation:
            of_indices = only(is_its, wrapped.of_all(annotation.operands[3:]))
            uses["overflow"] = merged([uses["overflow"], of_indices])
        if op.name != "load":
            uses["mask"] = unsure
            if not self.survey.arrays[site.array].is_local:
                uses["value"] = only(sure, undefined.of_all(data))
        for kind, origins in uses.items():
            self.flag(site._replace(kind=kind), origins, lambda: [access.lane_offsets()])

    # Control flow. Each shadow that a value has is carried after the values.

    def _with_shadows(self, results: ir.Values, olds: ir.Values) -> list[ir.Value]:
        """What is carried for `olds`, which stand for `results`."""
        pairs = list(zip(results, olds, strict=True))
        shadows = [s[old] for s in self.shadows for result, old in pairs if result in s.tracked]
        return [*map(self.__getitem__, olds), *shadows]

    def _without_shadows(self, results: ir.Values, olds: ir.Values, passed: ir.Values) -> ir.Values:
        """Undoes `_with_shadows`, and gives `olds` their shadows."""
        pending = iter(passed[len(results) :])
        for shadow in self.shadows:
            for result, old in zip(results, olds, strict=True):
                if result in shadow.tracked:
                    shadow.shadows[old] = next(pending)
        return passed[: len(results)]

    def _flag_branch(self, op: ir.Op, *conditions: ir.Value) -> None:
        self.flag(Site("branch", op.location), self.undefined.of_all(conditions))

    @ir.rule("if")
    def _if(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        def side(block: ir.Block) -> ir.Values:
            self.inline(block)
            return self._with_shadows(op.results, block.results)

        self._flag_branch(op, *op.operands)
        passed = ir.if_(operands[0], *(partial(side, block) for block in op.regions))
        return self._without_shadows(op.results, op.results, passed)

    def _enter(self, op: ir.Op, block: ir.Block, index: ir.Values, passed: ir.Values) -> ir.Values:
        values = self._without_shadows(op.results, carried(op, block.params), passed)
        self._observe(block.params, [*index, *values])
        return self.inline(block, [*index, *values])

    def _iterate(self, op: ir.Op, index: ir.Values, passed: ir.Values) -> ir.Values:
        self._enter(op, op.regions[-1], index, passed)
        return self._with_shadows(op.results, op.regions[-1].results)

    @ir.rule("for")
    def _for(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        self._flag_branch(op, *op.operands[:3])
        if (start := op.operands[0]) in self.wrapped.shadows:
            self.wrapped.shadows[op.regions[0].params[0]] = self.wrapped[start]
        initial = self._with_shadows(op.results, op.operands[3:])
        start, stop, step = operands[:3]
        passed = ir.for_(start, stop, step, initial, lambda i, xs: self._iterate(op, [i], xs))
        return self._without_shadows(op.results, op.results, passed)

    @ir.rule("while")
    def _while(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        def test(passed: ir.Values) -> ir.Value:
            (continues,) = self._enter(op, op.regions[0], (), passed)
            self._flag_branch(op, *op.regions[0].results)
            return continues

        def body(passed: ir.Values) -> ir.Values:
            if op in self.waits.loops:
                site = self.site(Site("wait", op.location))
                self.call("poll", any(map(ir.is_coherent, op.nested())), site)
                is_aborted = header_field(self.result.body.params[-1], "is_aborted")
                ir.if_(ir.not_equal(is_aborted, 0), lambda: ir.emit("halt").results)
            return self._iterate(op, (), passed)

        passed = ir.while_(self._with_shadows(op.results, op.operands), test, body)
        return self._without_shadows(op.results, op.results, passed)


def _compacted(x: ir.Value) -> ir.Value:
    return ir.compact(x, sorted(ir.varying_axes(x)))
