"""Checks that a function is well formed: each value is in scope, and each type is right."""

from collections.abc import Callable, Iterable, Sequence, Set

from anytile.errors import CompileError
from anytile.ir.core import Block, Constant, Function, Op, Type, Value
from anytile.ir.memory import Access
from anytile.ir.operations import ATOMIC_KINDS, ELEMENTWISE, OPERATIONS
from anytile.ir.ordering import LOAD_ORDERS, STORE_ORDERS, Order
from anytile.ir.types import BOOL, I32, I64, MEMORY, DType


class InvalidIR(CompileError):
    """A fault of the compiler, not of the kernel."""


def verify(function: Function, extra_attrs: Set[str] = frozenset()) -> Function:
    """`extra_attrs` are those that a target may have added to any operation."""
    _verify_block(function.body, set(), None, extra_attrs)
    return function


def _verify_block(
    block: Block, visible: set[Value], holder: Op | None, extra_attrs: Set[str]
) -> None:
    visible.update(block.params)
    for op in block.ops:
        _check_visible(op.operands, visible, op)
        for region in op.regions:
            _verify_block(region, visible, op, extra_attrs)
        if not _is_well_formed(op, extra_attrs):
            message = f"internal error: ill-formed {op.name} of {op.operands} to {op.results}"
            raise InvalidIR(message, op.location)
        visible.update(op.results)
    _check_visible(block.results, visible, holder)
    visible.difference_update(block.params, *(op.results for op in block.ops))


def _is_well_formed(op: Op, extra_attrs: Set[str]) -> bool:
    operation = OPERATIONS[op.name]
    rule = _elementwise if op.name in ELEMENTWISE else operation.rule or _RULES.get(op.name)
    if (op.attrs.keys() ^ operation.attrs.keys()) - extra_attrs:
        return False
    try:
        return rule is None or rule(op)
    except (IndexError, ValueError):  # it has too few operands or results, or too many
        return False


def signature(takes: Sequence[DType] = (), gives: Sequence[DType] = ()) -> Callable[[Op], bool]:
    """The rule of an operation on scalars of fixed types."""
    expected = [(dtype, ()) for dtype in takes], [(dtype, ()) for dtype in gives]
    return lambda op: (_types(op.operands), _types(op.results)) == expected


def _check_visible(values: Iterable[Value], visible: set[Value], user: Op | None) -> None:
    if any(x not in visible and not isinstance(x, Constant) for x in values):
        raise InvalidIR(
            "this uses a value outside the loop or branch that made it",
            user.location if user else None,
            "only assignment to a variable carries a value out",
        )


def _types(values: Iterable[Value]) -> list[Type]:
    return [x.type for x in values]


def _all_are(values: Iterable[Value], expected: Type) -> bool:
    return all(x.type == expected for x in values)


def _elementwise(op: Op) -> bool:
    operation, operands, shape = ELEMENTWISE[op.name], op.operands, op.result.shape
    data = operands[1:] if op.name == "select" else operands
    dtype = data[0].dtype
    return (
        len(operands) == operation.arity
        and dtype.kind in operation.kinds
        and _all_are(data, (dtype, shape))
        and op.result.dtype is (BOOL if operation.compares else op.attrs.get("to", dtype))
        and (op.name != "select" or operands[0].type == (BOOL, shape))
        and (op.name != "bitcast" or op.result.dtype.bits == dtype.bits)
    )


def _broadcast_in_dim(op: Op) -> bool:
    (x,), axes, shape = op.operands, op.attrs["axes"], op.result.shape
    kept = [axis for axis in axes if axis is not None]
    sizes = tuple(1 if axis is None else shape[axis] for axis in axes)
    return x.type == (op.result.dtype, sizes) and len(set(kept)) == len(kept)


def _take(op: Op) -> bool:
    x, *indices = op.operands
    return len(indices) == len(x.shape) and _all_are(indices, (I32, op.result.shape))


def _combines(op: Op) -> bool:
    (region,), axis, shape = op.regions, op.attrs["axis"], op.operands[0].shape
    scalars = [(x.dtype, ()) for x in op.operands]
    result = shape if op.name == "scan" else shape[:axis] + shape[axis + 1 :]
    return (
        0 <= axis < len(shape)
        and all(x.shape == shape for x in op.operands)
        and _types(region.params) == scalars * 2
        and _types(region.results) == scalars
        and _types(op.results) == [(x.dtype, result) for x in op.operands]
    )


