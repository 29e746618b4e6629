"""An analysis: what a kernel does to each array, which says how much checking that array needs.

Races are looked for only in memory that may have one, and order is followed only through memory
whose atomic operations some program looks at. So a plain accumulation orders nothing.
"""

from dataclasses import dataclass, field

from anytile import ir
from anytile.check import nans
from anytile.check.state import Role
from anytile.check.warps import Warps
from anytile.check.wrapping import wrapping_candidates
from anytile.passes.analysis.flow import Flow

_ORDERING = Role.ACQUIRES | Role.RELEASES


@dataclass(eq=False)
class Region:
    """Memory that one or more arrays lie in, with the roles and sizes of the accesses to it."""

    roles: set[Role] = field(default_factory=set)
    sizes: set[int] = field(default_factory=set)
    is_observed: bool = False  # the result of an atomic operation on it is used
    is_shared: bool = True  # by programs, or by threads
    accesses: list[ir.Op] = field(default_factory=list)

    @property
    def is_written(self) -> bool:
        return any(role & Role.WRITES for role in self.roles)

    @property
    def is_read(self) -> bool:
        """Whether what it held is used, if only to accumulate on."""
        return any(op.name != "store" for op in self.accesses)

    @property
    def is_read_back(self) -> bool:
        """Whether the kernel's values may depend on what it writes there."""
        return self.is_written and (
            self.is_observed or any(x.name == "load" for x in self.accesses)
        )

    @property
    def is_tracked(self) -> bool:
        return self.is_shared and self.is_written and any(not x & Role.ATOMIC for x in self.roles)


@dataclass
class Array:
    base: ir.Value
    name: str | None  # None for the memory of pointers made from integers
    region: Region
    buffer: ir.LocalBuffer | None = None

    @property
    def is_local(self) -> bool:
        return ir.is_scratch(self.base)


def annotation_of(op: ir.Op) -> ir.Op | None:
    return ir.Access.split(op.operands)[0].mask.defined_by("attributed")


def _role(op: ir.Op, is_in_while: bool) -> Role:
    order = op.attrs["order"]
    role = Role.READS if order is ir.Order.WEAK else Role.ATOMIC
    if op.attrs["scope"] is not ir.Scope.BLOCK:
        role |= Role.ACQUIRES if order.acquires else Role.READS
        role |= Role.RELEASES if order.releases else Role.READS
    if op.attrs.get("volatile") and order is ir.Order.WEAK:
        role = Role.ATOMIC | Role.ACQUIRES | (Role.POLLS if is_in_while else Role.READS)
    only_reads = op.attrs.get("kind") in ("add", "or", "xor") and ir.equals(op.operands[-1], 0)
    return role if op.name == "load" or only_reads else role | Role.WRITES


class Survey:
    def __init__(self, function: ir.Function, needs_barriers: bool = False) -> None:
        """With `needs_barriers`, it asks for every barrier that a program's warps would need."""
        self.function = function
        self.flow = Flow(function)
        self.candidates = wrapping_candidates(function, self.flow)
        self.nan_suspects = nans.suspects(function, self.flow)
        self.arrays = [Array(ir.ABSOLUTE, None, Region())]
        regions: dict[int, Region] = {}
        for base, parameter in zip(function.body.params, function.parameters, strict=True):
            if base.dtype is ir.MEMORY:
                region = regions.setdefault(parameter.group, Region())
                self.arrays.append(Array(base, parameter.name, region))
        ops = list(function.body.walk())
        scratch = (op.result for op in ops if op.name == "scratch")
        self.arrays += [Array(base, None, Region(is_shared=False)) for base in scratch]
        self._numbers = {array.base: number for number, array in enumerate(self.arrays)}

        self.preserved = {op.operands[0].op for op in ops if op.name == "preserved"}
        in_while = {x for op in ops if op.name == "while" for x in op.nested()}
        self.roles = {op: _role(op, op in in_while) for op in ops if op.name in ir.ACCESSES}
        self.reached = {op: self._arrays_of(op.operands[0]) for op in self.roles}
        self.has_threads, self.has_roles = False, bool(ir.roles_of(function))
        for op in self.roles:
            self._note(op)
        for op, numbers in self.reached.items():
            arrays = map(self.arrays.__getitem__, numbers)
            if not any(x.region.is_observed and not x.is_local for x in arrays):
                self.roles[op] &= ~_ORDERING
        self.synchronises = any(role & _ORDERING for role in self.roles.values())
        shared = [self.arrays[0].region, *regions.values()]
        self.warps = Warps(function, self.flow, [x.accesses for x in shared], needs_barriers)
        self.has_threads |= bool(self.warps.accesses)
        # Whether running it again, without its writes, computes the same values.
        self.is_repeatable = not (shared[0].roles or any(x.is_read_back for x in shared))

    def _arrays_of(self, base: ir.Value) -> list[int]:
        roots = self.flow.upstream([base], lambda x: x.dtype is ir.MEMORY)
        known = (x for x in roots if x in self._numbers or isinstance(x, ir.Constant))
        return sorted({self._numbers.get(x, 0) for x in known})

    def _note(self, op: ir.Op) -> None:
        role, annotation = self.roles[op], annotation_of(op)
        if annotation and not ir.equals(annotation.operands[2], ir.WHOLE_PROGRAM):
            self.has_threads = True
        for array in map(self.arrays.__getitem__, self.reached[op]):
            region = array.region
            region.roles.add(role)
            region.accesses.append(op)
            region.sizes.add(op.operands[-1].dtype.size)
            region.is_observed |= bool(role & Role.ATOMIC) and not self.flow.used.isdisjoint(
                op.results
            )
            if annotation and annotation.attrs["buffer"] and array.is_local:
                array.buffer = annotation.attrs["buffer"]
                array.name = annotation.attrs["buffer"].name
                region.is_shared = annotation.attrs["buffer"].is_shared
