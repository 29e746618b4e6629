"""TileLang's policy: what variables, operators, containers and built-ins do with run-time values.

Python hashes such a value as an object, so a set or a dict would silently miss an equal one.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from itertools import islice
from typing import ClassVar

import numpy as np

from anytile import frontend, ir
from anytile.errors import CompileError
from anytile.frontend.joins import with_children
from anytile.frontend.libraries import owner_of
from anytile.tilelang._language import loops, tree
from anytile.tilelang._language.barriers import MBarriers
from anytile.tilelang._language.buffers import Buffer, Region
from anytile.tilelang._language.builder import Pointer, current
from anytile.tilelang._language.dtypes import dtype, promote
from anytile.tilelang._language.expr import (
    RUNNING,
    Expr,
    apply,
    cast,
    expr,
    is_value,
    select,
    truth,
)

NUMBERS = (Expr, int, float, np.number, np.bool_)
# Scripts catch these from TileLang, so an error that began as one is one still.
_KEPT_KINDS = (ValueError, TypeError, AssertionError, IndexError, RuntimeError)


@dataclass(frozen=True)
class Ref:
    """A macro's parameter of this type is its argument's element: assigning to it stores."""

    element: Expr

    def __class_getitem__(cls, kind: object) -> type[Ref]:
        return cls


def as_number(x: object) -> object:
    """The element that a `T.alloc_var` or a `T.Ref` stands for. Anything else is itself."""
    if isinstance(x, Buffer) and x.scope() == "local.var":
        return x._as_expr()
    return x.element if isinstance(x, Ref) else x


def frozen(value: object, name: str = "value") -> object:
    """`value` as it is now, whatever is stored later."""
    bind = current().bind
    if isinstance(value, Region):
        starts, shape = [expr(bind(x)) for x in value.starts], [bind(x) for x in value.shape]
        return Region(value.buffer, starts, shape)
    return bind(value, name)


def _unpacked(value: object, target: ast.expr) -> object:
    """`value`, with all that `target` takes out of it read before any of it is stored."""
    if not (isinstance(target, ast.Tuple | ast.List) and isinstance(value, Iterable)):
        return value
    items = [frozen(x) for x in islice(value, frontend.MAX_UNROLL + 1)]
    if len(items) == len(target.elts):
        items = list(map(_unpacked, items, target.elts))
    if isinstance(value, Collection) and all(map(operator.is_, items, value)):
        return value
    return with_children(value, items) if isinstance(value, tuple) else items


def connected(name: frontend.Connective, first: Expr, last: Expr) -> Expr:
    """`and` or `or` of booleans. A read that may fault is made only where it is reached."""
    if RUNNING in last.leaves:
        return select(first, last, False) if name == "and" else select(first, True, last)
    return apply(name, first, last)


def _is_traced(x: object) -> bool:
    """Sizes do not count, as they compare as objects."""
    if isinstance(x, tuple | list):
        return any(map(_is_traced, x))
    return isinstance(x := as_number(x), Expr) and (x.is_constant or not x.is_of_sizes)


def _equal(a: object, b: object) -> Expr:
    a, b = as_number(a), as_number(b)
    for kind in (tuple, list):
        if isinstance(a, kind) and isinstance(b, kind):
            return reduce(partial(apply, "and"), map(_equal, a, b), expr(len(a) == len(b)))
    if isinstance(a, Expr) or isinstance(b, Expr):
        return expr(is_value(a) and is_value(b) and a == b)
    return expr(bool(a == b))


def _is_among(item: object, items: Iterable[object]) -> Expr:
    return reduce(partial(apply, "or"), (_equal(item, x) for x in items), expr(False))


def _needs_device(item: object, items: object) -> bool:
    if isinstance(item, Expr) or _is_traced(item):
        return True
    is_listed = type(items).__module__ == "builtins" and not isinstance(items, range)
    return is_listed and isinstance(items, Collection) and any(map(_is_traced, items))


def _check_set(value: object) -> None:
    if isinstance(value, set | frozenset):
        for x in value:
            if _is_traced(x) and not (isinstance(x, Expr) and x.is_constant):
                raise TypeError(
                    f"a set cannot hold `{x}`, which only the device knows: use a tuple"
                )


def _check_lookup(function: Callable[..., object], args: Sequence[object]) -> None:
    """Refuses a `get` or a `pop` that would give its default for a key that may be there."""
    owner = owner_of(function)
    if isinstance(owner, Mapping) and function.__name__ in ("get", "pop") and args:
        key = args[0]
        may_miss = key not in owner and _needs_device(key, list(owner))
        if may_miss and _is_among(key, owner) is not expr(False):
            raise TypeError(
                f"only the device knows whether `{key}` is a key of this dict: use `if` or a buffer"
            )


def in_exact_type(a: object, b: object) -> tuple[Expr, Expr]:
    """Two numbers in a type that loses neither. Promotion would make `unsigned or -1` large."""
    a, b = expr(a), expr(b)
    kind = a.dtype if a.dtype is b.dtype else promote(a.dtype, b.dtype)
    if not (_holds(kind, a) and _holds(kind, b)):
        if not (exact := frontend.exact_type(a.dtype._carrier, b.dtype._carrier)):
            raise TypeError(f"no type holds every {a.dtype} and every {b.dtype}: cast one of them")
        kind = dtype(exact.numpy)
    return cast(a, kind), cast(b, kind)


def _holds(kind: dtype, x: Expr) -> bool:
    carrier = kind._carrier
    if x.dtype is kind or x.dtype._is_float:
        return x.dtype is kind or frontend.exact_type(carrier, x.dtype._carrier) is carrier
    most = 2 << carrier.fraction_bits if carrier.is_float else carrier.highest
    return (-most if carrier.is_float else carrier.lowest) <= x.bounds[0] and x.bounds[1] <= most


def _extreme(name: str, on_host: Callable[..., object]) -> Callable[..., object]:
    """Python's `min` or `max`, which keeps a NaN that comes first."""

    def of_pair(first: object, second: object) -> Expr:
        a, b = in_exact_type(first, second)
        return select(a != a, a, apply(name, a, b))

    def pick(*args: object, **kwargs: object) -> object:
        if len(args) > 1 and not kwargs and any(isinstance(x, Expr) for x in args):
            return reduce(of_pair, args)
        return on_host(*args, **kwargs)

    return pick


