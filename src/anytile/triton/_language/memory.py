"""Loads, stores and atomic operations through pointers."""

from collections.abc import Callable, Sequence

from anytile import ir
from anytile.errors import CompileError
from anytile.frontend import named
from anytile.triton._language import dtypes, ptx
from anytile.triton._language.blocks import BlockPointer
from anytile.triton._language.casts import convert, truth
from anytile.triton._language.pointers import element_type, stored
from anytile.triton._language.tensors import (
    Ints,
    Operand,
    broadcast_to_shape,
    choice,
    method,
    tensor,
    to_tensor,
)

_ORDERS = {None: ir.Order.ACQ_REL} | {
    name: ir.Order(name) for name in ("acquire", "release", "acq_rel", "relaxed")
}
_SCOPES = {
    None: ir.Scope.DEVICE,
    "gpu": ir.Scope.DEVICE,
    "cta": ir.Scope.BLOCK,
    "sys": ir.Scope.SYSTEM,
}
_NO_POLICY = dict.fromkeys((None, ""), ir.Cache.DEFAULT)
_EVICTIONS = _NO_POLICY | {
    "evict_first": ir.Cache.EVICT_FIRST,
    "evict_last": ir.Cache.EVICT_LAST,
    "evict_normal": ir.Cache.DEFAULT,
}
_LOAD_CACHES = _NO_POLICY | ptx.LOAD_CACHES | {".cv": ir.Cache.DEFAULT}  # which is volatile
_STORE_CACHES = _NO_POLICY | ptx.STORE_CACHES


def _cache(modifier: str, modifiers: dict[str | None, ir.Cache], eviction: str) -> ir.Cache:
    """An instruction takes only one of the two, and only the modifier can matter to a result."""
    modified = choice("cache_modifier", modifier, modifiers)
    evicted = choice("eviction_policy", eviction, _EVICTIONS)
    return evicted if modified is ir.Cache.DEFAULT else modified


def _access(pointer: tensor, mask: Operand | None, *others: Operand) -> ir.Access:
    """The pointers are broadcast against `mask` and `others`."""
    live = ir.TRUE if mask is None else truth(mask)
    shape = ir.broadcast_shapes(pointer.shape, live.shape, *(to_tensor(x).shape for x in others))
    pointer = broadcast_to_shape(pointer, shape)
    return ir.Access.gather(pointer._base, pointer.handle, live)


def _writing(pointer: tensor, mask: Operand | None, *values: Operand) -> ir.Access:
    access = _access(pointer, mask, *values)
    if access.offsets.count != pointer.numel:
        raise CompileError(
            f"cannot write a tile of shape {list(access.shape)} through {pointer}",
            hint="the value and the mask must broadcast to the shape of the pointers",
        )
    return access


def _check_options(pointer: object, of_plain: Sequence[object], of_block: Sequence[object]) -> None:
    """Each kind of pointer refuses the options of the other."""
    is_block = isinstance(pointer, BlockPointer)
    others = of_plain if is_block else of_block
    if any(isinstance(x, tensor) or x not in (None, (), "") for x in others):
        if is_block:
            raise CompileError("a block pointer takes no mask or other", hint="use boundary_check")
        raise CompileError("only a block pointer has a boundary to check", hint="use a mask")


@method
def load(
    pointer: tensor | BlockPointer,
    mask: Operand | None = None,
    other: Operand | None = None,
    boundary_check: Ints | None = (),
    padding_option: str = "",
    cache_modifier: str = "",
    eviction_policy: str = "",
    volatile: bool = False,
    care_padding: bool = True,
) -> tensor:
    """Reads the element at each pointer, or the tile at a block pointer.

    Lanes where `mask` is false touch no memory, and give `other`, or zero. A block pointer takes no
    mask: along the axes in `boundary_check`, elements outside its shape give `padding_option`,
    which is "zero" or "nan". A `volatile` load reads again each time that it is reached.
    """
    cache = _cache(cache_modifier, _LOAD_CACHES, eviction_policy)
    volatile = bool(volatile) or cache_modifier == ".cv"
    _check_options(pointer, [mask, other], [boundary_check, padding_option])
    if isinstance(pointer, BlockPointer):
        return pointer._load(boundary_check, padding_option, volatile, cache)
    dtype, padding = element_type(pointer), 0 if other is None else other
    access = _access(pointer, mask, padding)
    fill = ir.broadcast(stored(padding, dtype), access.shape)
    value = ir.load(access, dtype._ir, fill, volatile, cache=cache)
    return tensor(ir.undefined_where_dead(value, access, "mask") if other is None else value, dtype)


