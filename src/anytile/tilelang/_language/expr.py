"""Scalar expressions: what one thread, or one iteration of a parallel loop, computes.

An expression is a lazy tree, so `A[i, j]` can be a value, an address or the origin of a region.
Equal trees are one object. Each knows what it depends on and, if an integer, its range.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Protocol, Self, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from anytile import ir, numerics
from anytile.frontend import Traced
from anytile.passes.analysis.intervals import Interval, hull, interval_of
from anytile.tilelang._language.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT8,
    UINT64,
    dtype,
    promote,
)
from anytile.tilelang._language.evaluation import computed, rounded
from anytile.tilelang._language.typed_int import TypedInt


class Axis:
    """The index of a loop, a thread or a tile. Tiles list their axes in the order of `rank`."""

    _ranks = itertools.count()

    def __init__(self, size: int, rank: float | None = None) -> None:
        self.size = size  # for a loop, the most iterations that it can run
        self.rank = next(self._ranks) if rank is None else rank

    def index(self, kind: dtype = INT32) -> Expr:
        if self.size == 1:
            return constant(0, kind)
        return node("index", kind, (), [self], (0, max(self.size - 1, 0)), axis=self)


class State:
    """Something that changes as a kernel runs. An expression that reads none is pure."""


# The lanes that are running. An expression that depends on them is evaluated under their mask.
RUNNING = State()
# An expression that depends on this gives each lane a value of its own.
EVERY_LANE = State()

_EVERY_FLOAT = -(1 << 1024), 1 << 1024

_Operator = Callable[["Expr", object], "Expr"]


def _operators(build: Callable[[object, object], Expr]) -> tuple[_Operator, _Operator]:
    return (
        lambda self, other: build(self, other) if is_value(other) else NotImplemented,
        lambda self, other: build(other, self) if is_value(other) else NotImplemented,
    )


def _binary(name: str) -> tuple[_Operator, _Operator]:
    return _operators(lambda a, b: apply(name, a, b))


def _fusing(name: str) -> tuple[_Operator, _Operator]:
    return _operators(lambda a, b: apply(name, a, b, contract=True))


def _bitwise(name: str) -> tuple[_Operator, _Operator]:
    return _operators(lambda a, b: bitwise(name, a, b))


class Expr(Traced):
    """A scalar that is computed when the kernel runs. Python's operators build more of them."""

    __array_ufunc__ = None  # so that a NumPy scalar on the left leaves the operator to us
    _reads: tuple[tuple[Leaf, ...], Hashable]  # what `node` was given, with the axis that it binds

    def __init__(
        self,
        op: str,
        kind: dtype,
        args: Sequence[Expr],
        leaves: frozenset[Leaf],
        bounds: Interval | None,
        attrs: ir.Attrs,
    ) -> None:
        self.op = op
        self.dtype = kind
        self.args = tuple(args)
        self.leaves: frozenset[Leaf] = leaves
        self.attrs = attrs
        self.depth: int = 1 + max((x.depth for x in args), default=0)
        carrier = kind._carrier
        whole = _EVERY_FLOAT if carrier.is_float else (carrier.lowest, carrier.highest)
        fits = bounds is not None and whole[0] <= bounds[0] and bounds[1] <= whole[1]
        self.bounds: Interval = bounds if bounds and fits else whole
        self.is_pure = not any(isinstance(leaf, State) for leaf in leaves)
        # Whether it packs bits by a left shift, in a type that C would first widen to `int`.
        packs = op in ("or", "xor", "and", "add") and any(x.shifts_out for x in args)
        self.shifts_out: bool = kind.bits in (8, 16) and (op == "shl" or packs)

    def _values(self) -> Sequence[ir.Value]:
        return ()

    def _with_values(self, values: Sequence[ir.Value]) -> Self:
        return self

    @property
    def is_constant(self) -> bool:
        return self.op == "constant"

    @property
    def is_host(self) -> bool:
        """Whether a launch knows its value."""
        return all(isinstance(leaf, Symbol) for leaf in self.leaves)

    @property
    def symbols(self) -> set[Symbol]:
        return {leaf for leaf in self.leaves if isinstance(leaf, Symbol)}

    @property
    def is_of_sizes(self) -> bool:
        return self.is_host and not any(isinstance(leaf, Scalar) for leaf in self.leaves)

    @property
    def value(self) -> ir.Number:
        if not self.is_constant:
            raise TypeError(f"`{self}` is not known when the kernel is compiled")
        return self.attrs["value"]

    def astype(self, kind: object) -> Expr:
        return wrapped(cast(self, kind))

    def __repr__(self) -> str:
        return self._text(4)

    def _text(self, depth: int) -> str:
        if self.is_constant:
            return str(self.value)
        parts = [x._text(depth - 1) for x in self.args] if depth else ["..."]
        if self.op in _SIGNS:
            return f"({f' {_SIGNS[self.op]} '.join(parts)})"
        if self.op == "load":
            return f"{self.attrs['buffer'].name}[{', '.join(parts)}]"
        return f"{self.op}({', '.join(parts)})"

    def __bool__(self) -> bool:
        if self.op in ("eq", "ne") and self.is_of_sizes:  # so that shapes can be compared
            return self.op == "ne"
        if not self.is_constant:
            raise TypeError(
                f"Python cannot branch on `{self}`, which only the device knows: "
                "mark this function with @T.macro, or use T.if_then_else"
            )
        return bool(self.value)

    def __index__(self) -> int:
        if isinstance(value := self.value, float):
            raise TypeError(f"expected an integer, not the {self.dtype} {value}")
        return int(value)

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __neg__(self) -> Expr:
        return apply("neg", self)

    def __pos__(self) -> Expr:
        return self

    def __abs__(self) -> Expr:
        return apply("abs", self)

    def __invert__(self) -> Expr:
        return apply("not", self)

    __add__, __radd__ = _fusing("add")
    __sub__, __rsub__ = _fusing("sub")
    __mul__, __rmul__ = _fusing("mul")
    __truediv__, __rtruediv__ = _operators(lambda a, b: _true_divide(a, b))
    __floordiv__, __rfloordiv__ = _operators(lambda a, b: divide("idiv", a, b, "down"))
    __mod__, __rmod__ = _operators(lambda a, b: divide("rem", a, b, "down"))
    __pow__, __rpow__ = _operators(lambda a, b: power(a, b))
    __and__, __rand__ = _bitwise("and")
    __or__, __ror__ = _bitwise("or")
    __xor__, __rxor__ = _bitwise("xor")
    __lshift__, __rlshift__ = _bitwise("shl")
    __rshift__, __rrshift__ = _bitwise("shr")
    __lt__, __gt__ = _binary("lt")
    __le__, __ge__ = _binary("le")
    __eq__ = _binary("eq")[0]  # type: ignore[assignment]
    __ne__ = _binary("ne")[0]  # type: ignore[assignment]
    __hash__ = object.__hash__


