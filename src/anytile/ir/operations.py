"""The table of operations: what each takes, gives and does. The interpreter defines them exactly.

No operation has undefined behaviour. Integers wrap; `x // 0` is 0 and `x % 0` is x; a shift by the
width or more (the amount is read as unsigned) moves every bit out; float to integer saturates.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from anytile.ir.core import Op
from anytile.ir.ordering import Cache, Order, Scope

Effect = Literal["none", "reads", "acts"]

_FLOAT = ("float",)
_INTEGER = ("signed", "unsigned")
_NUMBER = _INTEGER + _FLOAT
_BITS = (*_INTEGER, "bool")
_DATA = (*_NUMBER, "bool")


@dataclass(frozen=True)
class Operation:
    """One with no effect may be merged with a twin; one that only reads is dropped if unused."""

    effect: Effect = "none"
    attrs: Mapping[str, Any] = field(default_factory=dict)  # with their defaults
    rule: Callable[[Op], bool] | None = None  # the verifier's, for an operation of a target


@dataclass(frozen=True)
class Elementwise(Operation):
    """Its operands have one shape and, but for the condition of `select`, one element type."""

    arity: int = 2
    kinds: tuple[str, ...] = _NUMBER
    compares: bool = False
    commutes: bool = False


# Functions of the C maths library, by their arity. They are accurate to a few units in the last
# place, not correctly rounded, so targets may differ in the last bits.
LIBRARY_FUNCTIONS = {
    **dict.fromkeys(("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt"), 1),
    **dict.fromkeys(("sin", "cos", "tan", "asin", "acos", "atan", "erf", "erfc"), 1),
    **dict.fromkeys(("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "lgamma", "tgamma"), 1),
    **dict.fromkeys(("pow", "atan2", "hypot"), 2),
}

ELEMENTWISE: dict[str, Elementwise] = {
    "add": Elementwise(commutes=True),
    "sub": Elementwise(),
    "mul": Elementwise(commutes=True),
    "mulhi": Elementwise(kinds=_INTEGER, commutes=True),  # the upper half of the full product
    "fma": Elementwise(arity=3, kinds=_FLOAT),
    # `approximate` lets a target be wrong by two units in the last place.
    "div": Elementwise(kinds=_FLOAT, attrs={"approximate": False}),
    "sqrt": Elementwise(arity=1, kinds=_FLOAT, attrs={"approximate": False}),
    "rsqrt": Elementwise(arity=1, kinds=_FLOAT),
    # `rounding` is that of the quotient: "zero" or "down".
    "idiv": Elementwise(kinds=_INTEGER, attrs={"rounding": "zero"}),
    "rem": Elementwise(attrs={"rounding": "zero"}),
    # Which of two zeros wins is unspecified.
    "min": Elementwise(commutes=True, attrs={"propagate_nan": False}),
    "max": Elementwise(commutes=True, attrs={"propagate_nan": False}),
    "neg": Elementwise(arity=1),
    "abs": Elementwise(arity=1),
    "round": Elementwise(arity=1, kinds=_FLOAT, attrs={"rounding": "nearest"}),  # to an integer
    "flush": Elementwise(arity=1, kinds=_FLOAT),  # an f32 or f64 subnormal becomes a signed zero
    "round_to_tf32": Elementwise(arity=1, kinds=_FLOAT),  # to 10 fraction bits, with ties to even
    "and": Elementwise(kinds=_BITS, commutes=True),
    "or": Elementwise(kinds=_BITS, commutes=True),
    "xor": Elementwise(kinds=_BITS, commutes=True),
    "not": Elementwise(arity=1, kinds=_BITS),
    "shl": Elementwise(kinds=_INTEGER),
    "shr": Elementwise(kinds=_INTEGER),  # arithmetic if signed
    "popcount": Elementwise(arity=1, kinds=_INTEGER),
    "leading_zeros": Elementwise(arity=1, kinds=_INTEGER),
    "eq": Elementwise(kinds=_DATA, compares=True, commutes=True),
    "ne": Elementwise(kinds=_DATA, compares=True, commutes=True),
    "lt": Elementwise(kinds=_DATA, compares=True),
    "le": Elementwise(kinds=_DATA, compares=True),
    "select": Elementwise(arity=3, kinds=(*_DATA, "memory")),
    # Rounds once. `rounding` ("nearest" with ties to even, "zero", "down" or "up") applies from
    # float to float, and `saturate` from integer to integer. Float to integer truncates.
    "cast": Elementwise(
        arity=1, kinds=_DATA, attrs={"to": None, "rounding": "nearest", "saturate": False}
    ),
    "bitcast": Elementwise(arity=1, attrs={"to": None}),
    **{name: Elementwise(arity=arity, kinds=_FLOAT) for name, arity in LIBRARY_FUNCTIONS.items()},
    # `may_flush` lets a target give zero for a subnormal result.
    "exp2": Elementwise(arity=1, kinds=_FLOAT, attrs={"may_flush": False}),
    # Here `approximate` allows an absolute error of 2^-20 from -pi to pi, and a larger one beyond.
    "sin": Elementwise(arity=1, kinds=_FLOAT, attrs={"approximate": False}),
    "cos": Elementwise(arity=1, kinds=_FLOAT, attrs={"approximate": False}),
}

_ATOMIC = {"kind": None, "order": Order.ACQ_REL, "scope": Scope.DEVICE}
ORDERING = {"order": Order.WEAK, "scope": Scope.DEVICE, "cache": Cache.DEFAULT}

TILE_OPERATIONS: dict[str, Operation] = {
    "program_id": Operation(attrs={"axis": None}),
    "num_programs": Operation(attrs={"axis": None}),
    "iota": Operation(),  # 0, 1, ... along its one axis
    # (x): permutes and broadcasts. Axis i of x becomes `axes[i]`, which is None for a unit axis.
    "broadcast_in_dim": Operation(attrs={"axes": None}),
    "reshape": Operation(),  # (x), in row-major order
    "take": Operation(),  # (x, an i32 index tile for each axis of x); zero outside x
    # (*tiles) with a scalar region (*left, *right). The region must be associative, and for
    # `reduce` commutative too. In a reversed scan, `left` is the later element.
    "reduce": Operation(attrs={"axis": None}),
    "scan": Operation(attrs={"axis": None, "reverse": False}),
    # (a, b, accumulator), over the last two axes. Precision "tf32" allows f32 inputs to lose bits,
    # and fp8 products to be summed in fewer. With "tf32x3", f32 inputs keep 22 bits.
    "dot": Operation(attrs={"precision": "ieee"}),
    # These three start with the operands of a `memory.Access`.
    # (..., the scalar that dead lanes get). A `volatile` load reads again each time it is reached,
    # and may see what other programs write meanwhile. Every load that is not weak is volatile.
    # `threads` is a hint: the kernel's author dealt the leading axes to so many threads.
    "load": Operation("reads", {"volatile": False, "threads": 0, **ORDERING}),
    "store": Operation("acts", {"threads": 0, **ORDERING}),  # (..., value)
    "atomic": Operation("acts", _ATOMIC),  # (..., value), or for "cas" (..., value, expected)
    "scratch": Operation("reads", {"bytes": None}),  # a program's own memory, at first undefined
    "address": Operation(),  # (memory): the i64 address of its offset 0
    "barrier": Operation("acts"),  # no access moves across it
    # (*tiles): the host calls `render(program id, arrays)` and prints the text that it returns.
    "print": Operation("acts", {"render": None}),
    # (*values): the interpreter calls `stop(program id, arrays)`. No pass or target is given one.
    "breakpoint": Operation("acts", {"stop": None}),
    "assert": Operation("acts", {"message": None}),  # (condition)
    # (*tiles): ends the program, and the host raises `error(program id, arrays)`.
    "raise": Operation("acts", {"error": None}),
    # (scalar condition): gives it. It picks faster code of the same meaning, so a pass may make it
    # false. A `speculative` one is expected to fail at times; the others only if integers wrap.
    "guard": Operation(attrs={"speculative": False}),
}

CONTROL_OPERATIONS: dict[str, Operation] = {
    # (start, stop, step, *initial) with a body (index, *carried). It follows Python's `range`; the
    # index never wraps, and a step of zero runs no iteration.
    "for": Operation("reads"),
    "while": Operation("reads"),  # (*initial) with a test (*carried) and a body (*carried)
    "if": Operation("reads"),  # (scalar condition) with two regions
    "halt": Operation("acts"),  # ends the program
}

# What lowering ends in, beside elementwise and control operations on scalars and machine vectors.
MACHINE_OPERATIONS: dict[str, Operation] = {
    # (address, offset), both i64. Lanes are adjacent, unless `offset` gives one for each.
    "read": Operation("reads", {"volatile": False}),
    # (address, offset, value). A `streaming` one passes the cache by, and is aligned as a whole.
    "write": Operation("acts", {"streaming": False}),
    "update": Operation("acts", _ATOMIC),  # (address, value[, expected]): `atomic` on one scalar
    "fence": Operation("acts", {"order": None, "scope": Scope.DEVICE}),  # as in C++
    "shuffle": Operation(attrs={"lanes": None}),  # (a, b): picks from a's lanes followed by b's
    "extract": Operation(attrs={"lane": None}),  # (vector)
    "all": Operation(),  # (boolean vector): whether every lane is true
    "pack": Operation(),  # (*scalars)
    "reinterpret": Operation(),  # (vector): its bytes, of which there are a power of two
    "call": Operation("acts", {"symbol": None}),  # (*scalars): a routine of the target's runtime
    # (*scalars): inline assembly, in LLVM's syntax, with any number of scalar results.
    "asm": Operation("reads", {"text": None, "constraints": None, "volatile": True}),
    "intrinsic": Operation(attrs={"symbol": None}),  # (*operands): a pure one of LLVM's, by name
    # (address, offset): a hint, valid at any address. An `imminent` line is for the first cache.
    "prefetch": Operation("acts", {"imminent": False}),
}

OPERATIONS: dict[str, Operation] = {
    **ELEMENTWISE,
    **TILE_OPERATIONS,
    **CONTROL_OPERATIONS,
    **MACHINE_OPERATIONS,
}

ATOMIC_KINDS = ("add", "min", "max", "and", "or", "xor", "exchange", "cas")


def acts(op: Op) -> bool:
    """Whether `op` itself, leaving its regions aside, must run even if its results are unused."""
    return OPERATIONS[op.name].effect == "acts" or bool(op.attrs.get("volatile"))