@method
def store(
    pointer: tensor | BlockPointer,
    value: Operand,
    mask: Operand | None = None,
    boundary_check: Ints | None = (),
    cache_modifier: str = "",
    eviction_policy: str = "",
) -> None:
    """Casts `value` to the pointers' element type, and writes it where `mask` holds.

    A block pointer takes no mask: along the axes in `boundary_check`, elements outside its shape
    are dropped.
    """
    cache = _cache(cache_modifier, _STORE_CACHES, eviction_policy)
    _check_options(pointer, [mask], [boundary_check])
    if isinstance(pointer, BlockPointer):
        return pointer._store(value, boundary_check, cache)
    dtype = element_type(pointer, writes=True)
    ir.store(_writing(pointer, mask, value), stored(value, dtype), cache=cache)


BlockPointer.load, BlockPointer.store = load, store  # type: ignore[attr-defined]


def _atomic(
    kind: str,
    pointer: tensor,
    data: list[Operand],
    mask: Operand | None,
    sem: str | None,
    scope: str | None,
) -> tensor:
    dtype = element_type(pointer, writes=True)
    is_bitwise = kind in ("and", "or", "xor")
    if dtype.primitive_bitwidth == 1 or dtype.is_fp8() or (is_bitwise and not dtype.is_int()):
        raise CompileError(
            f"atomic {kind} does not support {dtype}",
            hint="cast the pointer, as in p.to(tl.pointer_type(tl.int32))",
        )
    access, values = _writing(pointer, mask, *data), [stored(x, dtype) for x in data]
    order, among = choice("sem", sem, _ORDERS), choice("scope", scope, _SCOPES)
    return tensor(ir.atomic(kind, access, *values, order=order, scope=among), dtype)


_ORDERING = """`sem` is "acq_rel" (the default), "acquire", "release" or "relaxed". `scope` is "gpu"
(the default), "cta" or "sys"."""


def _update(name: str, kind: str, action: str) -> Callable[..., tensor]:
    summary = f"Atomically {action} where `mask` holds, and gives the old values."

    @method
    @named(f"atomic_{name}", f"{summary}\n\n{_ORDERING}")
    def function(
        pointer: tensor,
        val: Operand,
        mask: Operand | None = None,
        sem: str | None = None,
        scope: str | None = None,
    ) -> tensor:
        return _atomic(kind, pointer, [val], mask, sem, scope)

    return function


atomic_add = _update("add", "add", "adds `val` to memory")
atomic_max = _update("max", "max", "raises memory to at least `val`")
atomic_min = _update("min", "min", "lowers memory to at most `val`")
atomic_and = _update("and", "and", "applies `&= val` to memory")
atomic_or = _update("or", "or", "applies `|= val` to memory")
atomic_xor = _update("xor", "xor", "applies `^= val` to memory")
atomic_xchg = _update("xchg", "exchange", "writes `val`")


@method
def atomic_cas(
    pointer: tensor, cmp: Operand, val: Operand, sem: str | None = None, scope: str | None = None
) -> tensor:
    """Writes `val` where memory holds the bits of `cmp`, and gives the old values."""
    return _atomic("cas", pointer, [val, cmp], None, sem, scope)


@method
def atomic_load(
    pointer: tensor, mask: Operand | None = None, sem: str | None = None, scope: str | None = None
) -> tensor:
    """Reads each element atomically. `sem` and `scope` are as for `atomic_add`."""
    dtype = element_type(pointer)
    bits = dtypes.get_int_dtype(8 * dtype._ir.size, signed=False)
    old = _atomic("or", convert(pointer, dtypes.pointer_type(bits)), [0], mask, sem, scope).handle
    return tensor((ir.cast if dtype.is_bool() else ir.bitcast)(old, dtype._ir), dtype)


@method
def atomic_store(
    pointer: tensor,
    val: Operand,
    mask: Operand | None = None,
    sem: str | None = None,
    scope: str | None = None,
) -> None:
    """Writes each element atomically. `sem` and `scope` are as for `atomic_add`."""
    _atomic("exchange", pointer, [val], mask, sem, scope)


@method
def atomic_poll(
    pointer: tensor,
    expected_value: Operand,
    sem: str | None = None,
    scope: str | None = None,
    timeout_ns: int | None = None,
) -> tensor:
    """Waits until memory holds `expected_value`."""
    if timeout_ns is not None:
        raise CompileError("atomic_poll cannot time out", hint="count tries in a `while` loop")
    expected = stored(expected_value, element_type(pointer))

    def differs(_: ir.Values) -> ir.Value:
        seen = atomic_load(pointer, None, sem, scope).handle
        return ir.reduce_all("or", ir.not_equal(seen, expected))

    ir.while_([], differs, lambda _: [])
    return tensor(ir.broadcast(ir.TRUE, pointer.shape))
