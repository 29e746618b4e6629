"""TileLang's policy: what Python's operators, containers and built-ins do with run-time values.

Python hashes such a value as an object, so a set or a dict would silently miss an equal one.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial, reduce
from typing import Any, ClassVar

from anytile import frontend, ir
from anytile.errors import CompileError
from anytile.tilelang._language import loops, tree
from anytile.tilelang._language.buffers import Buffer, Region, element_of
from anytile.tilelang._language.builder import current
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

# Scripts catch these from TileLang, so an error that began as one is one still.
_KEPT_KINDS = (ValueError, TypeError, AssertionError, IndexError, RuntimeError)


def as_number(x: Any) -> Any:
    """The value of a variable that no name holds, as one in a list. Anything else is itself."""
    element = element_of(x) if isinstance(x, Buffer) else None
    return x if element is None else element


def _is_traced(x: Any) -> bool:
    """Sizes do not count, as they compare as objects."""
    if isinstance(x, tuple | list):
        return any(map(_is_traced, x))
    return isinstance(x := as_number(x), Expr) and (x.is_constant or not x.is_of_sizes)


def _equal(a: Any, b: Any) -> Expr:
    a, b = as_number(a), as_number(b)
    if any(isinstance(a, kind) and isinstance(b, kind) for kind in (tuple, list)):
        return reduce(partial(apply, "and"), map(_equal, a, b), expr(len(a) == len(b)))
    if isinstance(a, Expr) or isinstance(b, Expr):
        return expr(is_value(a) and is_value(b) and a == b)
    return expr(bool(a == b))


def _is_among(item: Any, items: Iterable[Any]) -> Expr:
    return reduce(partial(apply, "or"), (_equal(item, x) for x in items), expr(False))


def _needs_device(item: Any, items: Any) -> bool:
    if isinstance(item, Expr) or _is_traced(item):
        return True
    is_listed = isinstance(items, Collection) and type(items).__module__ == "builtins"
    return is_listed and not isinstance(items, range) and any(map(_is_traced, items))


def _operate(function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    if function in (frontend.is_in, frontend.is_not_in) and _needs_device(left, right):
        is_found = _is_among(left, right)
        return is_found if function is frontend.is_in else ~is_found
    if function in (operator.eq, operator.ne):
        left, right = as_number(left), as_number(right)
        if is_value(left) and is_value(right) and Buffer not in (type(left), type(right)):
            left, right = (expr(x) if isinstance(x, Region) else x for x in (left, right))
    return function(left, right)


def _check_set(value: Any) -> None:
    if isinstance(value, set | frozenset):
        for x in value:
            if _is_traced(x) and not (isinstance(x, Expr) and x.is_constant):
                raise TypeError(
                    f"a set cannot hold `{x}`, which only the device knows: use a tuple"
                )


def _check_lookup(function: Any, args: Sequence[Any]) -> None:
    """Refuses a `get` or a `pop` that would give its default for a key that may be there."""
    owner = getattr(function, "__self__", None)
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


class Policy(frontend.Policy):
    builtins: ClassVar[Mapping[str, Any]] = {
        "range": loops.Range,
        "min": _extreme("min", min),
        "max": _extreme("max", max),
    }

    def condition(self, value: Any) -> Any:
        return as_flag(truth(value))

    def logical(self, name: str, *operands: Any) -> Any:
        first, last = truth(operands[0]), truth(operands[-1])
        if name == "not":
            return ~first
        if RUNNING in last.leaves:
            return select(first, last, False) if name == "and" else select(first, True, last)
        return apply(name, first, last)

    def operate(self, operator: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
        return _operate(operator, left, right)

    def adopt(self, value: Any) -> Any:
        _check_set(value)
        return value

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        _check_lookup(function, args)
        return super().call(function, args, kwargs)

    def widen(self, value: Any, other: Any) -> Any:
        raise frontend.Mismatch

    def device_range(self, iterable: Any) -> Any:
        if isinstance(iterable, Expr):  # `T.thread_binding`
            return _Once(iterable)
        return iterable._open if isinstance(iterable, loops.DeviceLoop) else None

    def check(self, condition: Any, message: Any) -> None:
        text = "assertion failed" if message is None else str(message)
        if isinstance(condition := as_number(condition), Expr) and not condition.is_constant:
            current().emit(tree.Assert(truth(condition), text))
        elif not condition:
            raise AssertionError(text)

    def enter(self, manager: Any, body: Callable[[Any], None]) -> None:
        if not (isinstance(manager, loops.Kernel) and current().constants is None):
            super().enter(manager, body)

    def error(self, cause: Exception) -> CompileError:
        error = super().error(cause)
        kind = next((kind for kind in _KEPT_KINDS if isinstance(cause, kind)), None)
        return error if error is cause or not kind else _error_kind(kind)(error.message)


@dataclass
class _Once:
    index: Expr

    @contextmanager
    def __call__(self) -> Iterator[loops.Opened]:
        yield None, self.index


def as_flag(x: Expr) -> Any:
    return x if not x.is_constant else ir.TRUE if x else ir.FALSE
