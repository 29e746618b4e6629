"""The names that kernels use, usually imported as `T`."""

import typing as _typing

from anytile.tilelang._language import dtypes as _dtypes
from anytile.tilelang._language import hints as _hints
from anytile.tilelang._language import maths as _maths
from anytile.tilelang._language import pairs as _pairs
from anytile.tilelang._language.asynchronous import (
    async_copy,
    copy_cluster,
    ptx_commit_group,
    ptx_cp_async,
    ptx_wait_group,
    tma_copy,
    tma_store_arrive,
    tma_store_wait,
    tvm_access_ptr,
    type_annotation,
    wait_wgmma,
    warpgroup_wait,
    wgmma_gemm,
)
from anytile.tilelang._language.atomics import (
    address_of,
    atomic_add,
    atomic_addx2,
    atomic_addx4,
    atomic_load,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_store,
)
from anytile.tilelang._language.barriers import (
    alloc_barrier,
    cp_async_barrier_noinc,
    dec_max_nreg,
    inc_max_nreg,
    mbarrier_arrive,
    mbarrier_arrive_expect_tx,
    mbarrier_expect_tx,
    mbarrier_wait_parity,
    named_barrier_arrive,
    set_max_nreg,
    ws,
)
from anytile.tilelang._language.builtins import call_extern
from anytile.tilelang._language.clusters import (
    ClusterKernel,
    block_rank_in_cluster,
    cluster_arrive,
    cluster_sync,
    cluster_wait,
)
from anytile.tilelang._language.debug import device_assert, print
from anytile.tilelang._language.declarations import (
    StridedTensor,
    Tensor,
    alloc_buffer,
    alloc_fragment,
    alloc_global,
    alloc_local,
    alloc_reducer,
    alloc_shared,
    alloc_var,
    annotate_safe_value,
    const,
    dynamic,
    empty,
    make_tensor,
    make_tensor_from_addr,
    ptr,
    reshape,
    view,
)
from anytile.tilelang._language.dtypes import dtype
from anytile.tilelang._language.expr import Expr as PrimExpr
from anytile.tilelang._language.expr import Symbol as Var
from anytile.tilelang._language.expr import ceildiv
from anytile.tilelang._language.functions import PrimFunc, macro, meta_class, prim_func
from anytile.tilelang._language.hints import (
    annotate_compile_flags,
    annotate_pass_configs,
    func_attr,
    use_swizzle,
)
from anytile.tilelang._language.hints import hardware as __getattr__
from anytile.tilelang._language.ieee import (
    ieee_add,
    ieee_fdiv,
    ieee_fmaf,
    ieee_frcp,
    ieee_frsqrt,
    ieee_fsqrt,
    ieee_mul,
    ieee_sub,
)
from anytile.tilelang._language.layouts import Fragment, Layout, annotate_layout
from anytile.tilelang._language.loops import (
    Else,
    If,
    Kernel,
    Parallel,
    Persistent,
    Pipelined,
    Then,
    While,
    get_block_binding,
    get_block_bindings,
    get_block_extent,
    get_block_extents,
    get_thread_binding,
    get_thread_bindings,
    get_thread_extent,
    get_thread_extents,
    grid,
    index_to_coordinates,
    loop_break,
    serial,
    thread_binding,
    thread_return,
    unroll,
)
from anytile.tilelang._language.maths import (
    Broadcast,
    Cast,
    IntImm,
    Ramp,
    cast,
    clamp,
    clamp_symmetric,
    evaluate,
    if_then_else,
    infinity,
    max_value,
    min_value,
    reinterpret,
    round,
)
from anytile.tilelang._language.moves import clear, copy, dp4a, fill, im2col, transpose
from anytile.tilelang._language.moves import contribute as reducer_update
from anytile.tilelang._language.pairs import extract_lane
from anytile.tilelang._language.python import Ref
from anytile.tilelang._language.random import rng_init, rng_rand, rng_rand_float
from anytile.tilelang._language.reductions import (
    GemmWarpPolicy,
    all_of,
    any_of,
    cummax,
    cumsum,
    gemm,
)
from anytile.tilelang._language.scheduler import PersistentTileScheduler
from anytile.tilelang._language.sparse import gemm_sp
from anytile.tilelang._language.threads import (
    activemask,
    all_sync,
    any_sync,
    attr,
    ballot,
    ballot_sync,
    comm_reducer,
    get_lane_idx,
    get_warp_group_idx,
    get_warp_idx,
    match_all_sync,
    match_any_sync,
    shfl_down,
    shfl_sync,
    shfl_up,
    shfl_xor,
    shuffle_elect,
    sync_grid,
    sync_threads,
    sync_warp,
    syncthreads_and,
    syncthreads_count,
    syncthreads_or,
    tvm_thread_allreduce,
    tvm_warp_shuffle,
    tvm_warp_shuffle_down,
    tvm_warp_shuffle_up,
    warp_reduce_bitand,
    warp_reduce_bitor,
    warp_reduce_max,
    warp_reduce_min,
    warp_reduce_sum,
)
from anytile.tilelang.language import fp8
from anytile.tilelang.language.reduce_op import *  # noqa: F403

# Other spellings. Whether a serial loop is unrolled or vectorised is the compiler's choice.
Serial = Vectorized = vectorized = serial
Unroll, WarpSpecialize, cluster_arrive_relaxed = unroll, ws, cluster_arrive
alloc_cluster_barrier, barrier_wait = alloc_barrier, mbarrier_wait_parity
barrier_arrive = ptx_arrive_cluster_barrier = mbarrier_arrive
Buffer = FragmentBuffer = LocalBuffer = SharedBuffer = Tensor
FloatImm, Select, cdiv = IntImm, if_then_else, ceildiv
parallel, symbolic, inline = Parallel, dynamic, macro
access_ptr, c2d_im2col = address_of, im2col
call_pure_extern, get_warp_idx_sync, tvm_storage_sync = call_extern, get_warp_idx, sync_threads

globals().update(_dtypes.DTYPES, **_maths.FUNCTIONS, **_pairs.FUNCTIONS, **_hints.HINTS)


if _typing.TYPE_CHECKING:  # an editor cannot see the functions that are made from tables
    from anytile.tilelang.language._families import *  # noqa: F403
