"""One checked launch: it lays out the state and the shadow memory, answers the routines' calls, and
records what they found."""

import ctypes
import itertools
import math
from collections.abc import Callable, Container, Generator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from anytile import ir, system
from anytile.check import journal
from anytile.check.clocks import Clocks
from anytile.check.extents import Argument, Extent
from anytile.check.findings import Finding
from anytile.check.instrument import Instrumented, Kind, Site
from anytile.check.lowering import staging_size
from anytile.check.messages import Describer
from anytile.check.roles.watcher import RoleWatcher
from anytile.check.schedule import Schedule
from anytile.check.state import (
    CACHED_WINDOWS,
    NARROW_PROGRAMS,
    SEGMENT_BITS,
    WINDOW_BITS,
    ArrayRecord,
    Event,
    Fault,
    Header,
    Order,
    Role,
    SiteRecord,
    array_offset,
)
from anytile.check.survey import Region, Survey
from anytile.check.unwritten import Allocation
from anytile.errors import LaunchError
from anytile.passes.roles.deadlocks import RolesDeadlockError

_ORIGINS = 256
_NULL_PAGE = 4096
_WIDEST_ELEMENT = 8  # one that is misaligned may end past its window
_Callback = ctypes.CFUNCTYPE(None, ctypes.c_int64)


def _nan_test(site: Site) -> tuple[int, ...]:
    """The last fields of its record."""
    if not (dtype := site.floats):
        return ()
    sign, in_each = 1 << dtype.bits - 1, ir.U64.highest // ((1 << dtype.bits) - 1)
    has_infinity = dtype is not ir.F8E4M3
    least_nan = sign - (1 << dtype.fraction_bits) + 1 if has_infinity else sign - 1
    words = (ir.I64.wrap(x * in_each) for x in (sign, sign - least_nan))
    return math.prod(site.shape) * dtype.size, *words


