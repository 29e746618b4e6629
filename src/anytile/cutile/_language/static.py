"""The keywords whose argument Python itself evaluates, while the kernel is compiled."""

import ast
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import CodeType
from typing import NoReturn, TypeVar

from anytile import frontend, ir
from anytile.cutile._exception import (
    StaticException,
    TileError,
    TileStaticAssertionError,
    TileStaticEvalError,
    TileSyntaxError,
    TileTypeError,
)
from anytile.cutile._language import operands
from anytile.cutile._language.context import current, in_kernel, operation
from anytile.cutile._language.tile import Tile
from anytile.frontend import UserValue

T = TypeVar("T")
Lookup = Callable[[str], object]


def _misused(name: str) -> NoReturn:
    if keyword := in_kernel().static:
        raise TileStaticEvalError(f"{name}() cannot be used inside {keyword}.")
    raise TileSyntaxError(f"{name}() must be used directly, not passed to other code")


def static_eval(expr: T, /) -> T:
    """The value of `expr`, evaluated by Python. It may do arithmetic on tiles, but no more."""
    _misused("static_eval")


def static_assert(condition: object, message: object = None, /) -> None:
    """Refuses to compile unless `condition` holds. Both are evaluated as by `static_eval`."""
    _misused("static_assert")


def static_iter(iterable: Iterable[T]) -> Iterable[T]:
    """Unrolls a `for` over `iterable`, which is evaluated as by `static_eval`."""
    return iterable if current.get() is None else _misused("static_iter")


def static_exception(exc: BaseException, /) -> BaseException:
    """`raise ct.static_exception(error)` refuses to compile any kernel that reaches it."""
    return exc


@operation
def ensure_constant(value: T, /) -> T:
    """Gives `value`, but refuses to compile unless it is known at compile time."""
    if not all(isinstance(x, ir.Constant) and not x.shape for x in frontend.leaves(value)):
        raise TileStaticAssertionError(
            "Static assertion failed: Argument of ensure_constant() is not a compile-time constant"
        )
    return value


class _Namespace(dict[str, object]):
    """The kernel's variables, which are looked up only if `code` reads them."""

    def __init__(self, lookup: Lookup, code: CodeType) -> None:
        super().__init__(__name__=__name__)  # so that a lambda made here is host code
        self._lookup, self._code = lookup, code

    def __missing__(self, name: str) -> object:
        value, trace = self._lookup(name), frontend.current_trace.get()
        assert trace is not None
        trace.recorder.local(self._code, name, value)
        return value


@contextmanager
def _inside(keyword: str) -> Iterator[None]:
    context = in_kernel()
    outer, context.static = context.static, keyword
    try:
        yield
    except (TileError, NameError, frontend.UnboundVariable):
        raise
    except Exception as error:
        raise StaticException(f"Exception was raised inside {keyword} ({_told(error)})") from error
    finally:
        context.static = outer


def _told(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def _evaluate(node: ast.expr, lookup: Lookup) -> UserValue:
    for inner in ast.walk(node):
        if isinstance(inner, ast.NamedExpr):
            raise TileSyntaxError(f"a static expression cannot assign to `{inner.target.id}`")
    location = ir.current_location()
    code = compile(ast.Expression(node), location.file if location else "<kernel>", "eval")
    return eval(code, _Namespace(lookup, code))


def _arguments(call: ast.Call, name: str, *parameters: str) -> list[ast.expr]:
    starred = any(isinstance(x, ast.Starred) for x in call.args)
    if starred or call.keywords or not 1 <= len(call.args) <= len(parameters):
        raise TileSyntaxError(f"{name}() is written {name}({', '.join(parameters)})")
    return call.args


def _static_eval(call: ast.Call, lookup: Lookup) -> object:
    with _inside("static_eval()"):
        return _evaluate(_arguments(call, "static_eval", "expression")[0], lookup)


def _static_assert(call: ast.Call, lookup: Lookup) -> None:
    test, *message = _arguments(call, "static_assert", "condition", "message=None")
    with _inside("static_assert()"):
        holds = operands.known(_evaluate(test, lookup))
    if isinstance(holds, Tile):
        raise TileTypeError(
            "static_assert() condition must be a compile-time constant",
            hint="ct.assert_ checks while the kernel runs",
        )
    if type(holds).__name__ != "bool":  # NumPy's has that name too
        raise TileTypeError(f"static_assert() condition must be a boolean, not {holds!r}")
    if not holds:
        with _inside("static_assert()"):
            detail = _evaluate(message[0], lookup) if message else None
            text = "" if detail is None else str(detail)
        raise TileStaticAssertionError(f"Static assertion failed: {text}".removesuffix(": "))


def _static_iter(call: ast.Call, lookup: Lookup) -> tuple[object, ...]:
    with _inside("static_iter() iterable"):
        iterable = _evaluate(_arguments(call, "static_iter", "iterable")[0], lookup)
        try:
            items = iter(iterable)
        except TypeError as error:
            raise TileTypeError(f"Invalid static_iter() iterable: {error}") from None
        taken = tuple(itertools.islice(items, frontend.MAX_UNROLL + 1))
        if len(taken) > frontend.MAX_UNROLL:
            raise TileStaticEvalError(
                f"static_iter() is past the limit of {frontend.MAX_UNROLL:,} items",
                hint="loop over `range`, which is not unrolled",
            )
    return taken


def _static_exception(call: ast.Call, lookup: Lookup) -> NoReturn:
    with _inside("static_exception()"):
        error = _evaluate(_arguments(call, "static_exception", "exception")[0], lookup)
    if not isinstance(error, BaseException):
        raise operands.wrong("argument of static_exception()", "an exception", error)
    raise StaticException(f"Exception was raised at compile time ({_told(error)})")


KEYWORDS: dict[object, frontend.Keyword] = {
    static_eval: _static_eval,
    static_assert: _static_assert,
    static_iter: _static_iter,
    static_exception: _static_exception,
}
