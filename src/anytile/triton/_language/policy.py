"""What Python's own constructs mean in a Triton kernel."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from anytile import frontend, ir
from anytile.errors import CompileError
from anytile.triton._errors import CompilationError, UnsupportedLanguageConstruct
from anytile.triton._language import control, dtypes, operators
from anytile.triton._language.casts import common_type, convert, truth
from anytile.triton._language.constants import constexpr, map_tuple, unwrap
from anytile.triton._language.tensors import (
    as_tuple,
    broadcast_to_shape,
    known,
    tensor,
    to_tensor,
)


def _extreme(on_host: Callable[..., Any], on_device: Callable[..., Any]) -> Callable[..., Any]:
    def pick(*args: Any, **options: Any) -> Any:
        if any(isinstance(x, tensor) for x in as_tuple(args)):
            return functools.reduce(functools.partial(on_device, **options), as_tuple(args))
        return on_host(*args, **options)

    return pick


def _isinstance(value: Any, classes: Any) -> bool:
    is_constant = not isinstance(value, tuple) and not frontend.leaves(value)
    return isinstance(value, classes) or (is_constant and constexpr in as_tuple(classes))


def _type_of(value: Any) -> Any:
    if isinstance(value, tuple) and frontend.leaves(value):
        return dtypes.tuple_type(tuple(map(_type_of, value)), getattr(value, "_fields", None))
    return value.type if isinstance(value, tensor) else dtypes.constexpr_type(value)


def _is_literal(value: Any) -> bool:
    return not isinstance(value, tensor) or isinstance(value.handle, ir.Constant)


def _is_negative(value: ir.Value) -> bool:
    return isinstance(value, ir.Constant) and value.value < 0


class TritonPolicy(frontend.Policy):
    builtins: ClassVar[Mapping[str, Any]] = {
        "range": control.range,
        "print": control.device_print,
        "min": _extreme(min, operators.minimum),
        "max": _extreme(max, operators.maximum),
        "isinstance": _isinstance,
    }

    locals_fall_back = True

    def __init__(self, debug: bool, num_warps: int) -> None:
        self.debug = debug
        self.num_warps = num_warps
        self.has_untranslated_ptx = False

    def adopt(self, value: Any) -> Any:
        return unwrap(value)

    def call(self, function: Any, args: Any, kwargs: Any) -> Any:
        # The source of a jit function is evaluated, which notes just what it reads.
        if hasattr(function, "arg_names"):
            return function(*args, **kwargs)
        return super().call(function, args, kwargs)

    def list_display(self, items: list[Any]) -> Any:
        return tuple(items)

    def assign(self, value: Any, annotation: Any) -> Any:
        if annotation is constexpr:
            return value
        if isinstance(value, tuple):
            return map_tuple(lambda item: self.assign(item, None), value)
        return to_tensor(value) if isinstance(value, int | float) else value

    def attribute(self, value: Any, name: str) -> Any:
        """Constants also answer as Triton's wrappers do, and numbers as tensors."""
        if not hasattr(value, name):
            if name == "value" or (name == "values" and isinstance(value, tuple)):
                return known(value)
            if name == "type":
                return _type_of(value)
            if isinstance(value, int | float) and hasattr(to_tensor(value), name):
                return getattr(to_tensor(value), name)
        return getattr(value, name)

    def interpolate(self, parts: Any) -> Any:
        return super().interpolate([(known(value), form) for value, form in parts])

    def condition(self, value: frontend.Traced) -> ir.Value:
        if (holds := truth(value)).count != 1:
            raise CompileError(
                f"the truth of {value} is ambiguous, as it has more than one element",
                hint="tl.where chooses by element, and tl.max reduces to one",
            )
        return ir.reshape(holds, ())

    def logical(self, name: str, *operands: Any) -> Any:
        if name == "not" and operands[0].shape and operands[0].dtype.is_int():
            return ~operands[0]  # only the Ascend dialect accepts this, and it inverts every bit
        return tensor(ir.elementwise(name, *map(truth, operands)))

    def widen(self, value: Any, other: Any) -> Any:
        """Types must agree, but that a constant may become the wider type of the other side."""
        if not all(isinstance(x, tensor | int | float) for x in (value, other)):
            raise frontend.Mismatch
        a, b = to_tensor(value), to_tensor(other)
        if a.type == b.type:
            if b._base.shape and not a._base.shape:
                return tensor(a.handle, a.dtype, ir.broadcast(a._base, a.shape))
            return a
        try:
            dtype, shape = common_type(value, other), ir.broadcast_shapes(a.shape, b.shape)
        except CompileError:
            raise frontend.Mismatch from None
        for x in (value, other):
            if not _is_literal(x) and (x.dtype, x.shape) != (dtype, shape):
                raise frontend.Mismatch
        if dtype.is_int_unsigned() and any(_is_negative(x.handle) for x in (a, b)):
            raise frontend.Mismatch
        return broadcast_to_shape(convert(value, dtype), shape)

    def device_range(self, iterable: Any) -> frontend.DeviceRange | None:
        return iterable._on_device() if isinstance(iterable, control.range) else None

    def check(self, condition: Any, message: Any) -> None:
        is_number = isinstance(condition, tensor | int | float)
        control.device_assert(condition if is_number else bool(condition), message)

    def error(self, cause: Exception) -> CompileError:
        if isinstance(cause, CompilationError):
            return cause
        error, is_syntax = super().error(cause), isinstance(cause, frontend.UnsupportedSyntax)
        kind = UnsupportedLanguageConstruct if is_syntax else CompilationError
        return kind(error.message, error.location, error.hint)
