"""Matmul and attention in the forms that libraries use, in plain Triton."""

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def wrapped_matmul(
    a_ptr, b_ptr, c_ptr, M, N, K, a_row, a_col, b_row, b_col,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, SUM: tl.constexpr,
):  # fmt: skip
    """Rows and columns past the edge wrap around, so that only the depth needs a mask."""
    per_group = 8 * tl.cdiv(N, BN)
    first = tl.program_id(0) // per_group * 8
    height = min(tl.cdiv(M, BM) - first, 8)
    within = tl.program_id(0) % per_group
    rows = (first + within % height) * BM + tl.arange(0, BM)
    cols = within // height * BN + tl.arange(0, BN)
    depth = tl.arange(0, BK)
    a_ptrs = a_ptr + ((rows % M)[:, None] * a_row + depth[None, :] * a_col)
    b_ptrs = b_ptr + (depth[:, None] * b_row + (cols % N)[None, :] * b_col)
    acc = tl.zeros((BM, BN), SUM)
    for k in range(tl.cdiv(K, BK)):
        a = tl.load(a_ptrs, mask=depth[None, :] < K - k * BK, other=0.0)
        b = tl.load(b_ptrs, mask=depth[:, None] < K - k * BK, other=0.0)
        acc = tl.dot(a, b, acc, out_dtype=SUM)
        a_ptrs += BK * a_col
        b_ptrs += BK * b_row
    live = (rows[:, None] < M) & (cols[None, :] < N)
    tl.store(c_ptr + rows[:, None] * N + cols[None, :], acc, mask=live)


@triton.jit
def _attend(
    acc, total, peak, q, k_ptr, v_ptr, rows, first, last, scale,
    D: tl.constexpr, BN: tl.constexpr, MASKED: tl.constexpr,
):  # fmt: skip
    dims = tl.arange(0, D)
    for start in range(first, last, BN):
        cols = start + tl.arange(0, BN)
        scores = tl.dot(q, tl.load(k_ptr + cols[None, :] * D + dims[:, None])) * scale
        if MASKED:
            scores = tl.where(rows[:, None] >= cols[None, :], scores, -1e6)
        new_peak = tl.maximum(peak, tl.max(scores, axis=1))
        weights = tl.exp2(scores - new_peak[:, None])
        decay = tl.exp2(peak - new_peak)
        total = total * decay + tl.sum(weights, axis=1)
        v = tl.load(v_ptr + cols[:, None] * D + dims[None, :])
        acc = tl.dot(weights.to(q.dtype), v, acc * decay[:, None])
        peak = new_peak
    return acc, total, peak


@triton.jit
def causal_attention(
    q_ptr, k_ptr, v_ptr, out_ptr, length, scale,
    D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, TWO_LOOPS: tl.constexpr,
):  # fmt: skip
    """Either masks every tile, or leaves those below the diagonal to a loop with no mask."""
    head = tl.program_id(1) * length * D
    k_ptr += head
    v_ptr += head
    scale *= LOG2_E
    top = tl.program_id(0) * BM
    rows = top + tl.arange(0, BM)
    at = head + rows[:, None] * D + tl.arange(0, D)[None, :]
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
    acc, total, peak = _attend(
        acc, total, peak, q, k_ptr, v_ptr, rows, first, top + BM, scale, D, BN, True
    )
    tl.store(out_ptr + at, acc / total[:, None])


@triton.jit
def attention_backward(
    q_ptr, k_ptr, v_ptr, do_ptr, lse_ptr, delta_ptr, dq_ptr, dk_ptr, dv_ptr, length, scale,
    D: tl.constexpr, OWN: tl.constexpr, STEP: tl.constexpr, CAUSAL: tl.constexpr,
):  # fmt: skip
    """A program owns some positions: it sums their keys' and values' gradients, then the queries'.

    `lse` is each query's log-sum-exp of scores, and `delta` its output times that one's gradient.
    """
    head = tl.program_id(1) * length
    top = tl.program_id(0) * OWN
    dims = tl.arange(0, D)
    own = head + top + tl.arange(0, OWN)
    at = own[:, None] * D + dims[None, :]

    k, v = tl.load(k_ptr + at), tl.load(v_ptr + at)
    dk, dv = tl.zeros((OWN, D), tl.float32), tl.zeros((OWN, D), tl.float32)
    for start in range(top if CAUSAL else 0, length, STEP):
        rows = head + start + tl.arange(0, STEP)
        q_t = tl.load(q_ptr + rows[None, :] * D + dims[:, None])
        p_t = tl.exp2((tl.dot(k, q_t) * scale - tl.load(lse_ptr + rows)[None, :]) * LOG2_E)
        if CAUSAL:
            p_t = tl.where(rows[None, :] >= own[:, None], p_t, 0.0)
        do = tl.load(do_ptr + rows[:, None] * D + dims[None, :])
        dv += tl.dot(p_t.to(k.dtype), do)
        ds_t = p_t * (tl.dot(v, tl.trans(do)) - tl.load(delta_ptr + rows)[None, :])
        dk += tl.dot(ds_t.to(k.dtype), tl.trans(q_t))
    tl.store(dk_ptr + at, dk * scale)
    tl.store(dv_ptr + at, dv)

    q, own_do = tl.load(q_ptr + at), tl.load(do_ptr + at)
    lse, delta = tl.load(lse_ptr + own), tl.load(delta_ptr + own)
    dq = tl.zeros((OWN, D), tl.float32)
    for start in range(0, top + OWN if CAUSAL else length, STEP):
        cols = head + start + tl.arange(0, STEP)
        k_t = tl.load(k_ptr + cols[None, :] * D + dims[:, None])
        v_t = tl.load(v_ptr + cols[None, :] * D + dims[:, None])
        p = tl.exp2((tl.dot(q, k_t) * scale - lse[:, None]) * LOG2_E)
        if CAUSAL:
            p = tl.where(own[:, None] >= cols[None, :], p, 0.0)
        ds = p * (tl.dot(own_do, v_t) - delta[:, None])
        dq += tl.dot(ds.to(q.dtype), tl.trans(k_t))
    tl.store(dq_ptr + at, dq * scale)
