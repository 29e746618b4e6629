"""The common f32 functions as polynomials, which work on whole vectors."""

from anytile.ir import Value
from anytile.llvm.machines import Machine


def expand(machine: Machine, name: str, *operands: Value) -> Value | None:
    return None
