"""Words a fault that the routines have met as a finding, from the state that they left."""

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from anytile import ir
from anytile.check import nans
from anytile.check.extents import Argument
from anytile.check.findings import Finding, listed
from anytile.check.instrument import Instrumented, Kind, Site
from anytile.check.lowering import staged_pitch
from anytile.check.state import SEGMENT_BITS, SITE_BITS, THREAD_SHIFT, Fault, Header, Role
from anytile.check.survey import Survey
from anytile.check.unwritten import Allocation

# By the cause of an undefined value: what to say at its origin, and the hint.
_ORIGINS = {
    "mask": (
        "it comes from a masked lane of this load, which has no `other`",
        "give the load an `other`, or discard those lanes with `tl.where`",
    ),
    "boundary": (
        "it comes from beyond the boundary of this load, which has no `padding_option`",
        'give the load padding_option="zero", or discard those lanes with `tl.where`',
    ),
    "padding": (
        "it comes from the padding of this load, which is undetermined",
        "give a `padding_mode`, or discard those lanes with `ct.where`",
    ),
    "buffer": (
        "it comes from `{}`, which is read before it is written",
        "write all of the buffer first, as `T.clear` does",
    ),
    "": ("", "look for a masked load with no `other`, or a buffer that is not cleared"),
}
_USES = {
    Kind.VALUE: "is written to {}",
    Kind.ADDRESS: "is part of an address in {}",
    Kind.MASK: "decides whether {} is written",
    Kind.BRANCH: "decides a branch or a loop",
}
_OPERATIONS = {"sub": "difference", "mul": "product", "shl": "shift", "cast": "value", "": "value"}

_ORDER_PROGRAMS = "give each program its own elements, use an atomic, or take a lock"
_ORDER_ATOMICS = (
    "make both atomic, or order them: release after the first, acquire before the other"
)
_ORDER_THREADS = "put `T.sync_threads()` between them"
_ORDER_WARPS = "put `tl.debug_barrier()` between them, as Triton does not order a program's threads"
_ORDER_ITERATIONS = "the iterations of `T.Parallel` run in no order: write to another buffer"


class Rival(NamedTuple):
    """The other side of a race between warp roles."""

    who: str
    site: Site
    hint: str


FindRival = Callable[[Header, int], Rival | None]  # it is given the other access's segment


def _verb(site: Site) -> str:
    if site.role & Role.ATOMIC:
        return "atomically updates" if site.role & Role.WRITES else "atomically reads"
    return "writes" if site.role & Role.WRITES else "reads"


def _runner(thread: int) -> str:
    return "another thread" if thread == ir.SEVERAL_THREADS else f"thread {thread - 1}"


def _details(site: Site, state: Header) -> list[int]:
    """The faulty lane of each tile that its `flag` has, as i64."""
    first, pitch = state.values + 8 * state.lane, staged_pitch(math.prod(site.shape))
    return [ctypes.c_int64.from_address(first + k * pitch).value for k in range(site.details)]


