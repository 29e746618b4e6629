"""Correct kernels that synchronise, gather or use threads, which the workloads do not."""

import cuda.tile as ct
import tilelang
import tilelang.language as T
import triton
import triton.language as tl


@triton.jit
def locked_sum(x_ptr, lock_ptr, out_ptr, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    part = tl.sum(tl.load(x_ptr + i, mask=i < n, other=0.0))
    while tl.atomic_cas(lock_ptr, 0, 1, sem="acquire") == 1:
        pass
    tl.store(out_ptr, tl.load(out_ptr) + part)
    tl.atomic_xchg(lock_ptr, 0, sem="release")


@triton.jit
def last_one_sums(x_ptr, count_ptr, parts_ptr, out_ptr, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(parts_ptr + tl.program_id(0), tl.sum(tl.load(x_ptr + i, mask=i < n, other=0.0)))
    if tl.atomic_add(count_ptr, 1) == tl.num_programs(0) - 1:
        lanes = tl.arange(0, BLOCK)
        parts = tl.load(parts_ptr + lanes, mask=lanes < tl.num_programs(0), other=0.0)
        tl.store(out_ptr, tl.sum(parts))


@triton.jit
def histogram(keys_ptr, counts_ptr, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    keys = tl.load(keys_ptr + i, mask=i < n)
    bins = (keys * 1103515245 + 12345) & 15
    tl.atomic_add(counts_ptr + bins, 1, mask=i < n)


@triton.jit
def far_rows(x_ptr, out_ptr, stride):
    row = tl.program_id(0).to(tl.int64)
    tl.store(out_ptr + row, tl.load(x_ptr + row * stride))


@ct.kernel
def embed(ids, table, out, ROWS: ct.Constant[int], COLS: ct.Constant[int]):
    rows = ct.load(ids, ct.bid(0), ROWS, padding_mode=ct.PaddingMode.ZERO)
    columns = ct.arange(COLS, dtype=ct.int32)
    found = ct.gather(table, (rows[:, None], columns[None, :]))
    ct.store(out, (ct.bid(0), 0), found)


@ct.kernel
def guarded_max(x, lock, out, BLOCK: ct.Constant[int]):
    peak = ct.max(ct.load(x, ct.bid(0), BLOCK, padding_mode=ct.PaddingMode.NEG_INF))
    while ct.atomic_cas(lock, 0, 0, 1, memory_order=ct.MemoryOrder.ACQUIRE) == 1:
        pass
    ct.scatter(out, 0, ct.maximum(ct.gather(out, 0), peak))
    ct.atomic_xchg(lock, 0, 0, memory_order=ct.MemoryOrder.RELEASE)


@tilelang.jit
def tree_sum(n):
    @T.prim_func
    def kernel(x: T.Tensor((n,), "float32"), out: T.Tensor((1,), "float32")):
        with T.Kernel(T.ceildiv(n, 64), threads=64) as block:
            t = T.get_thread_binding()
            sums = T.alloc_shared((64,), "float32")
            sums[t] = x[block * 64 + t]
            T.sync_threads()  # loaded
            for level in T.serial(6):
                if t < 32 >> level:
                    sums[t] += sums[t + (32 >> level)]
                T.sync_threads()  # halved
            if t == 0:
                T.atomic_add(out[0], sums[0])

    return kernel


@tilelang.jit
def smooth(n):
    @T.prim_func
    def kernel(x: T.Tensor((n,), "float32"), out: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, 64), threads=64) as block:
            t = T.get_thread_binding()
            window = T.alloc_shared((65,), "float32")
            total = T.alloc_local((1,), "float32")
            total[0] = 0
            for tap in T.serial(3):
                window[t] = x[block * 64 + t + tap]
                if t == 0:
                    window[64] = x[block * 64 + 64 + tap]
                T.sync_threads()  # filled
                total[0] += window[t + 1]
                T.sync_threads()  # used
            out[block * 64 + t] = total[0]

    return kernel


@triton.jit
def _compose(decay, total, next_decay, next_total):
    return decay * next_decay, total * next_decay + next_total


@triton.jit
def _larger(a, b):
    return tl.maximum(a, b)


@triton.jit
def _average(a, b):
    return (a + b) / 2


@triton.jit
def _forgetting(decay, total, next_decay, next_total):
    return next_decay, total * next_decay + next_total


@triton.jit
def recurrence(decay_ptr, x_ptr, out_ptr, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    _, y = tl.associative_scan((tl.load(decay_ptr + i), tl.load(x_ptr + i)), 0, _compose)
    tl.store(out_ptr + i, y / tl.reduce(tl.abs(y), 0, _larger))


@triton.jit
def block_copy(x_ptr, out_ptr, rows, cols, pitch, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK, tl.program_id(1) * BLOCK
    source = tl.make_block_ptr(x_ptr, (rows, cols), (pitch, 1), at, (BLOCK, BLOCK), (1, 0))
    target = tl.make_block_ptr(out_ptr, (rows, cols), (pitch, 1), at, (BLOCK, BLOCK), (1, 0))
    x = tl.load(source, boundary_check=(0, 1))
    tl.store(target, x, boundary_check=(0, 1))


@triton.jit
def before_deadline(days_ptr, out_ptr, deadline, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    seconds = tl.load(days_ptr + i).to(tl.int64) * 86400
    tl.store(out_ptr + i, 1, mask=seconds < deadline)


@triton.jit
def reverse_through(x_ptr, spare_ptr, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(spare_ptr + i, tl.load(x_ptr + i))
    tl.debug_barrier()  # filled
    tl.store(x_ptr + i, tl.load(spare_ptr + BLOCK - 1 - i))
    tl.debug_barrier()  # used
    tl.store(spare_ptr + i, 0)


@ct.kernel
def count_keys(keys, counts, BLOCK: ct.Constant[int]):
    found = ct.load(keys, 0, BLOCK)
    ct.atomic_add(counts, found, 1)


@ct.kernel
def running_peak(x, out, BLOCK: ct.Constant[int]):
    peaks = ct.scan(ct.load(x, 0, BLOCK), 0, lambda a, b: ct.maximum(a, b), -1e30)
    total = ct.reduce(peaks, 0, lambda a, b: a + b, 0.0)
    ct.store(out, 0, peaks / ct.sqrt(total * total + 1))


@ct.kernel
def recent(days, out, deadline, BLOCK: ct.Constant[int]):
    seconds = ct.load(days, 0, BLOCK).astype(ct.int64) * 86400
    ct.scatter(out, ct.arange(BLOCK, dtype=ct.int32), 1, mask=seconds < deadline)


@tilelang.jit
def tally(n):
    @T.prim_func
    def kernel(keys: T.Tensor((n,), "int32"), counts: T.Tensor((16,), "int32")):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(n):
                T.atomic_add(counts[keys[i]], 1)

    return kernel


@tilelang.jit
def expired(n):
    @T.prim_func
    def kernel(days: T.Tensor((n,), "int32"), out: T.Tensor((n,), "int32")):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(n):
                if T.int64(days[i]) * 86400 > 1000:
                    out[i] = 1

    return kernel


@tilelang.jit
def block_total(n):
    @T.prim_func
    def kernel(x: T.Tensor((n,), "float32"), out: T.Tensor((1,), "float32")):
        with T.Kernel(1, threads=n):
            t, total = T.get_thread_binding(), T.alloc_local((1,), "float32")
            reducer = T.comm_reducer(lambda a, b: a + b, [T.float32(0)])
            with T.attr(reducer, "reduce_scope", T.reinterpret(T.uint64(0), dtype="handle")):
                T.evaluate(T.tvm_thread_allreduce(T.uint32(1), x[t], True, total[0], t))
            if t == 0:
                out[0] = total[0]

    return kernel


@triton.jit
def add_up(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out_ptr, tl.sum(tl.load(x_ptr + i, mask=i < n, other=0.0)))


@triton.jit
def double(x_ptr, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x_ptr + i, tl.load(x_ptr + i, mask=i < n) * 2, mask=i < n)


def tuned(x, out):
    def grid(meta):
        return (triton.cdiv(len(x), meta["BLOCK"]),)

    configs = [triton.Config({"BLOCK": 32}, num_warps=warps) for warps in (2, 4)]
    triton.autotune(configs, [], reset_to_zero=["out_ptr"])(add_up)[grid](x, out, len(x))
    triton.autotune(configs, [], restore_value=["x_ptr"])(double)[grid](x, len(x))
