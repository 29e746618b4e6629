"""In: a function as it was traced, with its annotations. Out: one that checks itself as it runs.

It computes what it did. Each access gets a `watch` before it, which views are raised for as for the
access itself, and a shadow that may be faulty gets a `flag` wherever it would do harm.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from functools import partial
from typing import NamedTuple

from anytile import ir, numerics, passes
from anytile.check import combiners, nans, unwritten, updates
from anytile.check.role_events import RoleEvent, with_events
from anytile.check.shadows import Origin, Provenance, Shadow, clean, merged, only
from anytile.check.state import SITE_BITS, Header, Role
from anytile.check.survey import Survey, annotation_of
from anytile.check.undefined import Undefined
from anytile.check.wrapping import Wrapped
from anytile.errors import CompileError, Location
from anytile.passes.analysis.flow import carried

STATE = ir.Parameter("<checker>", ir.MEMORY, 16, group=-2)


class Kind(StrEnum):
    """What a site looks for."""

    ACCESS = auto()  # it is a `watch`
    WAIT = auto()  # it is a loop that may wait
    # The rest are those of a `flag`. An index is outside one of these:
    BUFFER = auto()
    TILES = auto()
    BLOCK = auto()
    # An undefined value is put to one of these uses:
    VALUE = auto()
    ADDRESS = auto()
    MASK = auto()
    BRANCH = auto()
    WRAPPED_ADDRESS = auto()
    WRAPPED_MASK = auto()
    UNWRITTEN = auto()  # an atomic operation updates such an element
    LOST_UPDATE = auto()
    NAN = auto()
    GROUPING = auto()  # a combining function is not associative


class Site(NamedTuple):
    """A place that can be at fault."""

    kind: Kind
    location: Location | None
    shape: ir.Shape = ()
    array: int = 0
    size: int = 1  # of an element
    role: Role = Role.READS
    name: str | None = None  # of what is indexed
    details: int = 0  # how many tiles its `flag` has
    floats: ir.DType | None = None  # of a write that is watched for NaNs


class Checks(NamedTuple):
    """What depends on the launch.

    Tracing NaNs is slow. So a kernel that can be repeated only notices that it has written one, and
    is then run again as a *repeat*, which traces them, checks nothing else and has no effect.
    """

    may_wrap: frozenset[ir.Op]
    unwritten: frozenset[int]  # the numbers of the arrays that it may find partly so
    is_repeat: bool = False


@dataclass(frozen=True)
class Instrumented:
    function: ir.Function  # it takes `STATE` too
    sites: Sequence[Site]  # from 1
    undefined: Sequence[Origin]  # from 1, as are the next two
    wrapped: Sequence[Origin]
    nans: Sequence[Origin]
    role_events: Sequence[RoleEvent]


def instrument(survey: Survey, checks: Checks) -> Instrumented:
    instrumenter = _Instrumenter(survey, checks)
    function = passes.remove_dead_code(instrumenter.run([STATE]))
    shadows = instrumenter.undefined, instrumenter.wrapped, instrumenter.nans
    undefined, wrapped, of_nans = (list(x.origins) for x in shadows)
    events: Sequence[RoleEvent] = ()
    if not checks.is_repeat:
        on_chip, in_global = set[int](), set[int]()
        for site, number in instrumenter.sites.items():
            if (array := survey.arrays[site.array]).is_local:
                on_chip.add(number)
            elif array.region.is_tracked or site.role & (Role.ACQUIRES | Role.RELEASES):
                in_global.add(number)
        function, events = with_events(function, on_chip, in_global)
    return Instrumented(function, list(instrumenter.sites), undefined, wrapped, of_nans, events)


def header_field(state: ir.Value, name: str) -> ir.Value:
    return state_word(state, getattr(Header, name).offset)


def state_word(state: ir.Value, offset: int) -> ir.Value:
    return ir.load(ir.Access.gather(state, ir.as_i64(offset)), ir.I64, volatile=True)


def _as_origins(lanes: ir.Value) -> ir.Value:
    return ir.cast(lanes, ir.U8)


class _Instrumenter(ir.Rewriter, ir.Dispatcher[ir.Values]):
    """An operation that has no rule is simply copied."""

    def __init__(self, survey: Survey, checks: Checks) -> None:
        function, flow = survey.function, survey.flow
        super().__init__(function)
        self.survey, self.checks, self.is_repeat = survey, checks, checks.is_repeat
        self.waits = ir.Waits(function)
        self.sites: dict[Site, int] = {}
        self.unwritten = {  # the array that each read may find so
            op: number
            for op, numbers in survey.reached.items()
            for number in checks.unwritten.intersection(numbers)
            if op.name != "store" and op not in survey.preserved
        }
        self.traces_nans = checks.is_repeat or not survey.is_repeatable
        self.undefined = Undefined(self, flow, self.unwritten)
        self.wrapped = Wrapped(self, flow, checks.may_wrap)
        self.nans = nans.Nans(self, survey.nan_suspects if self.traces_nans else ())
        self.provenance = Provenance(self, flow, [x.base for x in survey.arrays])
        self.shadows: Sequence[Shadow] = self.undefined, self.wrapped, self.nans, self.provenance

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        rule = self.rules.get(op.name, ir.Rewriter.rewrite)
        results = rule(self, op, operands)
        if op.name in ("if", "for", "while"):  # their rules carry the shadows
            return results
        for shadow in self.shadows:
            shadow.follow(op, results)
        self._observe(op.results, results)
        if self.survey.warps.meet_at(op):
            self.call("meet", True)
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

        if site.kind is Kind.NAN or not self.is_repeat:
            ir.if_(ir.not_equal(ir.reduce_all("max", _compacted(origins)), 0), report)

    @ir.rule("print", "assert")
    def _report(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        return () if self.is_repeat else super().rewrite(op, operands)

    @ir.rule("reduce", "scan")
    def _combination(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if combiners.is_testable(op):
            differ, given, results = combiners.group_both_ways(op, self.__getitem__)
            undefined = ir.broadcast(self.undefined.of_all(op.operands), operands[0].shape)
            if not ir.equals(undefined, 0):
                differ &= ir.equal(merged(combiners.triples(op, undefined)), 0)
            self.flag(
                Site(Kind.GROUPING, op.location, differ.shape),
                _as_origins(differ),
                lambda: [ir.cast(x, ir.F64) for x in (*given, *results)],
            )
        return super().rewrite(op, operands)

    # Annotations

    @ir.rule("undefined", "preserved", "attributed", "dealt_to_warps")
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
        parameter = self.function.parameter_of(op.operands[0])
        name = parameter.name if parameter else op.attrs["label"]
        is_known = ir.equal(self.undefined.of_all(op.operands), 0)
        site = Site(Kind(op.attrs["of"]), op.location, live.shape, name=name)
        self.flag(site, _as_origins(live & is_outside & is_known), lambda: details)
        return ()

    # Accesses

    @ir.rule("load", "store", "atomic")
    def _access(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        survey, (whole, data) = self.survey, ir.Access.split(operands)
        access, numbers = whole, survey.reached[op]
        threads: ir.Value = ir.constant(ir.WHOLE_PROGRAM, ir.I16, access.shape)
        if annotation := annotation_of(op):
            live, threads = self.operands(annotation)[1:3]
            access = replace(access, mask=access.mask & live)
        elif op in survey.warps.accesses:
            threads = survey.warps.threads_of(op, access.shape)
        is_dropped = self.is_repeat and op.name != "load" and not ir.is_scratch(access.base)
        for number in numbers:
            array, site = survey.arrays[number], self._site_of(op, number)
            own = replace(access, base=self[array.base])
            is_its = ir.equal(self.provenance[op.operands[0]], number) if numbers[1:] else ir.TRUE
            self._flag_shadows(op, site, own, is_its)
            own = replace(own, mask=own.mask & is_its)
            is_watched = not array.is_local or bool(annotation and annotation.attrs["buffer"])
            if is_watched and not self.is_repeat:
                self._watch(op, site, own, threads, data[0])
                if op.name == "atomic" and number in self.checks.unwritten:
                    self._flag_unwritten(op, site, own)
            if op.name == "store" and not is_dropped:
                # An array at a time, as `stored` sees only the latest `watch`.
                is_plain = not annotation or ir.equals(threads, ir.WHOLE_PROGRAM)
                self._store(op, site, replace(own, mask=whole.mask & is_its), is_plain)
        if op.name == "store" or is_dropped:
            return [ir.constant(0, *x.type) for x in op.results]
        if op in self.unwritten and op.attrs.get("kind") in (None, "exchange"):
            return [self._read_unwritten(op, access, operands)]
        return super().rewrite(op, operands)

    def _site_of(self, op: ir.Op, number: int) -> Site:
        access, (value, *_) = ir.Access.split(op.operands)
        role, dtype = self.survey.roles[op], value.dtype
        site = Site(Kind.ACCESS, op.location, access.shape, number, dtype.size, role)
        is_global_write = op.name != "load" and not self.survey.arrays[number].is_local
        if is_global_write and value in self.survey.nan_suspects and not self.traces_nans:
            return site._replace(floats=dtype)
        return site

    def _watch(
        self, op: ir.Op, site: Site, access: ir.Access, threads: ir.Value, value: ir.Value
    ) -> None:
        is_tracked = self.survey.arrays[site.array].region.is_tracked
        value = value if op.name == "store" or site.floats else ir.constant(0, value.dtype)
        ir.emit(
            "watch",
            [*access.operands, threads, value],
            site=self.site(site),
            array=site.array,
            only_bounds=site.role == Role.READS and not is_tracked,
        )

    def _store(self, op: ir.Op, site: Site, access: ir.Access, may_lose_updates: bool) -> None:
        """Between TileLang's threads, a lost update is a race like any other."""
        value, may_collide = self[op.operands[-1]], ir.FALSE
        is_tracked = self.survey.arrays[site.array].region.is_tracked and not self.is_repeat
        loads = updates.updated_loads(self.function, op) if may_lose_updates and is_tracked else ()

        def probe() -> ir.Values:
            found = ir.FALSE
            for load in loads:
                read = ir.Access.split(self.operands(load))[0]
                is_update = updates.same_elements(access, read) & read.live_lanes()
                lanes = replace(access, mask=access.mask & is_update)
                found |= updates.overwritten(lanes, self[load.result], value)
            return [found]

        if loads and value.count > 1:
            may_collide = ir.not_equal(header_field(self.result.body.params[-1], "may_collide"), 0)
            (lost,) = ir.if_(may_collide, probe, lambda: [ir.broadcast(ir.FALSE, value.shape)])
        super().rewrite(op, [*access.operands, value])
        if is_tracked:
            self.call("stored")

        def report() -> None:
            """`stored` has reported the lanes whose values differ."""
            is_same = ir.equal(*map(updates.bits, (ir.load(access, value.dtype), value)))
            self._flag_lanes(site, Kind.LOST_UPDATE, _as_origins(lost & is_same), access)

        ir.if_(may_collide, report)

    def _read_unwritten(self, op: ir.Op, access: ir.Access, operands: ir.Values) -> ir.Value:
        (value,) = super().rewrite(op, operands)
        lanes = unwritten.lanes_of(access, value)
        self.undefined.note_unwritten(op, lanes, self.survey.arrays[self.unwritten[op]].name)
        return ir.select(lanes, 0, value)

    def _flag_unwritten(self, op: ir.Op, site: Site, access: ir.Access) -> None:
        if op.attrs["kind"] != "exchange":
            lanes = unwritten.lanes_of(access, ir.load(access, op.result.dtype))
            self._flag_lanes(site, Kind.UNWRITTEN, _as_origins(lanes), access)
            ir.store(replace(access, mask=access.mask & lanes), ir.constant(0, op.result.dtype))

    def _flag_lanes(self, site: Site, kind: Kind, origins: ir.Value, access: ir.Access) -> None:
        site = site._replace(kind=kind, floats=None)
        self.flag(site, origins, lambda: [access.lane_offsets()])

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
        of_mask = only(is_its, wrapped.of_liveness(old))
        of_address = only(live | ir.not_equal(of_mask, 0), wrapped.of_address(old))
        if annotation:
            of_address = merged([of_address, only(is_its, wrapped.of_all(annotation.operands[3:]))])
        uses = {
            Kind.WRAPPED_ADDRESS: of_address,
            Kind.WRAPPED_MASK: only(ir.equal(of_address, 0), of_mask),
            Kind.ADDRESS: clean()
            if op in undefined.clamped
            else only(sure, undefined.of_address(old)),
        }
        if op.name != "load":
            uses[Kind.MASK] = unsure
            if not self.survey.arrays[site.array].is_local:
                uses[Kind.VALUE] = only(sure, undefined.of_all(data))
                is_defined = ir.equal(undefined[data[0]], 0)
                uses[Kind.NAN] = only(sure & is_defined, self.nans.made(data[0]))
        for kind, origins in uses.items():
            self._flag_lanes(site, kind, origins, access)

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
        self.flag(Site(Kind.BRANCH, op.location), self.undefined.of_all(conditions))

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
                site = self.site(Site(Kind.WAIT, op.location))
                self.call("poll", any(map(ir.is_coherent, op.nested())), site)
                is_aborted = header_field(self.result.body.params[-1], "is_aborted")
                ir.if_(ir.not_equal(is_aborted, 0), lambda: ir.emit("halt").results)
            return self._iterate(op, (), passed)

        passed = ir.while_(self._with_shadows(op.results, op.operands), test, body)
        return self._without_shadows(op.results, op.results, passed)


def _compacted(x: ir.Value) -> ir.Value:
    return ir.compact(x, sorted(ir.varying_axes(x)))
