"""cuTile, the language of `cuda.tile`, for a CPU or an NVIDIA GPU. See docs/cutile.md."""

import typing as _typing

from anytile.cutile import compilation, tune
from anytile.cutile._exception import (
    StaticException,
    TileCompilerExecutionError,
    TileCompilerTimeoutError,
    TileError,
    TileInternalError,
    TileRecursionError,
    TileStaticAssertionError,
    TileStaticEvalError,
    TileSyntaxError,
    TileTypeError,
    TileUnsupportedFeatureError,
    TileValueError,
)
from anytile.cutile._host.annotations import (
    ArrayAnnotation,
    Constant,
    ConstantAnnotation,
    IndexedWithInt64,
    ListAnnotation,
    Scalar,
    ScalarInt64,
)
from anytile.cutile._host.execution import ByTarget, compiler_timeout, function, kernel, launch
from anytile.cutile._language.accesses import (
    Slice,
    atomic_add,
    atomic_and,
    atomic_cas,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_xchg,
    atomic_xor,
    gather,
    grid_dependency_control_launch_dependents,
    grid_dependency_control_wait,
    load,
    load_advanced_indexing,
    num_tiles,
    scatter,
    store,
    store_advanced_indexing,
)
from anytile.cutile._language.arithmetic import (
    add,
    atan2,
    bitwise_and,
    bitwise_lshift,
    bitwise_or,
    bitwise_rshift,
    bitwise_xor,
    cdiv,
    divmod,
    equal,
    floordiv,
    greater,
    greater_equal,
    less,
    less_equal,
    maximum,
    minimum,
    mod,
    mul,
    not_equal,
    pow,
    sub,
    truediv,
    where,
    wrapping_add,
    wrapping_mul,
    wrapping_sub,
)
from anytile.cutile._language.arrays import Array, TiledView, foreign_pointer_dtype
from anytile.cutile._language.casts import astype, bitcast, pack_to_bytes, unpack_from_bytes
from anytile.cutile._language.dtypes import (
    DType,
    bfloat16,
    bool_,
    float4_e2m1fn,
    float8_e4m3fn,
    float8_e5m2,
    float8_e5m3fnu,
    float8_e8m0fnu,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    tfloat32,
    uint8,
    uint16,
    uint32,
    uint64,
)
from anytile.cutile._language.factories import (
    arange,
    assume_divisible_by,
    astile,
    bid,
    full,
    num_blocks,
    ones,
    zeros,
)
from anytile.cutile._language.math import (
    abs,
    bitwise_not,
    ceil,
    cos,
    cosh,
    exp,
    exp2,
    floor,
    isnan,
    log,
    log2,
    negative,
    rsqrt,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
)
from anytile.cutile._language.multicast import (
    MulticastArray,
    multicast_array_from_torch_symmetric_memory,
    multicast_atomic_store_add,
    multicast_atomic_store_and,
    multicast_atomic_store_max,
    multicast_atomic_store_min,
    multicast_atomic_store_or,
    multicast_atomic_store_xor,
    multicast_store,
)
from anytile.cutile._language.printing import assert_, print, printf
from anytile.cutile._language.products import matmul, mma, mma_scaled
from anytile.cutile._language.reductions import (
    argmax,
    argmin,
    cumprod,
    cumsum,
    max,
    min,
    prod,
    reduce,
    scan,
    sum,
)
from anytile.cutile._language.shapes import (
    broadcast_to,
    cat,
    expand_dims,
    extract,
    insert,
    permute,
    reshape,
    transpose,
)
from anytile.cutile._language.static import (
    ensure_constant,
    static_assert,
    static_eval,
    static_exception,
    static_iter,
)
from anytile.cutile._language.tile import Tile
from anytile.cutile._memory_model import MemoryOrder, MemoryScope
from anytile.cutile._numeric_semantics import PaddingMode, RoundingMode

__version__ = "1.9.0"  # of cuda-tile, which this follows


if _typing.TYPE_CHECKING:  # an editor cannot see the functions that are made from tables
    from anytile.cutile._families import *  # noqa: F403
