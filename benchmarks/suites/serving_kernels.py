"""Paged decode attention and an expert matmul, in the forms that inference servers use."""

import triton
import triton.language as tl


@triton.jit
def decode_part(
    q_ptr, k_ptr, v_ptr, starts_ptr, pages_ptr, parts_ptr, lse_ptr, scale, heads, kv_heads,
    D: tl.constexpr, GROUP: tl.constexpr, BH: tl.constexpr, BN: tl.constexpr,
):  # fmt: skip
    """A program takes one share of a request's keys, for the query heads of one key head.

    A lone query head multiplies and sums. A group of them is padded to `BH` rows, for a dot.
    """
    request, kv_head, share = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    start = tl.load(starts_ptr + request)
    length = tl.load(starts_ptr + request + 1) - start
    each = tl.cdiv(tl.cdiv(length, tl.num_programs(2)), BN) * BN
    end = tl.minimum((share + 1) * each, length)
    head, dims = kv_head * GROUP + tl.arange(0, BH), tl.arange(0, D)
    is_head = head < (kv_head + 1) * GROUP
    row = request * heads + head
    q = tl.load(q_ptr + row[:, None] * D + dims, mask=is_head[:, None], other=0.0)
    peak = tl.full((BH,), -float("inf"), tl.float32)
    total, acc = tl.zeros((BH,), tl.float32), tl.zeros((BH, D), tl.float32)
    for first in range(share * each, end, BN):
        keys = first + tl.arange(0, BN)
        live = keys < end
        page = tl.load(pages_ptr + start + keys, mask=live, other=0)
        at = (page * kv_heads + kv_head)[:, None] * D + dims
        k = tl.load(k_ptr + at, mask=live[:, None], other=0.0)
        scores = tl.sum((q * k).to(tl.float32), 1)[None, :] if BH == 1 else tl.dot(q, tl.trans(k))
        scores = tl.where(live, scores * scale, -float("inf"))
        v = tl.load(v_ptr + at, mask=live[:, None], other=0.0)
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        acc *= decay[:, None]
        if BH == 1:
            acc += tl.sum(tl.trans(weights) * v, 0)
        else:
            acc += tl.dot(weights.to(v.dtype), v)
        total, peak = total * decay + tl.sum(weights, 1), new_peak
    part = row * tl.num_programs(2) + share
    tl.store(parts_ptr + part[:, None] * D + dims, acc / total[:, None], mask=is_head[:, None])
    tl.store(lse_ptr + part, peak + tl.log(total), mask=is_head)


@triton.jit
def decode_merge(parts_ptr, lse_ptr, out_ptr, D: tl.constexpr, SHARES: tl.constexpr):
    part, dims = tl.program_id(0) * SHARES + tl.arange(0, SHARES), tl.arange(0, D)
    lse = tl.load(lse_ptr + part)
    weights = tl.exp(lse - tl.max(lse))
    total = tl.sum(weights[:, None] * tl.load(parts_ptr + part[:, None] * D + dims), 0)
    tl.store(out_ptr + tl.program_id(0) * D + dims, total / tl.sum(weights))


@triton.jit
def expert_matmul(
    x_ptr, w_ptr, out_ptr, order_ptr, owners_ptr, choices, N, K,
    TOP: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    """`order` lists the tokens' choices by expert, padded so that each block has one owner."""
    block, cols = tl.program_id(1), tl.program_id(0) * BN + tl.arange(0, BN)
    choice = tl.load(order_ptr + block * BM + tl.arange(0, BM)).to(tl.int64)
    live, depth = choice < choices, tl.arange(0, BK)
    x_ptrs = x_ptr + (choice // TOP)[:, None] * K + depth[None, :]
    w_ptr += tl.load(owners_ptr + block).to(tl.int64) * N * K
    w_ptrs = w_ptr + (cols % N)[None, :] * K + depth[:, None]
    acc = tl.zeros((BM, BN), tl.float32)
    for _ in range(0, K, BK):
        acc += tl.dot(tl.load(x_ptrs, mask=live[:, None], other=0.0), tl.load(w_ptrs))
        x_ptrs += BK
        w_ptrs += BK
    tl.store(out_ptr + choice[:, None] * N + cols, acc, mask=live[:, None] & (cols < N))
