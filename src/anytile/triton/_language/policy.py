"""What Python's own constructs mean in a Triton kernel."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import ClassVar

from anytile import dialects, frontend, ir
from anytile.errors import CompileError
from anytile.frontend.libraries import namespace_of
from anytile.triton._errors import CompilationError, UnsupportedLanguageConstruct
from anytile.triton._language import blocks, control, dtypes, operators
from anytile.triton._language.casts import convert, number, promote, truth
from anytile.triton._language.constants import constexpr, map_tuple, unwrap
from anytile.triton._language.state import LaunchState
from anytile.triton._language.tensors import as_tuple, broadcast_to_shape, known, tensor, to_tensor

_COMPARISONS = {operator.eq, operator.ne, frontend.is_in, frontend.is_not_in}


def _extreme(
    on_host: Callable[..., object], on_device: Callable[..., object]
) -> Callable[..., object]:
    def pick(*args: object, **options: object) -> object:
        if len(args) == 1 and isinstance(args[0], tensor):
            name = on_host.__name__
            raise CompileError(f"`{name}` cannot iterate over {args[0]}", hint=f"use tl.{name}")
        items = unwrap(tuple(args[0]) if len(args) == 1 and isinstance(args[0], Iterable) else args)
        if any(isinstance(x, tensor) for x in items):
            return functools.reduce(functools.partial(on_device, **options), items)
        return on_host(items, **options)

    return pick


def _isinstance(value: object, classes: object) -> bool:
    value, classes = unwrap(value), as_tuple(classes)
    is_constant = not isinstance(value, tuple) and not frontend.leaves(value)
    return isinstance(value, classes) or (is_constant and constexpr in classes)


def _type_of(value: object) -> object:
    if isinstance(value, tuple) and frontend.leaves(value):
        return dtypes.tuple_type(tuple(map(_type_of, value)), getattr(value, "_fields", None))
    if isinstance(value, tensor | blocks.BlockPointer | blocks.tensor_descriptor):
        return value.type
    return dtypes.constexpr_type(value)


def _as_written(x: tensor | ir.Number) -> tensor | ir.Number:
    return x._literal if isinstance(x, tensor) and x._literal is not None else x


def _in_exact_type(left: tensor, right: tensor | ir.Number) -> tuple[tensor, tensor]:
    """Promotion would make `half or 1e-8` zero, and `unsigned or -1` large."""
    if operators.is_pointer(left) or operators.is_pointer(right):
        return left, to_tensor(right)
    right, own = _as_written(right), number(left).dtype
    is_held = False
    if isinstance(right, int) or (isinstance(right, float) and own.is_float):
        is_held = ir.constant(right, own).value == right
    if not (exact := own if is_held else frontend.exact_type(own, number(right).dtype)):
        message = f"no type holds every value of {left} and of {to_tensor(right)}"
        raise CompileError(message, hint="cast one of them with .to(...)")
    return convert(left, dtypes.FROM_IR[exact]), convert(right, dtypes.FROM_IR[exact])


def _is_negative(value: ir.Value) -> bool:
    return isinstance(value, ir.Constant) and value.value < 0


class TritonPolicy(frontend.Policy, LaunchState):
    builtins: ClassVar[Mapping[str, object]] = {
        "range": control.range,
        "print": control.device_print,
        "min": _extreme(min, operators.minimum),
        "max": _extreme(max, operators.maximum),
        "isinstance": _isinstance,
    }

    vocabulary = frontend.Vocabulary(
        "tl", "anytile.triton.language", {"matmul": "dot", "mm": "dot", "transpose": "trans"}
    )

    locals_fall_back = True
    extending_copies = True

    def adopt(self, value: object) -> object:
        """A list stays itself, so that each of its names sees a change. Its items wait for use."""
        value = value.value if isinstance(value, constexpr) else value
        if isinstance(value, tuple):
            return map_tuple(self.adopt, value)
        return value if isinstance(value, list) else unwrap(value)

    def operate(self, function: frontend.Operator, left: object, right: object) -> object:
        """Lists and tuples mix, as Triton has one type for both."""
        if function in _COMPARISONS:
            return function(unwrap(left), unwrap(right))
        if isinstance(left, list) and isinstance(right, tuple):
            return function(left, list(right))
        if isinstance(left, tuple) and isinstance(right, list):
            return function(left, tuple(right))
        return function(left, right)

    def call(
        self, function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
    ) -> object:
        # The source of a jit function is evaluated, which notes just what it reads.
        if "arg_names" in namespace_of(function):
            return function(*args, **kwargs)
        return super().call(function, args, kwargs)

    def assign(self, value: object, annotation: frontend.Annotation | None) -> object:
        if annotation and annotation() is constexpr:
            return value
        if isinstance(value, tuple):
            return map_tuple(lambda item: self.assign(item, None), value)
        if isinstance(value, list):
            items = [self.assign(self.adopt(item), None) for item in value]
            return value if all(map(operator.is_, items, value)) else items
        if not isinstance(value, int | float):
            return value
        variable = to_tensor(value)
        variable._literal = value
        return variable

    def attribute(self, value: object, name: str) -> object:
        """Constants also answer as Triton's wrappers do, and numbers as tensors."""
        if not hasattr(value, name):
            value = unwrap(value)
            if name == "value" or (name == "values" and isinstance(value, tuple)):
                return known(value)
            if name == "type":
                return _type_of(value)
            if isinstance(value, int | float) and hasattr(to_tensor(value), name):
                return getattr(to_tensor(value), name)
        return getattr(value, name)

    def interpolate(self, parts: Sequence[tuple[object, str]]) -> str:
        return super().interpolate([(known(unwrap(value)), form) for value, form in parts])

    def condition(self, value: frontend.Traced) -> ir.Value:
        if (holds := truth(value)).count != 1:
            raise CompileError(
                f"the truth of {value} is ambiguous, as it has more than one element",
                hint="tl.where chooses by element, and tl.max reduces to one",
            )
        return ir.reshape(holds, ())

    def _is_ascend(self) -> bool:
        """A kernel that asks is compiled again if the program turns to an NPU later."""
        return self.recorder.paths.step(getattr, dialects, "ascend") is True

    def logical(self, name: str, *operands: frontend.Traced) -> tensor:
        x = to_tensor(operands[0])
        if name == "not" and x.shape and x.dtype.is_int() and self._is_ascend():
            return operators.arithmetic("not", x.handle)
        return tensor(ir.elementwise(name, *map(truth, operands)))

    def evaluates_both(self, left: frontend.Traced, right: object) -> bool:
        """As Triton does, of those that it accepts."""
        tensors = [x for x in (left, right) if isinstance(x, tensor)]
        return len(tensors) < 2 or all(x.dtype.is_bool() for x in tensors) or self._is_ascend()

    def deciding_operand(
        self, name: frontend.Connective, left: frontend.Traced, right: object
    ) -> object:
        if not (isinstance(left, tensor) and isinstance(right, tensor | int | float)):
            return self.connect(name, left, right)
        if isinstance(right, tensor):
            is_boolean = (left.dtype.is_bool() and right.dtype.is_bool()) or self._is_ascend()
        else:
            is_boolean = right == 0 or (right == 1 and left.dtype.is_bool())
        if is_boolean:  # or as good as one, where a constant keeps Triton's type for the result
            return self.connect(name, left, right)
        a, b = _in_exact_type(left, right)
        return operators.where(left, b, a) if name == "and" else operators.where(left, a, b)

    def widen(self, value: object, other: object) -> object:
        """Types must agree, but that a constant may become the wider type of the other side.

        A number that meets floats is a float32 at least, so a total does not stop growing at 2048.
        """
        if not (
            isinstance(value, tensor | int | float) and isinstance(other, tensor | int | float)
        ):
            raise frontend.Mismatch
        a, b = to_tensor(value), to_tensor(other)
        if a.type == b.type:
            if b._base.shape and not a._base.shape:
                return tensor(a.handle, a.dtype, ir.broadcast(a._base, a.shape))
            return a
        try:
            dtype, shape = promote(a.dtype, b.dtype), ir.broadcast_shapes(a.shape, b.shape)
        except CompileError:
            raise frontend.Mismatch from None
        value, other = _as_written(value), _as_written(other)
        has_number = not (isinstance(value, tensor) and isinstance(other, tensor))
        if has_number and dtype.is_floating():
            dtype = promote(dtype, dtypes.float32)
        for x in (a, b):
            held = promote(x.dtype, x.dtype)._ir
            grows = has_number and frontend.exact_type(dtype._ir, held) is dtype._ir
            is_kept = x.shape == shape and (x.dtype == dtype or grows)
            if not (is_kept or isinstance(x.handle, ir.Constant)):
                raise frontend.Mismatch
        if dtype.is_int_unsigned() and any(_is_negative(x.handle) for x in (a, b)):
            raise frontend.Mismatch
        return broadcast_to_shape(convert(value, dtype), shape)

    def device_range(self, iterable: object) -> frontend.DeviceRange | None:
        return iterable._on_device() if isinstance(iterable, control.range) else None

    def check(self, condition: object, message: object) -> None:
        holds = condition if isinstance(condition, tensor | int | float) else bool(condition)
        control.device_assert(holds, str(message or ""))

    def error(self, cause: Exception) -> CompileError:
        if isinstance(cause, CompilationError):
            return cause
        error, is_syntax = super().error(cause), isinstance(cause, frontend.UnsupportedSyntax)
        kind = UnsupportedLanguageConstruct if is_syntax else CompilationError
        return kind(error.message, error.location, error.hint)