def _dot(op: Op) -> bool:
    a, b, accumulator = op.operands
    *batch, rows, columns = op.result.shape
    return (
        accumulator.type == op.result.type
        and a.shape[:-1] == (*batch, rows)
        and b.shape == (*batch, a.shape[-1], columns)
        and a.dtype.is_float == b.dtype.is_float == accumulator.dtype.is_float
    )


def is_access(access: Access) -> bool:
    shape = access.shape
    return (
        access.base.type in ((MEMORY, ()), (MEMORY, shape))
        and _types([access.offsets, access.mask]) == [(I64, shape), (BOOL, shape)]
        and _all_are([access.start, *access.strides], (I64, ()))
        and _all_are([*access.lows, *access.highs], (I32, ()))
    )


def _accesses(op: Op) -> bool:
    access, data = Access.split(op.operands)
    shape, dtype = access.shape, data[0].dtype
    return (
        is_access(access)
        and len(data) == (2 if op.attrs.get("kind") == "cas" else 1)
        and _all_are(data, (dtype, () if op.name == "load" else shape))
        and _all_are(op.results, (dtype, shape))
    )


def _atomic(op: Op) -> bool:
    is_known = op.attrs["kind"] in ATOMIC_KINDS and op.attrs["order"] is not Order.WEAK
    return _accesses(op) and is_known


def _load(op: Op) -> bool:
    order = op.attrs["order"]
    return _accesses(op) and order in LOAD_ORDERS and (op.attrs["volatile"] or order is Order.WEAK)


def _carries(op: Op, *lists: Sequence[Value]) -> bool:
    return all(_types(values) == _types(op.results) for values in lists)


def _for(op: Op) -> bool:
    (body,) = op.regions
    index = body.params[0]
    return (
        index.dtype.is_integer
        and _all_are(op.operands[:3], (index.dtype, ()))
        and _carries(op, op.operands[3:], body.params[1:], body.results)
    )


def _while(op: Op) -> bool:
    test, body = op.regions
    carries = _carries(op, op.operands, test.params, body.params, body.results)
    return carries and _types(test.results) == [(BOOL, ())]


def _if(op: Op) -> bool:
    return op.operands[0].type == (BOOL, ()) and _carries(op, *(r.results for r in op.regions))


def _addresses(op: Op) -> bool:
    return op.operands[0].type == (I64, ()) and op.operands[1].dtype is I64


_RULES: dict[str, Callable[[Op], bool]] = {
    "program_id": signature(gives=[I32]),
    "num_programs": signature(gives=[I32]),
    "scratch": lambda op: signature(gives=[MEMORY])(op) or signature([I64], [MEMORY])(op),
    "barrier": signature(),
    "halt": signature(),
    "fence": lambda op: (
        signature()(op) and (op.attrs["order"].acquires or op.attrs["order"].releases)
    ),
    "iota": lambda op: len(op.result.shape) == 1 and op.result.dtype.is_integer,
    "broadcast_in_dim": _broadcast_in_dim,
    "reshape": lambda op: op.operands[0].count == op.result.count,
    "take": _take,
    "reduce": _combines,
    "scan": _combines,
    "dot": _dot,
    "load": _load,
    "store": lambda op: _accesses(op) and op.attrs["order"] in STORE_ORDERS,
    "atomic": _atomic,
    "address": lambda op: op.operands[0].type == (MEMORY, op.result.shape),
    "assert": lambda op: op.operands[0].dtype is BOOL,
    "guard": lambda op: op.operands[0].type == (BOOL, ()),
    "for": _for,
    "while": _while,
    "if": _if,
    "read": _addresses,
    "write": _addresses,
    "shuffle": lambda op: op.operands[0].type == op.operands[1].type,
    "reinterpret": lambda op: len({x.count * x.dtype.bits for x in (*op.operands, op.result)}) == 1,
    "pack": lambda op: _all_are(op.operands, (op.result.dtype, ())),
}
