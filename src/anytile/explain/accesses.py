"""Says of each load, store and atomic whether it is a view, and if it is not, why."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from anytile import ir
from anytile.compiler import Specialised
from anytile.errors import Location
from anytile.passes.analysis.remarks import find_remarks

COMBINING = ("dot", "reduce", "scan")
_MOST_NOTES = 3


class Note(NamedTuple):
    text: str
    location: Location | None = None


class Verdict(NamedTuple):
    location: Location | None
    name: str  # of the operation
    subject: str  # what it does, and to which array and type
    kind: str  # "scalar", "view", "mixed" or "gather"; empty if it is no access
    axes: str = ""
    notes: tuple[Note, ...] = ()


def verdicts(specialised: Specialised, tests_guards: bool) -> Iterator[Verdict]:
    """For each access, and each operation that combines lanes, in their order."""
    function = specialised.prepared
    remarks = find_remarks(function)
    # What prints and assertions were lowered to write to.
    logs = [
        x
        for x, p in zip(function.body.params, function.parameters, strict=True)
        if p.name == "<log>"
    ]
    guarded = {op.operands[0] for op in function.body.walk() if op.name == "guard"}

    def visit(block: ir.Block, notes: Sequence[Note]) -> Iterator[Verdict]:
        for op in block.ops:
            if op.name in ir.ACCESSES and op.operands[0] not in logs:
                causes = [
                    Note(f"its {part} depends on a value that {reason}", location)
                    for part, reason, location in remarks[op]
                ]
                yield _verdict(function, op, [*causes, *notes][:_MOST_NOTES])
            elif op.name in COMBINING and guarded.isdisjoint(op.results):
                yield _combination(op)
            elif op.name == "if" and (guards := _guards_in(op.operands[0])):
                doubts = [_doubt(x, tests_guards) for x in guards if x not in specialised.proven]
                taken = op.regions[1 if doubts and not tests_guards else 0]
                yield from visit(taken, [*notes, *dict.fromkeys(doubts)])
            else:
                for region in op.regions:
                    yield from visit(region, notes)

    return visit(function.body, ())


def _guards_in(condition: ir.Value) -> list[ir.Op]:
    if op := condition.defined_by("and"):
        return [guard for x in op.operands for guard in _guards_in(x)]
    return [op] if (op := condition.defined_by("guard")) else []


def _doubt(guard: ir.Op, is_tested: bool) -> Note:
    if guard.attrs["speculative"]:
        fault = "this wraps round or is cut off within a tile"
    else:
        fault = "this overflows its integer type within a tile"
    if is_tested:
        return Note(f"a run-time test falls back to a gather if {fault}", guard.location)
    return Note(f"the launch's sizes cannot rule out that {fault}", guard.location)


def _combination(op: ir.Op) -> Verdict:
    first, *others = (f"{x.dtype}{list(x.shape)}" for x in op.operands)
    rest = f"by {others[0]}" if op.name == "dot" else f"along axis {op.attrs['axis']}"
    return Verdict(op.location, op.name, f"{op.name} {first} {rest}", "")


def _verdict(function: ir.Function, op: ir.Op, notes: Sequence[Note]) -> Verdict:
    access, data = ir.Access.split(op.operands)
    parameter, dtype = function.parameter_of(access.base), data[0].dtype
    array = parameter.name if parameter else "scratch" if ir.is_scratch(access.base) else "?"
    long_axes = [axis for axis, size in enumerate(access.shape) if size > 1]
    gathered = access.gathered_axes
    kind = "gather" if gathered == set(long_axes) else "mixed" if gathered else "view"
    axes = " x ".join(_along(access, axis, dtype.size) for axis in long_axes)
    action = f"atomic {op.attrs['kind']}" if op.name == "atomic" else op.name
    return Verdict(
        op.location,
        op.name,
        f"{action} {array}: {dtype}{list(access.shape) or ''}",
        kind if long_axes else "scalar",
        axes if kind != "gather" else "",
        tuple(notes) if long_axes else (),
    )


def _along(access: ir.Access, axis: int, size: int) -> str:
    if axis in access.gathered_axes:
        return "gathered"
    if not isinstance(stride := access.strides[axis], ir.Constant):
        return "run-time stride"
    return {size: "contiguous", 0: "repeated"}.get(stride.value, f"stride {stride.value / size:g}")
