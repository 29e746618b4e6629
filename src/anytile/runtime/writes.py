"""Which of its arguments a kernel may write to."""

from typing import NamedTuple

from anytile import ir
from anytile.passes.analysis.flow import Flow


class Writes(NamedTuple):
    arrays: set[str]  # by name
    is_complete: bool  # not if it writes through a pointer that it made from an integer


def uses_addresses(function: ir.Function) -> bool:
    """Whether it reads or writes through a pointer that it made from an integer."""
    bases = [op.operands[0] for op in function.body.walk() if op.name in ir.ACCESSES]
    reached = Flow(function).upstream(bases, lambda x: x.dtype is ir.MEMORY)
    return any(isinstance(x, ir.Constant) for x in (*bases, *reached))


def writes_of(function: ir.Function) -> Writes:
    body = function.body
    bases = [op.operands[0] for op in body.walk() if op.name in ("store", "atomic")]
    reached = Flow(function).upstream(bases, lambda x: x.dtype is ir.MEMORY)
    pairs = zip(body.params, function.parameters, strict=True)
    arrays = {parameter.name for value, parameter in pairs if value in reached}
    return Writes(arrays, not any(isinstance(x, ir.Constant) for x in (*bases, *reached)))
