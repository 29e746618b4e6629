"""What cuTile tells the evaluator: how calls, joins, loops and errors work in its kernels."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from operator import is_, is_not
from types import FunctionType, MethodType
from typing import TypeGuard

import numpy as np

from anytile import frontend, ir
from anytile.cutile._exception import (
    TileError,
    TileRecursionError,
    TileSyntaxError,
    TileTypeError,
    TileValueError,
)
from anytile.cutile._language import builtins, fields, operands, printing
from anytile.cutile._language.arrays import Handle
from anytile.cutile._language.casts import convert, truth
from anytile.cutile._language.context import in_kernel
from anytile.cutile._language.dtypes import (
    DType,
    Kind,
    common_dtype,
    dtype_of_spelling,
    float32,
    uint32,
)
from anytile.cutile._language.static import KEYWORDS
from anytile.cutile._language.tile import Tile
from anytile.errors import CompileError
from anytile.frontend import UserValue

# Functions from these packages are called as they are. All others are evaluated as tile code.
_HOST_PACKAGES = {*sys.stdlib_module_names, "numpy", "torch"}
_OWN_MODULES = ("anytile.cutile.", "anytile.frontend.")

_ERRORS: dict[type, type[TileError]] = {
    NameError: TileSyntaxError,
    frontend.UnsupportedSyntax: TileSyntaxError,
    frontend.NestedTooDeeply: TileRecursionError,
    ValueError: TileValueError,
    ArithmeticError: TileValueError,
}


def _module_of(function: FunctionType) -> str:
    """Not `__module__`, which a wrapper copies from what it wraps."""
    return function.__globals__.get("__name__", "")


def _is_tile_code(function: object) -> TypeGuard[FunctionType]:
    if not isinstance(function, FunctionType):
        return False
    module = _module_of(function)
    if module.partition(".")[0] in _HOST_PACKAGES or module.startswith(_OWN_MODULES):
        return False
    # Python generates the methods of dataclasses and named tuples.
    generated = ("__create_fn__.", "namedtuple_")
    return not (function.__code__.co_qualname.startswith(generated) or module.startswith(generated))


class Policy(frontend.Policy):
    vocabulary = frontend.Vocabulary("ct", "anytile.cutile", {"dot": "matmul", "mm": "matmul"})
    short_circuits = True

    def __init__(self) -> None:
        self._source_of = functools.cache(frontend.Source)

    def condition(self, value: frontend.Traced) -> ir.Value:
        if not isinstance(value, Tile) or value._value.count != 1:
            raise TileTypeError(
                f"a condition must be a scalar, not {value}",
                hint="ct.where chooses element by element, and & and | combine tiles",
            )
        return ir.reshape(truth(value), ())

    def logical(self, name: str, *values: object) -> object:
        truths = [truth(operands.operand(x, f"operand of `{name}`")) for x in values]
        return Tile(ir.elementwise(name, *truths))

    def logical_operand(self, value: object) -> object:
        return Tile(self.condition(value)) if isinstance(value, frontend.Traced) else value

    def widen(self, value: object, other: object) -> object:
        if isinstance(value, Handle) and isinstance(other, Handle):
            if value._form() == other._form():
                return value._widened(other)
        elif isinstance(value, Tile | int | float) and isinstance(other, Tile | int | float):
            dtype, shape = _joined_type(value, other)
            if isinstance(value, Tile) and (value.dtype, value.shape) == (dtype, shape):
                return value
            return Tile(ir.broadcast(convert(value, dtype)._value, shape), dtype)
        raise frontend.Mismatch

    def device_range(self, iterable: object) -> frontend.DeviceRange | None:
        return builtins.device_range(iterable)

    def check(self, condition: object, message: object) -> None:
        holds = Tile(truth(condition)) if isinstance(condition, Tile) else bool(condition)
        printing.assert_(holds, None if message is None else str(message))

    def adopt(self, value: object) -> object:
        if isinstance(value, Tile) or in_kernel().static:
            return value
        if isinstance(value, np.generic) and (dtype := dtype_of_spelling(value.dtype)):
            return convert(value.item(), dtype)
        return dtype_of_spelling(value) or value

    def attribute(self, value: object, name: str) -> object:
        if isinstance(value, int | float) and not hasattr(value, name):
            # A number is a scalar tile too. A method takes it as it is, with no rounding first.
            found = getattr(operands.tile(value), name)
            return MethodType(found.__func__, value) if isinstance(found, MethodType) else found
        if isinstance(found := getattr(type(value), name, None), property):
            return self.call(found.fget, [value], {})
        return getattr(value, name)

    def call(
        self, function: UserValue, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> object:
        if isinstance(function, MethodType):
            return self.call(function.__func__, [function.__self__, *args], kwargs)
        if isinstance(function, functools.partial):
            return self.call(
                function.func, [*function.args, *args], {**function.keywords, **kwargs}
            )
        if _is_tile_code(method := inspect.getattr_static(type(function), "__call__", None)):
            return self.call(method, [function, *args], kwargs)
        if _is_tile_code(function) and not inspect.isgeneratorfunction(function):
            return frontend.call(self._source_of(function), args, kwargs)
        if isinstance(function, type | type(len)):
            function = builtins.FUNCTIONS.get(function, function)
        if isinstance(function, FunctionType) and _module_of(function).startswith(_OWN_MODULES):
            return function(*args, **kwargs)  # what a `ct.function` wraps is evaluated in its turn
        return super().call(function, args, kwargs)

    def keyword(self, function: object) -> frontend.Keyword | None:
        return KEYWORDS.get(function) if isinstance(function, FunctionType) else None

    def operate(self, operator: frontend.Operator, left: object, right: object) -> object:
        if operator in (is_, is_not) and {type(left), type(right)} == {Tile, bool}:
            raise TileTypeError("`is` cannot compare a tile with True or False", hint="use ==")
        if isinstance(right, tuple | list) and frontend.leaves((left, right)):
            operator = builtins.TUPLE_OPERATORS.get(operator, operator)
        method = getattr(type(left), f"__{operator.__name__.strip('_')}__", None)
        if (
            _is_tile_code(method)
            and (result := self.call(method, [left, right], {})) is not NotImplemented
        ):
            return result
        return operator(left, right)

    def enter(
        self, manager: contextlib.AbstractContextManager[object], body: Callable[[object], None]
    ) -> None:
        """The generator of a `@contextmanager` is evaluated too, with `body` at its `yield`."""
        state = vars(manager) if isinstance(manager, contextlib._GeneratorContextManager) else {}
        if not _is_tile_code(generator := state.get("func")):
            return super().enter(manager, body)
        yielded: list[object] = []

        def on_yield(value: object) -> None:
            if yielded:
                raise TileTypeError("a context manager must have one `yield` statement")
            yielded.append(value)
            body(value)

        frontend.call(self._source_of(generator), state["args"], state["kwds"], on_yield)
        if not yielded:
            raise TileTypeError("the context manager has no reachable `yield` statement")

    def interpolate(self, parts: Sequence[tuple[object, str]]) -> str:
        return "".join(printing.interpolate(*part) for part in parts)

    def error(self, cause: Exception) -> CompileError:
        error = cause if isinstance(cause, TileError) else _translated(cause)
        error.message = fields.described(error.message)
        error.args = (error.message,)
        return error


def _translated(cause: Exception) -> TileError:
    kind = next(
        (ours for theirs, ours in _ERRORS.items() if isinstance(cause, theirs)), TileTypeError
    )
    if isinstance(cause, CompileError):
        return kind(cause.message, cause.location, cause.hint)
    if isinstance(cause, NameError) and cause.name:
        return kind(f"Undefined variable {cause.name}")
    if isinstance(cause, KeyError):
        return kind(f"Key {cause} not found in dictionary")
    return kind(str(cause) or type(cause).__name__)


def _joined_type(a: Tile | ir.Number, b: Tile | ir.Number) -> tuple[DType, ir.Shape]:
    """Two tiles must agree. A Python number has 32 bits at least, so that a total has room."""
    first, second = operands.tile(a), operands.tile(b)
    if isinstance(a, Tile) and isinstance(b, Tile):
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            raise frontend.Mismatch
        return a.dtype, a.shape
    dtype = common_dtype(first.dtype, second.dtype)
    for tile, number in ((a, b), (b, a)):
        if isinstance(tile, Tile):
            if dtype is None and isinstance(number, int) and tile.dtype._kind is Kind.INTEGER:
                wide = common_dtype(tile.dtype, uint32) or tile.dtype
                dtype = wide if wide._ir.wrap(number) == number else None
            if dtype is not None and dtype._kind is not tile.dtype._kind:
                dtype = None
    if dtype is not None and dtype._kind is Kind.FLOAT:
        dtype = common_dtype(dtype, float32)
    if dtype is None:
        raise frontend.Mismatch
    return dtype, first.shape or second.shape
