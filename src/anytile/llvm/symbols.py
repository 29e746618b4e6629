"""The names that generated code defines, and those that it may expect from the C library."""

import re

from anytile import ir

SHARED_ARRAY = "anytile_shared"
STACK_PROBE = "__chkstk"  # on Windows, a function with a large frame calls it first

# LLVM itself calls those from `fma` on, on a processor without the instruction.
_MATHS = (*ir.LIBRARY_FUNCTIONS, "fmod", "fma", "rint", "floor", "ceil", "trunc", "sqrt")
C_LIBRARY = frozenset((*_MATHS, *(f"{name}f" for name in _MATHS), "memcpy", "memmove", "memset"))

_RESERVED = C_LIBRARY | {SHARED_ARRAY, "WARP_SZ", "function_name", "inlined_at", "_", ""}


def symbol_name(name: str) -> str:
    """The symbol for a function's name. It is the name itself unless that would be unsafe."""
    safe = re.sub(r"\W", lambda match: f"_{ord(match[0]):x}_", name, flags=re.ASCII)
    return f"anytile_{safe}_" if safe in _RESERVED or re.match(r"\d|__", safe) else safe