_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "idiv": "//", "rem": "%", "lt": "<"}


class Var(Expr):
    """A name for a value. `definition` is the expression that a binding gave it."""

    def __init__(self, name: str, kind: object = INT32, bounds: Interval | None = None) -> None:
        super().__init__("var", dtype(kind), (), frozenset([self]), bounds, {})
        self.name = name
        self.definition: Expr | None = None

    def _text(self, depth: int) -> str:
        return self.name


class Symbol(Var):
    """A value that the host passes: a scalar parameter, a size or a stride."""

    _numbers = itertools.count()

    def __init__(self, name: str, kind: object = INT32, bounds: Interval | None = None) -> None:
        super().__init__(name, kind, bounds)
        self.number = next(self._numbers)  # orders a kernel's parameters alike in every process


class Scalar(Symbol):
    """A parameter or the index of a loop of launches. Unlike a size, Python cannot compare it."""


class Convertible(Protocol):
    """A variable or a slice, which can be used as a value."""

    def _as_expr(self) -> Expr: ...


Operand = Expr | ir.Number | Convertible
Size = Expr | int  # or an index
Leaf = Var | Axis | State  # what an expression depends on

_T = TypeVar("_T")
_NODES: WeakValueDictionary[Hashable, Expr] = WeakValueDictionary()


