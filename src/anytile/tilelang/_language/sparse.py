"""Products whose left operand keeps half of each group of elements, as in 2:4 sparsity.

Four bits of metadata describe a group: the positions of its two kept elements, in two bits each.
A float32 counts as two elements, so one of each pair is kept. The operand is made dense again.
"""

from __future__ import annotations

from anytile.tilelang._language.buffers import Elements, Region
from anytile.tilelang._language.builder import current
from anytile.tilelang._language.declarations import alloc_fragment
from anytile.tilelang._language.dtypes import INT32, TypeName, dtype
from anytile.tilelang._language.expr import Expr, Operand, cast, reinterpret
from anytile.tilelang._language.reductions import GemmWarpPolicy, gemm, matrix

_CODE_BITS = 4
_NARROW_TYPES = (
    "float16",
    "bfloat16",
    "int8",
    "uint8",
    "float8_e4m3",
    "float8_e4m3fn",
    "float8_e5m2",
)
# For each type, how many elements of a group are kept, and how many it has.
GROUP_CONFIG = {dtype("float32"): (1, 2), **{dtype(name): (2, 4) for name in _NARROW_TYPES}}


def get_e_factor(a_dtype: TypeName, meta_dtype: TypeName) -> int:
    """How many elements of the dense matrix one element of metadata describes."""
    if dtype(a_dtype) not in GROUP_CONFIG:
        raise TypeError(f"a sparse matrix cannot hold {dtype(a_dtype)}")
    return dtype(meta_dtype).bits // _CODE_BITS * GROUP_CONFIG[dtype(a_dtype)][1]


def get_e_replicate_factor(a_dtype: TypeName) -> int:
    """How many neighbouring threads of `mma.sp` hold the same metadata."""
    return 2 if dtype(a_dtype).bits > 8 else 1


def _element(region: Region, is_transposed: bool, row: Expr, column: Expr) -> Expr:
    indices = [column, row] if is_transposed else [row, column]
    return region.at([*[0] * (len(region.shape) - 2), *indices])


def gemm_sp(
    A_sparse: Elements,
    E: Elements,
    B: Elements,
    C: Elements,
    transpose_A: bool = False,
    transpose_E: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Operand = False,
    k_pack: int = 1,
    **hints: object,
) -> None:
    """`T.gemm`, of a matrix that is given as its kept elements and their metadata `E`."""
    values, rows, stored = matrix(A_sparse, "A_sparse", transpose_A)
    codes, *shape = matrix(E, "E", transpose_E)
    if not codes.dtype._is_integer:
        raise TypeError(f"the metadata `E` must be of integers, not of {codes.dtype}")
    described, depth = get_e_factor(values.dtype, codes.dtype), 2 * stored
    if shape != [rows, depth / described]:
        raise ValueError(f"`E` must have the shape [{rows}, {depth / described:g}], not {shape}")
    (kept, size), dense = GROUP_CONFIG[values.dtype], alloc_fragment((rows, depth), values.dtype)
    bits, in_word = values.dtype.bits, described // size
    own, packed = dtype(f"uint{bits}"), dtype(f"uint{bits * size}")  # an element's bits, a group's
    # Shifts put a group together in one integer, for far less than a choice for each element.
    lanes = rows, depth // described, in_word, size
    with current().lanes(lanes, "tile") as (row, word, within, position):
        group, whole = word * in_word + within, cast(0, packed)
        code = cast(_element(codes, transpose_E, row, word) >> within * _CODE_BITS, INT32)
        for i in range(kept):
            element = reinterpret(_element(values, transpose_A, row, group * kept + i), own)
            whole |= cast(element, packed) << cast((code >> 2 * i & 3) * (packed.bits // 4), packed)
        value = reinterpret(cast(whole >> cast(position * bits, packed), own), dense.dtype)
        current().store(dense._load([row, group * size + position]), value)
    gemm(dense, B, C, False, transpose_B, policy, clear_accum, k_pack, None, **hints)
