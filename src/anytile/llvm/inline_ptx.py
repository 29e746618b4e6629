"""Checks inline PTX, which users write too: LLVM ends the process on some faults in it."""

import re

from anytile import ir
from anytile.errors import CompileError
from anytile.llvm.text import type_of

_REGISTERS = "bchrlfd"


def check_inline_ptx(op: ir.Op) -> None:
    if fault := _constraint_fault(op) or _text_fault(op):
        raise CompileError(f"this inline assembly {fault}", op.location)


def _constraint_fault(op: ir.Op) -> str | None:
    given = [part.strip() for part in op.attrs["constraints"].split(",")]
    given = [part for part in given if part and part != "~{memory}"]
    count = len(op.results)
    if len(given) != count + len(op.operands):
        return f"has {len(given)} constraints, for {count} results and {len(op.operands)} operands"
    for part in given[:count]:
        if not re.fullmatch(f"=&?[{_REGISTERS}]", part):
            return f"has {part!r} for a result, which needs '=' and one of '{_REGISTERS}'"
    untied = {str(i): type_of(result) for i, result in enumerate(op.results)}
    for part, x in zip(given[count:], op.operands, strict=True):
        immediate = part == "n" and isinstance(x, ir.Constant) and x.dtype.is_integer
        if not (immediate or part in set(_REGISTERS) or untied.pop(part, None) == type_of(x)):
            return (
                f"has {part!r} for an operand of type {x.dtype}, which needs one of "
                f"'{_REGISTERS}', or the number of a result of that type"
            )
    return None


def _text_fault(op: ir.Op) -> str | None:
    count = len(op.results) + len(op.operands)
    for match in re.finditer(
        r"\$(?:\$|\{:uid\}|([0-9]{1,9})\b|\{([0-9]{1,9})\}|)", op.attrs["text"]
    ):
        if match[0] == "$":
            return "has a '$' without an operand's number; write '$$' for the character"
        if int(match[1] or match[2] or -1) >= count:
            return f"names {match[0]}, but has only {count} results and operands"
    return None
