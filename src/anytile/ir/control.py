"""Builds loops and branches, and reads where a program stands in its grid."""

from collections.abc import Callable

from anytile.ir.arithmetic import absolute, cast, quotient, select
from anytile.ir.builder import emit, hoist, inside
from anytile.ir.constants import constant
from anytile.ir.core import Block, Constant, Operand, Value, Values
from anytile.ir.operations import OPERATIONS
from anytile.ir.types import I32, I64, integer_type


def program_id(axis: int) -> Value:
    return emit("program_id", (), [(I32, ())], axis=axis).result


def num_programs(axis: int) -> Value:
    return emit("num_programs", (), [(I32, ())], axis=axis).result


def for_(
    start: Operand,
    stop: Operand,
    step: Operand,
    initial: Values,
    body: Callable[[Value, Values], Values | None],
) -> Values:
    """`body(index, carried)` gives the next carried values. Bounds that are all numbers are i64."""
    given = (start, stop, step)
    dtype = next((x.dtype for x in given if isinstance(x, Value)), I64)
    bounds = [x if isinstance(x, Value) else constant(x, dtype) for x in given]
    numbers = [x.value for x in bounds if isinstance(x, Constant)]
    if len(numbers) == 3:
        indices = range(*numbers)[:2] if numbers[2] else range(0)
        if len(indices) < 2:
            return (body(bounds[0], initial) or ()) if indices else initial
    block = Block([(dtype, ()), *(x.type for x in initial)])
    with inside(block) as (index, *carried):
        block.results = list(body(index, carried) or ())
    return emit("for", [*bounds, *initial], [x.type for x in initial], [block]).results


def range_is_entered(start: Value, stop: Value, step: Value) -> Value:
    return select(step > 0, start < stop, (step < 0) & (start > stop))


def range_continues(index: Value, stop: Value, step: Value) -> Value:
    """Whether `index + step` is still in the range, without computing that sum, which may wrap."""
    unsigned = integer_type(index.dtype.bits, signed=False)
    distance = select(step > 0, stop - index, index - stop)
    return cast(distance, unsigned) > cast(absolute(step), unsigned)


def trip_count(start: Value, stop: Value, step: Value) -> Value:
    """The number of iterations of a `for`, which is unsigned."""
    unsigned = integer_type(start.dtype.bits, signed=False)
    distance = cast(select(step > 0, stop - start, start - stop), unsigned)
    count = quotient(distance - 1, cast(absolute(step), unsigned)) + 1
    return select(range_is_entered(start, stop, step), count, 0)


def while_(
    initial: Values, test: Callable[[Values], Value], body: Callable[[Values], Values | None]
) -> Values:
    types = [x.type for x in initial]
    test_block, body_block = Block(types), Block(types)
    with inside(test_block) as carried:
        test_block.results = [test(carried)]
    with inside(body_block) as carried:
        body_block.results = list(body(carried) or ())
    return emit("while", initial, types, [test_block, body_block]).results


def if_(
    condition: Value,
    then: Callable[[], Values | None],
    otherwise: Callable[[], Values | None] = lambda: (),
) -> Values:
    if isinstance(condition, Constant):
        return (then() if condition.value else otherwise()) or ()
    blocks = Block(), Block()
    for block, branch in zip(blocks, (then, otherwise), strict=True):
        with inside(block):
            block.results = list(branch() or ())
    return join_branches(condition, *blocks)


def region(build: Callable[[], object]) -> Block:
    """A region that takes and yields nothing."""
    block = Block()
    with inside(block):
        build()
    return block


def join_branches(condition: Value, then: Block, otherwise: Block) -> Values:
    """Ends an `if` whose blocks are built. One of pure scalar arithmetic becomes a `select`."""
    pairs = list(zip(then.results, otherwise.results, strict=True))
    if all(_is_pure_and_scalar(block) for block in (then, otherwise)):
        hoist(then)
        hoist(otherwise)
        return [select(condition, a, b) for a, b in pairs]
    differing = list(dict.fromkeys(pair for pair in pairs if pair[0] is not pair[1]))
    then.results, otherwise.results = [a for a, _ in differing], [b for _, b in differing]
    op = emit("if", [condition], [a.type for a in then.results], [then, otherwise])
    joined = dict(zip(differing, op.results, strict=True))
    return [joined.get(pair, pair[0]) for pair in pairs]


def _is_pure_and_scalar(block: Block) -> bool:
    return all(
        OPERATIONS[op.name].effect == "none"
        and not any(x.shape for x in (*op.operands, *op.results))
        for op in block.ops
    )
