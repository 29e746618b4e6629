"""The data structures of the IR: structured SSA over immutable tiles."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from anytile import ir
from anytile.errors import Location
from anytile.ir.types import DType, Number, Shape

Operand: TypeAlias = "Value | Number"
Type = tuple[DType, Shape]
Values = Sequence["Value"]
Attrs = Mapping[str, Any]  # each operation has its own, of its own types


class Value:
    """An operation's result or a block's parameter.

    The operators build IR. `==` is left as identity, so that values can key dictionaries.
    """

    __slots__ = ("dtype", "layout", "op", "shape")

    def __init__(self, dtype: DType, shape: Shape = (), op: Op | None = None) -> None:
        self.dtype = dtype
        self.shape = shape
        self.op = op
        self.layout: Hashable = None  # where its elements are, once a GPU's tile is laid out

    @property
    def type(self) -> Type:
        return self.dtype, self.shape

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def defined_by(self, *names: str) -> Op | None:
        return self.op if self.op is not None and self.op.name in names else None

    def __repr__(self) -> str:
        return f"<{self.op.name if self.op else 'parameter'} {self.dtype}{list(self.shape)}>"

    def __add__(self, other: Operand) -> Value:
        return ir.elementwise("add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return ir.elementwise("sub", self, other)

    def __rsub__(self, other: Number) -> Value:
        return ir.elementwise("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return ir.elementwise("mul", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return ir.elementwise("div", self, other)

    def __rtruediv__(self, other: Number) -> Value:
        return ir.elementwise("div", other, self)

    def __and__(self, other: Operand) -> Value:
        return ir.elementwise("and", self, other)

    def __or__(self, other: Operand) -> Value:
        return ir.elementwise("or", self, other)

    def __xor__(self, other: Operand) -> Value:
        return ir.elementwise("xor", self, other)

    def __lshift__(self, other: Operand) -> Value:
        return ir.elementwise("shl", self, other)

    def __rshift__(self, other: Operand) -> Value:
        return ir.elementwise("shr", self, other)

    def __lt__(self, other: Operand) -> Value:
        return ir.elementwise("lt", self, other)

    def __le__(self, other: Operand) -> Value:
        return ir.elementwise("le", self, other)

    def __gt__(self, other: Operand) -> Value:
        return ir.elementwise("lt", other, self)

    def __ge__(self, other: Operand) -> Value:
        return ir.elementwise("le", other, self)

    def __neg__(self) -> Value:
        return ir.elementwise("neg", self)

    def __invert__(self) -> Value:
        return ir.elementwise("not", self)

    __radd__, __rmul__, __rand__, __ror__ = __add__, __mul__, __and__, __or__


class Constant(Value):
    """A tile that holds one number everywhere. It belongs to no block; `ir.constant` makes it."""

    __slots__ = ("value",)

    def __init__(self, value: Number, dtype: DType, shape: Shape) -> None:
        super().__init__(dtype, shape)
        self.value: Any = value

    def __repr__(self) -> str:
        return f"<{self.value} {self.dtype}{list(self.shape)}>"


class Op:
    """One operation. `operations.OPERATIONS` says what each name takes and gives."""

    __slots__ = ("attrs", "location", "name", "operands", "regions", "results")

    def __init__(
        self,
        name: str,
        operands: Sequence[Value],
        result_types: Sequence[Type],
        attrs: dict[str, Any],
        regions: Sequence[Block],
        location: Location | None,
    ) -> None:
        self.name = name
        self.operands = tuple(operands)
        self.results: tuple[Value, ...]
        if len(result_types) == 1:  # as nearly always, where a comprehension would show
            ((dtype, shape),) = result_types
            self.results = (Value(dtype, shape, self),)
        else:
            self.results = tuple([Value(dtype, shape, self) for dtype, shape in result_types])
        self.attrs = attrs
        self.regions = tuple(regions)
        self.location = location

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    def nested(self) -> Iterator[Op]:
        """The operations in its regions, at any depth."""
        for region in self.regions:
            yield from region.walk()

    def __repr__(self) -> str:
        return f"<{self.name} at {self.location}>"


class Block:
    """A list of operations, which yields `results` to the operation that holds it."""

    __slots__ = ("ops", "params", "results")

    def __init__(self, param_types: Sequence[Type] = ()) -> None:
        self.params = [Value(dtype, shape) for dtype, shape in param_types]
        self.ops: list[Op] = []
        self.results: list[Value] = []

    def walk(self) -> Iterator[Op]:
        """Every operation at any depth, each before those that it holds."""
        pending = [iter(self.ops)]  # nested generators would pass each one up through every level
        while pending:
            for op in pending[-1]:
                yield op
                if op.regions:
                    pending += [iter(region.ops) for region in reversed(op.regions)]
                    break
            else:
                pending.pop()


@dataclass(frozen=True)
class Parameter:
    """A kernel's parameter, with the facts about its argument that the kernel is compiled for."""

    name: str
    dtype: DType  # MEMORY for an array
    divisor: int = 1  # a power of two that divides the integer, or the array's address
    group: int = 0  # arrays of different groups never overlap


class Function:
    """What one program of a grid does. One that `is_checked` holds `annotations` too."""

    def __init__(self, name: str, parameters: Sequence[Parameter], is_checked: bool = False):
        self.name = name
        self.is_checked = is_checked
        self.parameters = tuple(parameters)
        self.body = Block([(parameter.dtype, ()) for parameter in parameters])

    def parameter_of(self, value: Value) -> Parameter | None:
        params = self.body.params
        return self.parameters[params.index(value)] if value in params else None

    def __str__(self) -> str:
        return ir.print_function(self)
