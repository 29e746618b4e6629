"""Thread IR: the program of one thread, which is what block IR is lowered to.

Every value is a scalar that each thread has its own of, and the threads of one program take the
same branches. A cluster counts as one block for `thread_index`, `program_id` and `num_programs`.
A target declares its own instructions beside these.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from anytile import ir
from anytile.ir import BOOL, I32, I64, U8, U16, U32, U64, Operation, signature
from anytile.ir.operations import ATOMIC_KINDS
from anytile.ir.ordering import LOAD_ORDERS, STORE_ORDERS

WARP = 32
SECTOR_BYTES = 32  # what global memory moves at the least
WORD_BYTES = 4
VECTOR_BYTES = 16  # the most that one instruction moves for a thread
COMMUTING = ("add", "min", "max", "and", "or", "xor")  # of integers, in any order


class Space(Enum):
    """An address space."""

    GLOBAL = auto()
    SHARED = auto()
    CLUSTER = auto()  # only for stores, which go to the shared memory of every block
    GENERIC = auto()

    @property
    def is_shared(self) -> bool:
        return self in (Space.SHARED, Space.CLUSTER)


class Among(Enum):
    """The threads that meet at a barrier. Within a role, its own threads stand for the block."""

    WARP = auto()
    BLOCK = auto()
    CLUSTER = auto()


class Role(NamedTuple):
    """Some consecutive warps of a block, which run code of their own."""

    name: str
    warps: int
    registers: int | None = None  # of each thread, if the roles share them out unequally


def dtypes_of(values: Sequence[ir.Value]) -> list[ir.DType]:
    return [x.dtype for x in values]


def _moved_by(op: ir.Op) -> Sequence[ir.Value]:
    """The values of an access, or none if its address, predicate or size is wrong."""
    address, predicate, *values = op.operands
    size = sum(x.dtype.size for x in values)
    is_right = (
        address.dtype is (U32 if op.attrs["space"].is_shared else I64)
        and predicate.dtype is BOOL
        and len({*dtypes_of(values)}) == 1
        and size.bit_count() == 1
        and size <= VECTOR_BYTES
    )
    return values if is_right else ()


def _moves_words(op: ir.Op) -> bool:
    values = _moved_by(op)
    return bool(values) and values[0].dtype in (U8, U16, U32, U64)


def _load(op: ir.Op) -> bool:
    return (
        _moves_words(op)
        and dtypes_of(op.results) == dtypes_of(op.operands[2:])
        and op.attrs["order"] in LOAD_ORDERS
        and op.attrs["space"] is not Space.CLUSTER
        and not (op.attrs["read_only"] and op.attrs["volatile"])
    )


def _store(op: ir.Op) -> bool:
    return _moves_words(op) and not op.results and op.attrs["order"] in STORE_ORDERS


def _atomic(op: ir.Op) -> bool:
    values, kind, order = dtypes_of(_moved_by(op)), op.attrs["kind"], op.attrs["order"]
    return (
        kind in ATOMIC_KINDS
        and (len(values) == 2 if kind == "cas" else bool(values))
        and dtypes_of(op.results) in ([], values[:1] if kind == "cas" else values)
        and order not in (ir.Order.WEAK, ir.Order.SEQ_CST)
        and (bool(op.results) or not order.acquires)
    )


def _copy_async(op: ir.Op) -> bool:
    return signature([I64, BOOL, U32, BOOL])(op) and op.attrs["bytes"] in (4, 8, 16)


def _load_matrices(op: ir.Op) -> bool:
    return len(op.results) in (1, 2, 4) and signature([U32], [U32] * len(op.results))(op)


def _store_matrices(op: ir.Op) -> bool:
    return len(op.operands) in (2, 3, 5) and signature([U32] * len(op.operands))(op)


def _reduce_lanes(op: ir.Op) -> bool:
    is_word = any(signature([dtype], [dtype])(op) for dtype in (I32, U32))
    return is_word and op.attrs["kind"] in COMMUTING


def _memory_effect(op: ir.Op) -> bool:
    is_buffer = [x.dtype is U32 or x.dtype.kind == "handle" for x in op.operands]
    return is_buffer in ([], [True]) and not op.results


def _roles(op: ir.Op) -> bool:
    return (
        signature()(op)
        and len(op.regions) == len(op.attrs["roles"]) > 1
        and not any(region.params or region.results for region in op.regions)
    )


# These mean the same in block IR.
BOTH_LEVELS = {
    # Waits for the other threads, and orders their accesses.
    "thread_barrier": Operation("acts", {"among": None}, signature()),
    # Has a region for each `Role`. They run side by side, the first on the first warps.
    "roles": Operation("reads", {"roles": None}, _roles),
    # For all the roles of the block, at a named barrier, or for those of the cluster.
    # One that is `relaxed` need order only the initialisation of mbarriers.
    "roles_barrier": Operation(
        "acts", {"number": None, "among": Among.BLOCK, "relaxed": False}, signature()
    ),
    # Marks where a persistent block leaves one program for another, which owes it no order.
    "next_program": Operation("acts", rule=signature()),
    # A marker, by which barriers and buffers are placed. The accesses after it need no order among
    # themselves. They go to the shared buffer that is its operand, if any, or else to the arrays
    # of `group`, where None is anywhere. If it `discards`, the buffer was not in use until now.
    # Earlier accesses need no order with one unless it `follows`, nor later ones unless it `lasts`.
    # `owners` may say which threads touch which bytes. Two of one `family` need no barrier.
    "memory_effect": Operation(
        "acts",
        {"group": None, "owners": None, "family": None}
        | {"writes": False, "discards": False, "follows": True, "lasts": True},
        _memory_effect,
    ),
}

OPERATIONS = {
    "thread_index": Operation(rule=signature(gives=[U32])),  # the thread's number in its block
    # (word, lane): the word of that lane of the warp, or if `relative` of `own ^ lane`.
    "shuffle_lanes": Operation("reads", {"relative": False}, signature([U32, U32], [U32])),
    # (32-bit integer): those of the whole warp, combined by the elementwise operation `kind`.
    "reduce_lanes": Operation("reads", {"kind": None}, _reduce_lanes),
    # (word), given back: it tells the assembler that the warp's threads agree on it.
    "warp_uniform": Operation(rule=signature([U32], [U32])),
    # (address), given back. An optimiser would otherwise step or hoist each address that is made
    # from it, in registers of its own.
    "opaque": Operation(rule=signature([I64], [I64])),
    # (whether this is the chosen warp): true in one of its threads. It is only ever the condition
    # of an `if` with no results.
    "elect": Operation("reads", rule=signature([BOOL], [BOOL])),
    # (the program's number in its block): the address, which is `number * stride + offset`.
    "shared_address": Operation(
        "reads", {"bytes": None, "stride": None, "offset": None}, signature([U32], [U32])
    ),
    "generic_address": Operation(rule=signature([U32], [I64])),  # (shared address)
    # These three start with (address, predicate), and move adjacent values, aligned as a whole.
    # (..., *what a thread gets if the predicate is false). `read_only` memory is never written.
    "thread_load": Operation(
        "reads", {"space": None, "volatile": False, "read_only": False, **ir.ORDERING}, _load
    ),
    "thread_store": Operation("acts", {"space": None, **ir.ORDERING}, _store),  # (..., *values)
    # (..., *values) or for "cas" (..., value, expected). The old values are its results, if any.
    "thread_atomic": Operation(
        "acts", {"space": None, "kind": None, "order": None, "scope": None}, _atomic
    ),
    "prefetch_l2": Operation("acts", rule=signature([I64, BOOL])),  # (global address, predicate)
    # (global address, predicate, shared address, whether to act): starts a copy, as by `cp.async`,
    # or if the predicate is false a fill of zeros. The target has the means to wait for it.
    "copy_async": Operation("acts", {"bytes": None}, _copy_async),
    "join_halves": Operation(rule=signature([U16, U16], [U32])),  # (low, high)
    # (shared address): a word of each of some 8 x 8 matrices of 16-bit elements, as by `ldmatrix`.
    # Lane `8 * i + j` gives the address of row j of matrix i, and lane `4 * j + k` gets word k of
    # each row j.
    "load_matrices": Operation("reads", {"transposed": False}, _load_matrices),
    "store_matrices": Operation("acts", {"transposed": False}, _store_matrices),  # (..., *words)
}

ir.OPERATIONS.update(BOTH_LEVELS | OPERATIONS)


def thread_index() -> ir.Value:
    return ir.emit("thread_index", (), [(U32, ())]).result