def node(
    op: str,
    kind: dtype,
    args: Sequence[Expr],
    reads: Sequence[Leaf] = (),
    bounds: Interval | None = None,
    /,
    **attrs: Hashable,
) -> Expr:
    """It depends on `reads` and on what `args` do, except the axis in the attribute `binds`."""
    binds = attrs.pop("binds", None)
    details = [ir.exact_text(x) if isinstance(x, float) else x for x in attrs.values()]
    key = op, kind, *map(id, args), *map(id, reads), *details
    if (known := _NODES.get(key)) is None:
        leaves = frozenset(reads).union(*(x.leaves for x in args)) - {binds}
        known = Expr(op, kind, args, leaves, bounds, attrs)
        known._reads, _NODES[key] = (tuple(reads), binds), known
    return known


def constant(value: ir.Number, kind: dtype) -> Expr:
    """A float keeps all its digits until it is used, so `float64_value * 0.1` loses none."""
    if kind._is_float:
        return node("constant", kind, (), value=float(value))
    number = ir.constant(value, kind._carrier).value
    if kind.bits < 8:
        number = kind._carrier.wrap(int(number) << 4) >> 4
    return node("constant", kind, (), (), (number, number), value=number)


def is_value(x: object) -> bool:
    return isinstance(x, Expr | int | float | np.number | np.bool_) or hasattr(x, "_as_expr")


def expr(x: object) -> Expr:
    """A Python number is a bool, an int32 if it fits, or a float32."""
    if isinstance(x, Expr):
        return x
    if isinstance(x, np.generic):
        x = x.item()
    if isinstance(x, bool | float):
        return constant(x, FLOAT32 if isinstance(x, float) else BOOL)
    if isinstance(x, int):
        for kind in (INT32, INT64, UINT64):
            if kind._carrier.wrap(x) == x:
                return constant(x, kind)
        raise ValueError("the integer does not fit in 64 bits")
    if hasattr(x, "_as_expr"):
        return x._as_expr()
    raise TypeError(f"expected a number, not {type(x).__name__}")


def plain(x: _T) -> _T | int:
    """A Python integer in place of a constant one."""
    if isinstance(x, Expr) and x.is_constant and x.dtype in (INT32, INT64):
        return int(x)
    return int(x) if isinstance(x, np.integer) else x


def folded(x: Expr) -> Expr | int:
    """A Python integer in place of a constant, if it would have the same type."""
    is_integer = x.is_constant and x.dtype in (INT32, INT64)
    return TypedInt(x) if is_integer and expr(int(x)).dtype is x.dtype else x


def cast(x: object, to: object, rounding: str = "nearest") -> Expr:
    x, to = expr(x), dtype(to)
    if x.dtype is to:
        return x
    if x.dtype._is_coded or to._is_coded or to.bits < 8:
        return _cast_narrow(x, to)
    if to._is_integer and to.bits > x.dtype.bits and x.shifts_out:
        return cast(apply(x.op, *(cast(arg, INT32) for arg in x.args)), to)
    if x.is_constant and rounding == "nearest":
        source = ir.constant(x.value, x.dtype._carrier)
        if to._is_float and (abs(x.value) < 2**53 or (x.dtype, to) == (FLOAT32, FLOAT64)):
            return constant(x.value if x.dtype is FLOAT32 else source.value, to)
        if not (to._is_float and x.dtype._is_integer):
            return constant(ir.cast(source, to._carrier).value, to)  # type: ignore[attr-defined]
    bounds = None if x.dtype._is_float or to is BOOL else x.bounds
    return node("cast", to, [x], (), bounds, rounding=rounding)


def wrapped(x: Expr) -> Expr:
    """For a name or an explicit cast, after which no widening brings back the bits shifted out."""
    return node("bitcast", x.dtype, [x]) if x.shifts_out else x


_SMALL_FLOATS = {"float4_e2m1fn": numerics.E2M1, "float8_e8m0fnu": numerics.E8M0}