@cache
def _error_kind(kind: type) -> type[CompileError]:
    return type("CompileError", (CompileError, kind), {"__module__": CompileError.__module__})


class Policy(frontend.BasePolicy):
    builtins: ClassVar[Mapping[str, object]] = {
        "range": loops.Range,
        "min": _extreme("min", min),
        "max": _extreme("max", max),
    }

    vocabulary = frontend.Vocabulary(
        "T",
        "anytile.tilelang.language",
        {"sum": "reduce_sum", "maximum": "max", "minimum": "min", "where": "if_then_else"}
        | dict.fromkeys(("matmul", "mm", "dot"), "gemm"),
    )

    changes_objects_once = allows_imports = True

    def condition(self, value: frontend.Traced) -> Expr | ir.Value:
        return as_flag(truth(value))

    def logical(self, name: str, *operands: frontend.Traced) -> Expr:
        return apply(name, *map(truth, operands))

    def read(self, held: object) -> object:
        return as_number(held)

    def rebind(self, name: str, held: object, value: object) -> object:
        """Only a `T.alloc_var` or a `T.Ref` changes. Anything else is bound anew."""
        element = as_number(held) if isinstance(value, NUMBERS) else held
        if element is not held and current().is_visible(expr(element)):
            current().store(expr(element), expr(value))
            return held
        if isinstance(value, Buffer) and value.name == "buffer":
            value.data.name = name
        elif isinstance(value, MBarriers):
            value.name_once(name)
        return frozen(value, name)

    def declare(self, held: object, annotation: frontend.Annotation) -> object:
        if isinstance(held, Pointer) and isinstance(declared := annotation(), Buffer):
            return held.declare(declared)
        return held

    def settle(self, targets: Sequence[ast.expr], value: object) -> object:
        value = reduce(_unpacked, targets, value)
        return frozen(value) if len(targets) > 1 else value

    def unpack(self, value: object) -> Iterable[object]:
        """The index of a grid or a loop of one axis unpacks too."""
        return [value] if isinstance(value, Expr) else super().unpack(value)

    def operate(self, function: frontend.Operator, left: object, right: object) -> object:
        if function in (frontend.is_in, frontend.is_not_in) and _needs_device(left, right):
            is_found = _is_among(left, super().unpack(right))
            return is_found if function is frontend.is_in else ~is_found
        if function in (operator.eq, operator.ne):
            left, right = as_number(left), as_number(right)
            if is_value(left) and is_value(right) and Buffer not in (type(left), type(right)):
                left, right = (expr(x) if isinstance(x, Region) else x for x in (left, right))
        return function(left, right)

    def adopt(self, value: object) -> object:
        _check_set(value)
        return value

    def call(
        self, function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
    ) -> object:
        _check_lookup(function, args)
        return super().call(function, args, kwargs)

    def check(self, condition: object, message: object) -> None:
        text = "assertion failed" if message is None else str(message)
        if isinstance(condition := as_number(condition), Expr) and not condition.is_constant:
            current().emit(tree.Assert(truth(condition), text))
        elif not condition:
            raise AssertionError(text)

    def error(self, cause: Exception) -> CompileError:
        error = super().error(cause)
        kind = next((kind for kind in _KEPT_KINDS if isinstance(cause, kind)), None)
        return error if error is cause or not kind else _error_kind(kind)(error.message)


def as_flag(x: Expr) -> Expr | ir.Value:
    return ir.constant(bool(x), ir.BOOL) if x.is_constant else x
