"""Builds the machine-level operations that lowering ends in, on scalars and short vectors."""

from collections.abc import Callable, Sequence

from anytile.ir.arithmetic import cast, not_equal
from anytile.ir.builder import emit
from anytile.ir.constants import TRUE, constant
from anytile.ir.control import while_
from anytile.ir.core import Operand, Value
from anytile.ir.ordering import Order, Scope
from anytile.ir.shapes import compact, varying_axes
from anytile.ir.types import BOOL, I64, DType, Shape


def as_i64(x: Operand) -> Value:
    return cast(x, I64) if isinstance(x, Value) else constant(x, I64)


def read(
    address: Value, offset: Operand, dtype: DType, shape: Shape = (), volatile: bool = False
) -> Value:
    return emit("read", [address, as_i64(offset)], [(dtype, shape)], volatile=volatile).result


def write(address: Value, offset: Operand, value: Value, streaming: bool = False) -> None:
    emit("write", [address, as_i64(offset), value], streaming=streaming)


def update(
    kind: str, address: Value, *data: Value, order: str = Order.ACQ_REL, scope: str = Scope.DEVICE
) -> Value:
    return emit(
        "update",
        [address, *data],
        [data[0].type],
        kind=kind,
        order=Order(order),
        scope=Scope(scope),
    ).result


def update_with(
    change: Callable[[Value], Value], address: Value, word: DType, **ordering: str
) -> Value:
    """Atomically replaces an integer by `change` of it, with a loop of "cas". Gives the old one."""

    def attempt(carried: Sequence[Value]) -> list[Value]:
        guess = carried[0]
        seen = update("cas", address, change(guess), guess, **ordering)
        return [seen, not_equal(seen, guess)]

    first = read(address, 0, word, volatile=True)
    return while_([first, TRUE], lambda carried: carried[1], attempt)[0]


def fence_before(order: Order, scope: Scope = Scope.DEVICE) -> None:
    """With `fence_after`, gives the relaxed accesses between the two the memory order `order`."""
    if order.releases:
        emit("fence", order=order if order is Order.SEQ_CST else Order.RELEASE, scope=scope)


def fence_after(order: Order, scope: Scope = Scope.DEVICE) -> None:
    if order.acquires:
        emit("fence", order=Order.ACQUIRE, scope=scope)


def shuffle(a: Value, b: Value, lanes: Sequence[int]) -> Value:
    if tuple(lanes) == tuple(range(a.count)):
        return a
    return emit("shuffle", [a, b], [(a.dtype, (len(lanes),))], lanes=tuple(lanes)).result


def extract(vector: Value, lane: int) -> Value:
    if op := vector.defined_by("pack"):
        return op.operands[lane]
    if vector.count > 1 and not varying_axes(vector):
        return compact(vector, ())
    return emit("extract", [vector], [(vector.dtype, ())], lane=lane).result


def reinterpret(vector: Value, dtype: DType) -> Value:
    """The same bytes, as lanes of another size."""
    shape = (vector.count * vector.dtype.size // dtype.size,)
    return (
        vector if vector.dtype is dtype else emit("reinterpret", [vector], [(dtype, shape)]).result
    )


def all_lanes(vector: Value) -> Value:
    return emit("all", [vector], [(BOOL, ())]).result if vector.shape else vector


def pack(scalars: Sequence[Value]) -> Value:
    return emit("pack", scalars, [(scalars[0].dtype, (len(scalars),))]).result


def call(symbol: str, *arguments: Operand) -> None:
    emit("call", [as_i64(x) for x in arguments], symbol=symbol)
