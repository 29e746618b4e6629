"""Turns a function into bytes and back, for the disk cache and for worker processes."""

import io
import pickle
from collections.abc import Iterable
from functools import partial
from types import FunctionType, MethodType, NotImplementedType
from typing import Any

from anytile.ir.constants import constant
from anytile.ir.core import Block, Constant, Function, Op, Value

_Flat = tuple[Any, ...]  # a block as nested tuples, in which a value is its number


class _DataPickler(pickle.Pickler):
    def reducer_override(self, value: object) -> NotImplementedType:
        """Python code would pickle by its name, which may mean other code in another process."""
        if isinstance(value, FunctionType | MethodType | partial | Value | Op | Block) or (
            isinstance(value, type) and not value.__module__.startswith("anytile.")
        ):
            raise pickle.PicklingError
        return NotImplemented


def serialise(function: Function) -> bytes | None:
    """None if an operation calls the host, as a print does. Equal bytes mean equal functions."""
    numbers: dict[Value, int] = {}

    def defined(values: Iterable[Value]) -> list[object]:
        for value in values:
            numbers[value] = len(numbers)
        return [(x.dtype, x.shape) for x in values]

    def used(values: Iterable[Value]) -> list[object]:
        return [(x.value, *x.type) if isinstance(x, Constant) else numbers[x] for x in values]

    def flat(block: Block) -> _Flat:
        params, ops = defined(block.params), []
        for op in block.ops:
            operands, regions = used(op.operands), [flat(x) for x in op.regions]
            ops.append((op.name, operands, regions, defined(op.results), op.attrs, op.location))
        return params, ops, used(block.results)

    try:
        whole = function.name, function.parameters, function.is_checked, flat(function.body)
        _DataPickler(data := io.BytesIO()).dump(whole)
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError):
        return None
    return data.getvalue()


def deserialise(data: bytes) -> Function:
    values: list[Value] = []

    def used(operands: Iterable[Any]) -> list[Value]:
        return [values[x] if type(x) is int else constant(*x) for x in operands]

    def rebuilt(flat: _Flat) -> Block:
        params, ops, results = flat
        block = Block(params)
        values.extend(block.params)
        for name, operands, regions, types, attrs, location in ops:
            op = Op(name, used(operands), types, attrs, [rebuilt(x) for x in regions], location)
            values.extend(op.results)
            block.ops.append(op)
        block.results = used(results)
        return block

    name, parameters, is_checked, body = pickle.loads(data)
    function = Function(name, parameters, is_checked)
    function.body = rebuilt(body)
    return function