def _cast_narrow(x: Expr, to: dtype) -> Expr:
    """To or from a type that the IR lacks: four-bit numbers, and bare exponents."""
    if to.lanes == 2 and x.dtype.lanes == 1:
        return expr(to(x, x))
    for kind in (x.dtype, to):
        if kind._is_coded and kind not in _SMALL_FLOATS:
            raise TypeError(f"{kind} holds two values, and cannot be cast")
    if x.dtype._is_coded:
        code = node("bitcast", UINT8, [x])
        return cast(formula(_SMALL_FLOATS[x.dtype].decode, FLOAT32, code), to)
    if to == "float8_e8m0fnu":
        code = formula(numerics.E8M0.encode, UINT8, cast(x, FLOAT32), rounding="up")
    elif to._is_coded:  # a NaN gives the largest positive value, as on a GPU
        x = cast(x, FLOAT32)
        code = formula(numerics.E2M1.encode, UINT8, select(x != x, math.inf, x))
    else:
        byte = dtype(to._stored_as)
        code = cast(cast(x, INT32) << 4, byte) >> cast(4, byte)
    return node("bitcast", to, [code])


def reinterpret(x: Expr, to: dtype) -> Expr:
    if x.dtype.bits != to.bits:
        raise TypeError(f"cannot reinterpret {x.dtype} as {to}, which has another size")
    if BOOL in (x.dtype, to):
        return cast(x, to)
    if to.bits < 8 and x.dtype is not to:  # the byte that holds it has to be extended anew
        code = node("bitcast", UINT8, [x]) & cast(15, UINT8)
        return node("bitcast", to, [code]) if to._is_coded else cast(code, to)
    return x if x.dtype is to else node("bitcast", to, [x])


def common(*operands: object) -> list[Expr]:
    values = [expr(x) for x in operands]
    kind = promote(*(value.dtype for value in values))
    return [cast(value, kind) for value in values]


_ON_BOOLEANS = {"min": "and", "mul": "and", "max": "or"}
_LONGEST_PRODUCT = 64
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "idiv": 1, "or": 0, "xor": 0, "shl": 0, "shr": 0}


def apply(name: str, *operands: object, **attrs: Hashable) -> Expr:
    """One of the IR's elementwise operations, after promotion."""
    args = common(*operands)
    fusing = {"contract": True} if attrs.pop("contract", False) else {}  # for run-time floats
    if args[0].dtype is BOOL and name in _ON_BOOLEANS:
        name, attrs = _ON_BOOLEANS[name], {}
    operation, kind = ir.ELEMENTWISE[name], args[0].dtype
    if kind._carrier.kind not in operation.kinds:
        if kind._is_float:
            raise TypeError(f"`{_SIGNS.get(name, name)}` needs integers, not {kind}")
        kind = INT32 if "signed" in operation.kinds else FLOAT32
        args = [cast(x, kind) for x in args]
    if kind.bits < 8:  # a byte holds it, so the result has to be wrapped
        if name in ("popcount", "leading_zeros"):
            raise TypeError(f"cannot count the bits of {kind}: cast it to a wider type")
        wide = apply(name, *(cast(x, kind._stored_as) for x in args), **attrs)
        return wide if operation.compares else cast(wide, kind)
    attrs = {**operation.attrs, **attrs}
    result = BOOL if operation.compares else kind
    if all(x.is_constant for x in args):
        return _evaluated(node(name, result, args, **attrs))
    if kind._is_float:
        return node(name, result, args, **attrs, **fusing)
    if operation.commutes and args[0].is_constant:
        args.reverse()
    if (simpler := _simplify(name, args)) is not None:
        return simpler
    bounds = interval_of(name, [x.bounds for x in args], attrs.get("rounding"))
    return node(name, result, args, (), bounds, **attrs)


def formula(build: Callable[..., ir.Value], kind: dtype, *args: Expr, **options: Hashable) -> Expr:
    """What `build(*values, **options)` makes of elementwise IR, such as one of `numerics`."""
    x = node("formula", kind, args, build=build, options=tuple(options.items()))
    return _evaluated(x) if all(arg.is_constant for arg in args) else x


def _simplify(name: str, args: Sequence[Expr]) -> Expr | None:
    first, last = args[0], args[-1]
    if name in ("eq", "ne", "lt", "le"):
        if first is last:
            return expr(name in ("eq", "le"))
        low, high = interval_of(name, [first.bounds, last.bounds]) or (0, 1)
        return expr(bool(low)) if low == high else None
    if not last.is_constant:
        return None
    if first.dtype is BOOL and name in ("and", "or"):
        decides = bool(last) == (name == "or")
        return (last if RUNNING not in first.leaves else None) if decides else first
    if name == "mul" and last.value == 0 and RUNNING not in first.leaves:
        return last
    return first if _NEUTRAL.get(name) == last.value else None


