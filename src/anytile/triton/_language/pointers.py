"""What every kind of access does with a pointer and with the values that pass through it."""

from anytile import ir
from anytile.errors import CompileError
from anytile.triton._language import dtypes
from anytile.triton._language.casts import address_of, convert
from anytile.triton._language.tensors import Operand, describe, tensor


def element_type(pointer: object, writes: bool = False) -> dtypes.dtype:
    if not (isinstance(pointer, tensor) and isinstance(pointer.dtype, dtypes.pointer_type)):
        hint = "guard the access with `if ... is not None`" if pointer is None else None
        raise CompileError(
            f"expected a pointer, not {describe(pointer)}",
            hint=hint or "add offsets to one of the kernel's array arguments",
        )
    if writes and pointer.dtype.is_const():
        raise CompileError(
            "cannot write through a tl.const pointer", hint="remove tl.const from its parameter"
        )
    return pointer.dtype.element_ty


def stored(value: Operand, dtype: dtypes.dtype) -> ir.Value:
    """`value` as memory of `dtype` holds it."""
    x = convert(value, dtype)
    return address_of(x) if dtype.is_ptr() else x.handle
