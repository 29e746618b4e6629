"""The primitives of the language, and the means to write more."""

from builtins import slice, tuple

from anytile.triton._language.aggregates import aggregate, aggregate_replace, must_use_result
from anytile.triton._language.aggregates import aggregate as _aggregate
from anytile.triton._language.ascend import (
    compile_hint,
    extract_slice,
    get_element,
    insert_slice,
    multibuffer,
)
from anytile.triton._language.assembly import inline_asm_elementwise
from anytile.triton._language.blocks import (
    advance,
    load_tensor_descriptor,
    make_block_ptr,
    make_tensor_descriptor,
    store_tensor_descriptor,
    tensor_descriptor,
)
from anytile.triton._language.casts import cast
from anytile.triton._language.constants import const, constexpr
from anytile.triton._language.constants import unwrap as _unwrap_if_constexpr
from anytile.triton._language.control import (
    assume,
    condition,
    debug_barrier,
    device_assert,
    device_print,
    expect_zero,
    max_constancy,
    max_contiguous,
    multiple_of,
    num_programs,
    program_id,
    range,
    static_assert,
    static_print,
    static_range,
)
from anytile.triton._language.control import range as parallel
from anytile.triton._language.dtypes import (
    bfloat16,
    block_type,
    constexpr_type,
    dtype,
    float8e4b8,
    float8e4b15,
    float8e4nv,
    float8e5,
    float8e5b16,
    float16,
    float32,
    float64,
    get_int_dtype,
    int1,
    int8,
    int16,
    int32,
    int64,
    pi32_t,
    pointer_type,
    tuple_type,
    uint8,
    uint16,
    uint32,
    uint64,
    void,
)
from anytile.triton._language.elementwise import map_elementwise
from anytile.triton._language.libdevice import extern_elementwise
from anytile.triton._language.memory import (
    atomic_add,
    atomic_and,
    atomic_cas,
    atomic_load,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_poll,
    atomic_store,
    atomic_xchg,
    atomic_xor,
    load,
    store,
)
from anytile.triton._language.operators import (
    PropagateNan,
    add,
    clamp,
    maximum,
    minimum,
    mul,
    sub,
    where,
)
from anytile.triton._language.products import dot, dot_scaled
from anytile.triton._language.reductions import associative_scan, histogram, reduce
from anytile.triton._language.shapes import (
    arange,
    broadcast,
    broadcast_to,
    cat,
    expand_dims,
    full,
    gather,
    item,
    join,
    permute,
    reshape,
    split,
    trans,
    view,
)
from anytile.triton._language.tensors import builtin, tensor, to_tensor
from anytile.triton._language.tensors import builtin as extern

TRITON_MAX_TENSOR_NUMEL = 1 << 20
CONSTEXPR_0 = constexpr(0)
_constexpr_to_value = _unwrap_if_constexpr