class CheckedLaunch:
    def __init__(
        self,
        survey: Survey,
        instrumented: Instrumented,
        grid: tuple[int, int, int],
        arguments: Mapping[int, Argument],  # by the number of the array, as is the next
        allocations: Mapping[int, Allocation],
    ) -> None:
        self._survey = survey
        self._sites = instrumented.sites
        self._grid = grid
        self._arguments = arguments
        self._describer = Describer(survey, instrumented, grid, arguments, allocations)
        self._roles = RoleWatcher(survey, instrumented, self._describer.program)
        self._found: dict[int, Finding] = {}  # by their counters
        self._clocks = Clocks()
        self._knowledge = itertools.count(1)
        self._mappings = ExitStack()
        self._windows: dict[int, list[int]] = {}  # each one's two planes

    def run(self, work: Callable[[int, int], None]) -> bool:
        """`work(address, size)` runs a worker on the state that lies there.

        Says whether it wrote a NaN that it did not trace.
        """
        programs = math.prod(self._grid)
        if programs > (limit := 1 << SEGMENT_BITS - 2):
            raise LaunchError(f"a checked launch can have {limit:,} programs, not {programs:,}")
        with self._mappings:
            address, size = self._lay_out(programs)
            serve = partial(self._serve, work, address, size)
            self._schedule = Schedule(self._state, serve, self._sites)
            try:
                self._schedule.run()
            except RolesDeadlockError as error:
                self._roles.note_deadlock(error, self._state.program)
                return False
            finally:
                del self._clocks  # this object is in a cycle, and outlives the launch
                self._record()
            return bool(self._state.has_written_nan)

    def _reserve(self, size: int, is_filled: bool = False) -> int:
        """The address of zeroed memory, of which only the pages that are written are real."""
        try:
            mapping = self._mappings.enter_context(system.reserve(size, is_filled))
        except OSError as error:
            raise LaunchError(f"the checker cannot reserve {size:,} bytes: {error}") from None
        return ctypes.addressof(ctypes.c_char.from_buffer(mapping))

    def _lay_out(self, programs: int) -> tuple[int, int]:
        survey, sites = self._survey, self._sites
        lanes = max((math.prod(site.shape) for site in sites), default=1)
        table = array_offset(len(survey.arrays))
        staging = -(-(table + (len(sites) + 1) * ctypes.sizeof(SiteRecord)) // 64) * 64
        size = staging + staging_size(lanes, max((site.details for site in sites), default=0))
        address = self._reserve(size + 8 * lanes)
        state = self._state = Header.from_address(address)
        state.width, state.height, state.depth = self._grid
        state.programs, state.staging, state.addresses = programs, staging, address + size
        may_race = any(array.region.is_tracked and not array.is_local for array in survey.arrays)
        state.turn_of_zero = programs - 1 if survey.synchronises and may_race else 0
        has_segments = survey.synchronises or survey.has_threads or survey.has_roles
        state.segments = (1 << SEGMENT_BITS) // programs if has_segments else 1
        state.cell_size = 8 if has_segments or programs >= NARROW_PROGRAMS else 4
        state.slots = max(_ORIGINS, len(sites) + 1 + Fault.RACE)
        state.counters = self._reserve((len(sites) + 1) * state.slots * 8)
        state.sites = address + table
        records = (SiteRecord * (len(sites) + 1)).from_address(state.sites)
        for number, site in enumerate(sites, 1):
            array = address + array_offset(site.array)
            records[number] = SiteRecord(number, site.role, site.size, array, *_nan_test(site))
        self._arrays = (ArrayRecord * len(survey.arrays)).from_address(address + array_offset(0))
        self._describe_arrays()
        return address, size

    def _describe_arrays(self) -> None:
        members: dict[Region, dict[int, tuple[int, Extent]]] = {}
        for number, array in enumerate(self._survey.arrays):
            address, record = 0, self._arrays[number]
            record.is_writable, record.is_local = True, array.is_local
            if argument := self._arguments.get(number):
                address, record.is_writable = argument.address, argument.is_writable
                extent = argument.extent()
            elif scratch := array.base.op:
                extent = Extent(0, scratch.attrs["bytes"])
            else:
                extent = Extent(_NULL_PAGE, ir.I64.highest - _NULL_PAGE)
            record.low, record.run, record.gap_count = extent.low, extent.run, len(extent.gaps)
            for k, (stride, count) in enumerate(extent.gaps):
                record.gaps[3 * k : 3 * k + 3] = stride, count, stride
            record.solid = 0 if extent.gaps else extent.run
            if array.region.is_tracked and array.base is ir.ABSOLUTE:
                record.has_windows = True
                self._describe_cells(record, array.region, math.gcd(*array.region.sizes))
            elif array.region.is_tracked and extent.is_known:
                members.setdefault(array.region, {})[number] = address + extent.low, extent
        for region, arrays in members.items():
            self._give_cells(region, arrays)

    def _give_cells(self, region: Region, arrays: Mapping[int, tuple[int, Extent]]) -> None:
        """`arrays` has where each starts. They share cells, so only a lone one's skip its gaps."""
        (low, extent), *others = places = sorted(set(arrays.values()))
        length = max(start + x.high - x.low for start, x in places) - low
        if not others:
            length = extent.run
            for k, (_, count) in reversed(list(enumerate(extent.gaps))):
                for number in arrays:
                    self._arrays[number].gaps[3 * k + 2] = length
                length *= count
        size = math.gcd(*region.sizes, *(start - low for start, _ in places))
        cells = -(-length // size)
        writers, readers = (
            self._reserve(cells * self._state.cell_size, self._covers(arrays, role, cells))
            for role in (Role.WRITES, Role.READS)
        )
        for number, (start, _) in arrays.items():
            record = self._arrays[number]
            record.bias, record.writers, record.readers = start - low, writers, readers
            self._describe_cells(record, region, size)

    def _describe_cells(self, record: ArrayRecord, region: Region, size: int) -> None:
        is_plain = region.roles <= {Role.READS, Role.WRITES}
        record.shift = size.bit_length() - 1
        record.has_readers = region.roles != {Role.WRITES}
        record.shares_reads = is_plain and not (self._survey.synchronises or self._survey.has_roles)

    def _covers(self, arrays: Container[int], role: Role, cells: int) -> bool:
        """Whether the grid has a lane for each cell, so that large pages would not be wasted."""
        sites = (x for x in self._sites if x.kind is Kind.ACCESS and x.array in arrays)
        lanes = max((math.prod(x.shape) for x in sites if x.role == role), default=0)
        return lanes * self._state.programs >= cells

    def _serve(self, work: Callable[[int, int], None], address: int, size: int) -> None:
        next(answers := self._answers())
        callback = _Callback(answers.send)
        self._state.callback = ctypes.cast(callback, ctypes.c_void_p).value
        work(address, size)

    def _answers(self) -> Generator[None, int, None]:
        """No exception can pass through the native frames, so one aborts the launch instead.

        A function would not do: a pending signal's handler runs before its first statement.
        """
        while True:
            try:
                while True:
                    _ANSWERS[(yield)](self)
            except GeneratorExit:
                return
            except BaseException as error:
                self._schedule.abort(error)

    def _note_fault(self) -> None:
        state = self._state
        if state.is_aborted:  # the clocks may have missed an event
            return
        number = SiteRecord.from_address(state.site).number
        self._found[number * state.slots + state.slot] = self._describer.describe(
            number, state, self._roles.rival
        )

    def _synchronise(self) -> None:
        state = self._state
        role = SiteRecord.from_address(state.site).role
        addresses = set((ctypes.c_int64 * state.address_count).from_address(state.addresses)[:])
        if role & Role.ACQUIRES and self._clocks.acquire(state.program, addresses):
            state.knowledge = next(self._knowledge)
        if role & Role.RELEASES:
            self._clocks.release(state.program, state.segment - state.first_segment, addresses)
        if self._survey.has_roles:
            self._roles.synchronise(state, Role(role))

    def _settle_order(self) -> None:
        state = self._state
        program, segment = divmod(state.other, state.segments)
        if program == state.program:
            state.order, state.merged = self._roles.order(state)
        else:
            is_known = self._clocks.knows(state.program, program, segment)
            state.order, state.merged = Order.BEFORE if is_known else Order.NONE, 0

    def _open_window(self) -> None:
        state = self._state
        if state.other not in self._windows:
            cells = ((1 << WINDOW_BITS) >> self._arrays[0].shift) + _WIDEST_ELEMENT
            self._windows[state.other] = [self._reserve(cells * state.cell_size) for _ in range(2)]
        at = 3 * ((state.other >> WINDOW_BITS) % CACHED_WINDOWS)
        state.windows[at : at + 3] = state.other, *self._windows[state.other]

    def _wait(self) -> None:
        self._schedule.wait()

    def _follow_role(self) -> None:
        self._roles.follow(self._state)
        self._state.knowledge = next(self._knowledge)  # an answer holds for one role's access

    def _record(self) -> None:
        for finding in self._roles.findings:
            journal.record(finding)
        for counter, finding in self._found.items():
            count = ctypes.c_int64.from_address(self._state.counters + 8 * counter).value
            journal.record(replace(finding, count=count))


_ANSWERS: dict[int, Callable[[CheckedLaunch], None]] = {
    Event.FAULT: CheckedLaunch._note_fault,
    Event.SYNCHRONISES: CheckedLaunch._synchronise,
    Event.ASKS_ORDER: CheckedLaunch._settle_order,
    Event.WAITS: CheckedLaunch._wait,
    Event.NEEDS_WINDOW: CheckedLaunch._open_window,
    Event.IN_ROLE: CheckedLaunch._follow_role,
}
