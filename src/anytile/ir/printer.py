"""Prints a function as text. The disk cache keys on it, so it must tell any two meanings apart."""

from collections.abc import Iterable, Iterator
from enum import Enum

from anytile.errors import printable
from anytile.ir.constants import equals, exact_text
from anytile.ir.core import Block, Constant, Function, Op, Value
from anytile.ir.memory import ACCESSES, Access
from anytile.ir.operations import OPERATIONS

Line = tuple[Op | None, str]  # with the operation that it shows, or whose region it opens


def print_function(function: Function) -> str:
    return "\n".join([text for _, text in printed_lines(function)])


def printed_lines(function: Function) -> Iterator[Line]:
    return _Printer().function(function)


def type_text(value: Value) -> str:
    layout = f"<{value.layout}>" if value.layout else ""
    return f"{value.dtype}{list(value.shape) if value.shape else ''}{layout}"


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Value, str] = {}

    def function(self, function: Function) -> Iterator[Line]:
        headings = []
        for value, parameter in zip(function.body.params, function.parameters, strict=True):
            name = f"%{printable(parameter.name)}"
            while name in self.names.values() or name[1:].isdecimal():
                name += "'"
            self.names[value] = name
            divisor = f" divisor={parameter.divisor}" if parameter.divisor > 1 else ""
            group = f" group={parameter.group}" if parameter.dtype.kind == "memory" else ""
            headings.append(f"{name}: {parameter.dtype}{divisor}{group}")
        yield None, f"kernel {printable(function.name)}({', '.join(headings)}):"
        yield from self.block(function.body, "  ")

    def block(self, block: Block, indent: str) -> Iterator[Line]:
        for op in block.ops:
            assigned = f"{self.define(op.results)} = " if op.results else ""
            yield op, f"{indent}{assigned}{op.name} {self.arguments(op)}".rstrip()
            for region in op.regions:
                yield op, f"{indent}  ({self.define(region.params)}):"
                yield from self.block(region, indent + "    ")
        if block.results:
            yield None, f"{indent}yield {self.use(block.results)}"

    def arguments(self, op: Op) -> str:
        parts = []
        if op.name in ACCESSES:
            access, data = Access.split(op.operands)
            parts += [self.access(access), self.use(data)]
        elif op.operands:
            parts.append(self.use(op.operands))
        defaults = OPERATIONS[op.name].attrs
        for key, value in op.attrs.items():
            if key != "to" and not callable(value) and value != defaults.get(key):
                parts.append(
                    f"{key}={value.name.lower() if isinstance(value, Enum) else repr(value)}"
                )
        return ", ".join(parts)

    def access(self, access: Access) -> str:
        parts = [] if equals(access.start, 0) else [self.use([access.start])]
        for stride, low, high, size in zip(
            access.strides, access.lows, access.highs, access.shape, strict=True
        ):
            is_trivial = equals(stride, 0) and equals(low, 0) and equals(high, size)
            span = f"({self.use([low])}..{self.use([high])}) * {self.use([stride])}"
            parts.append("_" if is_trivial else span)
        parts += [] if equals(access.offsets, 0) else [self.use([access.offsets])]
        mask = "" if equals(access.mask, 1) else f" if {self.use([access.mask])}"
        return f"{self.use([access.base])}[{' + '.join(parts)}{mask}]"

    def define(self, values: Iterable[Value]) -> str:
        texts = []
        for value in values:
            self.names[value] = f"%{len(self.names)}"
            texts.append(f"{self.names[value]}: {type_text(value)}")
        return ", ".join(texts)

    def use(self, values: Iterable[Value]) -> str:
        return ", ".join(
            f"{exact_text(x.value)}:{type_text(x)}"
            if isinstance(x, Constant)
            else self.names.get(x, "%?")
            for x in values
        )