def bitwise(name: str, a: object, b: object) -> Expr:
    """A shift or a bitwise operator. A literal takes the type of the other operand if it fits.

    Otherwise the two promote, which gives Python's value. So they do in a left shift by the width
    or more, which could only give zero.
    """
    x, y = expr(a), expr(b)
    if _takes(b, x.dtype) and not (name == "shl" and y.value >= x.dtype.bits):
        y = cast(y, x.dtype)
    elif _takes(a, y.dtype):
        x = cast(x, y.dtype)
    return apply(name, x, y)


def _takes(x: object, kind: dtype) -> bool:
    """Whether `x` is a literal that fits. A negative one is a mask of any unsigned type."""
    if not isinstance(x, int | np.integer) or isinstance(x, bool | TypedInt) or kind._is_float:
        return False
    return _holds(kind, int(x)) or (int(x) < 0 and kind.startswith("uint"))


def _holds(kind: dtype, number: int) -> bool:
    return constant(number, kind).value == number


def _true_divide(a: object, b: object) -> Expr:
    x, y = expr(a), expr(b)
    if x.dtype._is_float or y.dtype._is_float:
        return apply("div", x, y)
    if x.dtype._carrier.is_signed and y.dtype._carrier.is_signed:
        raise TypeError("`/` of two integers is ambiguous: use `//`, or cast one to a float")
    return divide("idiv", x, y, "zero")


def ceildiv(lhs: object, rhs: object, span: object = None) -> Expr | int:
    """The quotient of two integers, rounded up."""
    a, b = common(lhs, rhs)
    if a.dtype._is_float:
        raise TypeError("T.ceildiv needs integers")
    if a.is_constant and b.is_constant:
        return folded(constant(-(-int(a) // int(b)), a.dtype))
    if b.bounds[0] > 0 and _holds(a.dtype, a.bounds[1] + b.bounds[1] - 1):
        return folded((a + (b - cast(1, b.dtype))) // b)
    # That sum might wrap. Truncating rounds up already, unless the quotient is positive.
    step = cast(select(b < 0, a < 0, a > 0), a.dtype)
    return folded(divide("idiv", a - select(b < 0, -step, step), b, "zero") + step)


def divide(name: str, a: object, b: object, rounding: str) -> Expr:
    """The quotient "idiv" or the remainder "rem"."""
    a, b = common(a, b)
    if name == "idiv" and a.dtype._is_float:
        return apply("round", a / b, rounding=rounding)
    is_natural = a.bounds[0] >= 0 and b.bounds[0] > 0
    return apply(name, a, b, rounding="zero" if is_natural else rounding)


def power(base: object, exponent: object) -> Expr:
    """A constant exponent that is a natural number keeps the type of the base."""
    x, y = expr(base), expr(exponent)
    if y.dtype._is_float or not y.is_constant or y.value < 0:
        is_whole = not (x.dtype._is_float or y.dtype._is_float)
        return apply("pow", cast(x, FLOAT64) if is_whole else x, y)
    if y.value <= _LONGEST_PRODUCT:
        return math.prod([x] * int(y), start=cast(1, x.dtype))
    if x.dtype._is_float:  # a narrower exponent could lose the last bit, which decides the sign
        return cast(apply("pow", cast(x, FLOAT64), y), x.dtype)
    half, rest = divmod(int(y), 2)
    return power(x * x, half) * power(x, rest)


def truth(x: object) -> Expr:
    return cast(x, BOOL)


def select(condition: object, if_true: object, if_false: object) -> Expr:
    """Only the chosen side has effects."""
    condition, a, b = truth(condition), expr(if_true), expr(if_false)
    if a.dtype is not b.dtype:
        a, b = common(a, b)
    if condition.is_constant:
        return a if condition.value else b
    return node("select", a.dtype, [condition, a, b], (), hull(a.bounds, b.bounds))


def _evaluated(x: Expr) -> Expr:
    """The constant that an operation on constants gives."""
    return constant(computed(x, [rounded(arg) for arg in x.args]).item(), x.dtype)