@dataclass
class Describer:
    _survey: Survey
    _instrumented: Instrumented
    _grid: tuple[int, int, int]
    _arguments: Mapping[int, Argument]
    _allocations: Mapping[int, Allocation]

    def describe(self, number: int, state: Header, find_rival: FindRival) -> Finding:
        site = self._instrumented.sites[number - 1]
        finding = Finding(
            "",
            "",
            site.location,
            kernel=self._survey.function.name,
            program=self.program(state.program),
            lane=tuple(map(int, np.unravel_index(state.lane, site.shape))),
        )
        if site.kind is Kind.ACCESS:
            finding = self._at(finding, site, state.offset)
            if state.slot == Fault.OUTSIDE:
                return self._outside(finding, site, state)
            return self._race(finding, site, state, find_rival)
        details = _details(site, state)
        if site.kind is Kind.GROUPING:
            return _not_associative(finding, np.array(details, np.int64).view(np.float64).tolist())
        if site.kind in (Kind.BUFFER, Kind.TILES, Kind.BLOCK):
            return _past_the_end(finding, site, details)
        finding = self._at(finding, site, *details) if details else finding
        match site.kind:
            case Kind.WRAPPED_ADDRESS | Kind.WRAPPED_MASK:
                return self._overflow(finding, site, state.slot)
            case Kind.UNWRITTEN:
                return self._updates_unwritten(finding, site)
            case Kind.LOST_UPDATE:
                return _lost_update(finding)
            case Kind.NAN:
                return self._nan(finding, state.slot)
        return self._undefined(finding, site, state.slot)

    def program(self, number: int) -> tuple[int, ...]:
        """Its trailing axes of size 1 are left out."""
        rank = max((k + 1 for k, size in enumerate(self._grid) if size > 1), default=1)
        return tuple(map(int, np.unravel_index(number, self._grid[::-1])))[::-1][:rank]

    def _array(self, site: Site) -> Argument | None:
        if buffer := self._survey.arrays[site.array].buffer:
            strides = tuple(ir.dense_strides(buffer.shape, 1))
            return Argument(0, True, buffer.shape, strides, buffer.element_size)
        return self._arguments.get(site.array)

    def _at(self, finding: Finding, site: Site, offset: int) -> Finding:
        """An offset that is no element's is given as it is, in elements."""
        array = self._array(site)
        index = array and array.index_of(offset)
        index = index or (offset // (array.element_size if array else 1),)
        return replace(finding, argument=self._survey.arrays[site.array].name, index=index)

    def _outside(self, finding: Finding, site: Site, state: Header) -> Finding:
        verb, array, name = _verb(site), self._array(site), f"`{finding.argument}`"
        hint = "mask the lanes that are outside, or check the offsets and the grid"
        if not array:
            message = f"this {verb} at the address {state.offset:#x}"
            hint = "check the integer that the pointer was made from"
        elif site.role & Role.WRITES and not array.is_writable:
            message, hint = f"this writes to {name}, which is read-only", "pass a writable array"
        else:
            extent, offset = array.extent(), state.offset // array.element_size
            finding = replace(finding, index=(offset,))
            message = f"this {verb} {name} at offset {offset}, "
            if extent.gaps and extent.low <= state.offset < extent.high:
                message += f"in a gap of its shape {array.shape} and strides {array.strides}"
                hint = "the array is not contiguous: use its strides, or make it contiguous"
            elif extent.gaps or extent.low:
                message += f"outside its shape {array.shape} and strides {array.strides}"
            else:
                count = extent.run // array.element_size
                message += f"outside its {count} element{'' if count == 1 else 's'}"
        return replace(finding, kind="out-of-bounds", message=message, hint=hint)

    def _race(self, finding: Finding, site: Site, state: Header, find_rival: FindRival) -> Finding:
        element, finding = _element(finding), replace(finding, kind="race")
        if state.slot == Fault.RACE:
            return replace(
                finding,
                message=f"two lanes of this store write different values to {element}",
                hint="give each lane its own element, reduce first, or use an atomic",
                rule="lanes",
            )
        other = self._instrumented.sites[state.slot - Fault.RACE - 1]
        segment = state.other >> SITE_BITS & (1 << SEGMENT_BITS) - 1
        program, is_local = segment // state.segments, self._survey.arrays[site.array].is_local
        if program == state.program and not is_local and (rival := find_rival(state, segment)):
            (who, other, hint), between = rival, "no wait between"
            finding = replace(finding, rule="global-memory")
        elif program == state.program and self._survey.warps.accesses:
            who, between, hint = "another thread", "no barrier between", _ORDER_WARPS
            finding = replace(finding, rule="barrier")
        elif program == state.program:
            thread = state.other >> THREAD_SHIFT & ir.SEVERAL_THREADS
            own = ctypes.c_int16.from_address(state.threads + 2 * state.lane).value
            in_loop = any(ir.FIRST_ITERATION <= x < ir.SEVERAL_THREADS for x in (own, thread))
            who, between = "another iteration" if in_loop else _runner(thread), "no barrier between"
            hint = _ORDER_ITERATIONS if in_loop else _ORDER_THREADS
            if is_local and not in_loop:
                hint += "; TileLang tries to add one round shared memory, but cannot always"
        else:
            who, between = f"program {listed(self.program(program))}", "nothing to order them"
            hint = _ORDER_ATOMICS if (site.role | other.role) & Role.ATOMIC else _ORDER_PROGRAMS
        name = self._survey.arrays[other.array].name
        through = "" if name == finding.argument else f" through `{name}`"
        return replace(
            finding,
            message=f"this {_verb(site)} {element}, which {who} {_verb(other)}, with {between}",
            related=other.location,
            related_message=f"{who} {_verb(other)} it here{through}",
            hint=hint,
        )

    def _overflow(self, finding: Finding, site: Site, number: int) -> Finding:
        location, operation, dtype = self._instrumented.wrapped[number - 1]
        widen = "cast an operand to a 64-bit integer before the arithmetic"
        if operation == "cast":
            widen = "keep it in 64 bits, or add it to the base pointer"
        is_mask = site.kind is Kind.WRAPPED_MASK
        part = "the mask" if is_mask else "the address"
        return replace(
            finding,
            kind="overflow",
            rule="mask" if is_mask else None,
            message=f"an integer wrapped on its way to {part} of {_element(finding)}",
            related=location,
            related_message=f"this {_OPERATIONS.get(operation, 'sum')} does not fit in {dtype}",
            hint="check its operands" if dtype == "i64" else widen,
        )

    def _undefined(self, finding: Finding, site: Site, number: int) -> Finding:
        location, cause, name = self._instrumented.undefined[number - 1]
        where = f"`{finding.argument}`" if site.kind is Kind.ADDRESS else _element(finding)
        use = _USES[site.kind].format(where if finding.argument else "memory")
        finding = replace(finding, related=location, rule=site.kind.value)
        if cause == "unwritten":
            arrays = self._survey.arrays
            allocation = next(x for n, x in self._allocations.items() if arrays[n].name == name)
            return replace(
                finding,
                kind="unwritten",
                message=f"a value from memory that nothing has written {use}",
                related_message=f"it is read here from `{name}`, which was {allocation.source}",
                hint=f"{allocation.hint}, or discard those lanes with a mask or `where`",
            )
        source, hint = _ORIGINS[cause]
        return replace(
            finding,
            kind="undefined-value",
            message=f"an undefined value {use}",
            related_message=source.format(name),
            hint=hint,
        )

    def _updates_unwritten(self, finding: Finding, site: Site) -> Finding:
        return replace(
            finding,
            kind="unwritten",
            message=f"this {_verb(site)} {_element(finding)}, which nothing has written",
            related=self._allocations[site.array].location,
            related_message="it is allocated here",
            hint="give it a first value, as `torch.zeros` does",
            rule="atomic",
        )

    def _nan(self, finding: Finding, number: int) -> Finding:
        location, operation, _ = self._instrumented.nans[number - 1]
        cause = f", as {nans.CAUSES[operation]}" if operation else ""
        return replace(
            finding,
            kind="nan",
            location=location or finding.location,
            message=f"this makes a NaN from operands with none{cause}",
            related=finding.location,
            related_message=f"it is written to {_element(finding)} here",
            hint="look for a row that is wholly masked, a zero divisor, or a value too large for "
            "its type, and guard that case with `where`",
        )


def _element(finding: Finding) -> str:
    index = ", ".join(map(str, finding.index or ()))
    return f"`{finding.argument}[{index}]`" if finding.argument else "an element"


def _lost_update(finding: Finding) -> Finding:
    return replace(
        finding,
        kind="race",
        message=f"several lanes read and update {_element(finding)}, and only one update is kept",
        hint="use an atomic, or combine those lanes first",
        rule="lanes",
    )


def _not_associative(finding: Finding, details: Sequence[float]) -> Finding:
    count = len(details) // 5
    texts = [f"{x:.0f}" if x % 1 == 0 and abs(x) < 2**53 else f"{x:.7g}" for x in details]
    groups = (", ".join(texts[k * count : (k + 1) * count]) for k in range(5))
    a, b, c, left, right = (f"({x})" if count > 1 else x for x in groups)
    return replace(
        finding,
        kind="not-associative",
        message=f"the combining function f is not associative: for a = {a}, b = {b} and c = {c}, "
        f"f(f(a, b), c) is {left} but f(a, f(b, c)) is {right}",
        hint="a GPU combines in any grouping: carry more values, such as a product of the factors, "
        "or use a loop",
    )


def _past_the_end(finding: Finding, site: Site, details: Sequence[int]) -> Finding:
    rank = len(details) // 2
    index, sizes = tuple(details[:rank]), tuple(details[rank:])
    finding = replace(finding, kind="out-of-bounds", argument=site.name, index=index)
    if site.kind is Kind.BLOCK:
        of = f" on `{site.name}`" if site.name else ""
        message = (
            f"this block pointer{of} reaches {listed(index)}, outside its shape {listed(sizes)}"
        )
        hint = "name that axis in `boundary_check`, or check the shape and the offsets"
        return replace(finding, message=message, hint=hint)
    if site.kind is Kind.BUFFER:
        message = f"{_element(finding)} is outside the buffer's shape {sizes}"
        return replace(finding, message=message, hint="only global tensors are padded and clipped")
    view = f"`{site.name}`" if site.name else "its array"
    return replace(
        finding,
        message=f"tile {listed(index)} is wholly outside {view}, which has {listed(sizes)} tiles",
        hint="an index counts tiles, not elements: check it, and the grid",
    )
