"""Attention in plain Triton, as FlashAttention-2 describes it. Lengths are multiples of tiles."""

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def _attend(
    acc, total, peak, q, k_ptr, v_ptr, rows, first, last, scale,
    D: tl.constexpr, BN: tl.constexpr, MASKED: tl.constexpr,
):  # fmt: skip
    dims = tl.arange(0, D)
    for start in range(first, last, BN):
        cols = start + tl.arange(0, BN)
        at = cols[:, None] * D + dims[None, :]
        scores = tl.dot(q, tl.trans(tl.load(k_ptr + at)))
        if MASKED:
            scores = tl.where(rows[:, None] >= cols[None, :], scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, axis=1) * scale)
        weights = tl.exp2(scores * scale - new_peak[:, None])
        decay = tl.exp2(peak - new_peak)
        total = total * decay + tl.sum(weights, axis=1)
        acc = tl.dot(weights.to(q.dtype), tl.load(v_ptr + at), acc * decay[:, None])
        peak = new_peak
    return acc, total, peak


@triton.jit
def forward(
    q_ptr, k_ptr, v_ptr, out_ptr, lse_ptr, length, scale,
    D: tl.constexpr, CAUSAL: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
    TWO_LOOPS: tl.constexpr,
):  # fmt: skip
    """`lse` gets each query's log-sum-exp of scores, in base 2."""
    head = tl.program_id(1) * length
    k_ptr += head * D
    v_ptr += head * D
    scale *= LOG2_E
    top = tl.program_id(0) * BM
    rows = top + tl.arange(0, BM)
    at = (head + rows)[:, None] * D + tl.arange(0, D)[None, :]
    q = tl.load(q_ptr + at)
    peak = tl.full((BM,), -float("inf"), tl.float32)
    total = tl.zeros((BM,), tl.float32)
    acc = tl.zeros((BM, D), tl.float32)
    first = 0
    if TWO_LOOPS:
        acc, total, peak = _attend(
            acc, total, peak, q, k_ptr, v_ptr, rows, 0, top, scale, D, BN, False
        )
        first = top
    last = top + BM if CAUSAL else length
    acc, total, peak = _attend(
        acc, total, peak, q, k_ptr, v_ptr, rows, first, last, scale, D, BN, CAUSAL
    )
    tl.store(lse_ptr + head + rows, peak + tl.log2(total))
    tl.store(out_ptr + at, acc * (1 / total)[:, None])


@triton.jit
def prepare_backward(out_ptr, do_ptr, delta_ptr, sums_ptr, D: tl.constexpr, ZEROS: tl.constexpr):
    """`delta` gets each output times its gradient."""
    rows = tl.program_id(0) * 64 + tl.arange(0, 64)
    at = rows[:, None] * D + tl.arange(0, D)[None, :]
    products = tl.load(out_ptr + at).to(tl.float32) * tl.load(do_ptr + at).to(tl.float32)
    tl.store(delta_ptr + rows, tl.sum(products, axis=1))
    if ZEROS:
        tl.store(sums_ptr + at, 0.0)


@triton.jit
def key_gradients(
    q_ptr, k_ptr, v_ptr, do_ptr, lse_ptr, delta_ptr, sums_ptr, dk_ptr, dv_ptr, length, scale,
    D: tl.constexpr, CAUSAL: tl.constexpr, OWN: tl.constexpr, STEP: tl.constexpr,
    ATOMIC: tl.constexpr,
):  # fmt: skip
    """And the values'. If `ATOMIC`, it also adds its share of the queries' gradients to `sums`."""
    head = tl.program_id(1) * length
    top = tl.program_id(0) * OWN
    dims = tl.arange(0, D)
    own = top + tl.arange(0, OWN)
    own_at = (head + own)[:, None] * D + dims[None, :]
    k, v = tl.load(k_ptr + own_at), tl.load(v_ptr + own_at)
    dk, dv = tl.zeros((OWN, D), tl.float32), tl.zeros((OWN, D), tl.float32)
    for start in range(top if CAUSAL else 0, length, STEP):
        rows = start + tl.arange(0, STEP)
        at = (head + rows)[:, None] * D + dims[None, :]
        q, do = tl.load(q_ptr + at), tl.load(do_ptr + at)
        scores = tl.dot(k, tl.trans(q))
        if CAUSAL:
            scores = tl.where(rows[None, :] >= own[:, None], scores, -float("inf"))
        p = tl.exp2(scores * (scale * LOG2_E) - tl.load(lse_ptr + head + rows)[None, :])
        dp = tl.dot(v, tl.trans(do))
        ds = (p * (dp - tl.load(delta_ptr + head + rows)[None, :])).to(k.dtype)
        dv = tl.dot(p.to(k.dtype), do, dv)
        if ATOMIC:
            dq = tl.dot(tl.trans(ds), k)
        dk = tl.dot(ds, q, dk)
        if ATOMIC:
            tl.atomic_add(sums_ptr + at, dq, sem="relaxed")
    tl.store(dk_ptr + own_at, dk * scale)
    tl.store(dv_ptr + own_at, dv)


@triton.jit
def query_gradients(
    q_ptr, k_ptr, v_ptr, do_ptr, lse_ptr, delta_ptr, dq_ptr, length, scale,
    D: tl.constexpr, CAUSAL: tl.constexpr, OWN: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    head = tl.program_id(1) * length
    top = tl.program_id(0) * OWN
    dims = tl.arange(0, D)
    own = top + tl.arange(0, OWN)
    own_at = (head + own)[:, None] * D + dims[None, :]
    q, do = tl.load(q_ptr + own_at), tl.load(do_ptr + own_at)
    lse, delta = tl.load(lse_ptr + head + own), tl.load(delta_ptr + head + own)
    dq = tl.zeros((OWN, D), tl.float32)
    for start in range(0, top + OWN if CAUSAL else length, STEP):
        cols = start + tl.arange(0, STEP)
        at = (head + cols)[:, None] * D + dims[None, :]
        k, v = tl.load(k_ptr + at), tl.load(v_ptr + at)
        scores = tl.dot(q, tl.trans(k))
        if CAUSAL:
            scores = tl.where(own[:, None] >= cols[None, :], scores, -float("inf"))
        p = tl.exp2(scores * (scale * LOG2_E) - lse[:, None])
        ds = p * (tl.dot(do, tl.trans(v)) - delta[:, None])
        dq = tl.dot(ds.to(q.dtype), k, dq)
    tl.store(dq_ptr + own_at, dq * scale)


@triton.jit
def finish_backward(sums_ptr, dq_ptr, scale, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dq_ptr + at, tl.load(sums_ptr + at) * scale)
