"""Memory-bound kernels of the shapes that libraries use, in plain Triton."""

import triton
import triton.language as tl


@triton.jit
def rms_forward(x_ptr, w_ptr, y_ptr, r_ptr, n, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * n + cols, mask=cols < n, other=0).to(tl.float32)
    w = tl.load(w_ptr + cols, mask=cols < n, other=0)
    r = tl.rsqrt(tl.sum(x * x, axis=0) / n + eps)
    tl.store(r_ptr + row, r)
    tl.store(y_ptr + row * n + cols, (x * r).to(w.dtype) * w, mask=cols < n)


@triton.jit
def rms_backward(dy_ptr, x_ptr, w_ptr, r_ptr, dx_ptr, dw_ptr, rows, n, each, BLOCK: tl.constexpr):
    """A program takes `each` rows, and writes its own part of the weights' gradient."""
    part = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    live = cols < n
    w = tl.load(w_ptr + cols, mask=live, other=0).to(tl.float32)
    dw = tl.zeros((BLOCK,), tl.float32)
    for row in range(part * each, min((part + 1) * each, rows)):
        dy = tl.load(dy_ptr + row * n + cols, mask=live, other=0).to(tl.float32)
        x = tl.load(x_ptr + row * n + cols, mask=live, other=0).to(tl.float32)
        r = tl.load(r_ptr + row)
        m = dy * w
        dx = r * m - r * r * r / n * tl.sum(m * x, axis=0) * x
        tl.store(dx_ptr + row * n + cols, dx, mask=live)
        dw += dy * x * r
    tl.store(dw_ptr + part * n + cols, dw, mask=live)


@triton.jit
def rotary(q_ptr, cos_ptr, sin_ptr, out_ptr, length, HEADS: tl.constexpr, D: tl.constexpr):
    token = tl.program_id(0).to(tl.int64)
    half = tl.arange(0, D // 2)
    cos = tl.load(cos_ptr + token % length * (D // 2) + half)
    sin = tl.load(sin_ptr + token % length * (D // 2) + half)
    at = token * HEADS * D + tl.arange(0, HEADS)[:, None] * D + half[None, :]
    a, b = tl.load(q_ptr + at), tl.load(q_ptr + at + D // 2)
    tl.store(out_ptr + at, a * cos - b * sin)
    tl.store(out_ptr + at + D // 2, b * cos + a * sin)


@triton.jit
def cross_entropy(x_ptr, label_ptr, loss_ptr, n, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    x_ptr += row * n
    peak, total = float("-inf"), 0.0
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + cols, mask=cols < n, other=float("-inf")).to(tl.float32)
        higher = tl.maximum(peak, tl.max(x))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(x - higher))
        peak = higher
    tl.store(loss_ptr + row, peak + tl.log(total) - tl.load(x_ptr + tl.load(label_ptr + row)))


@triton.jit
def embedding(table_ptr, index_ptr, out_ptr, count, n, ROWS: tl.constexpr, COLS: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    cols = tl.program_id(1) * COLS + tl.arange(0, COLS)
    index = tl.load(index_ptr + rows, mask=rows < count, other=0)
    live = (rows < count)[:, None] & (cols < n)[None, :]
    x = tl.load(table_ptr + index[:, None] * n + cols[None, :], mask=live)
    tl.store(out_ptr + rows[:, None] * n + cols[None, :], x, mask=live)


@triton.jit
def quantise(x_ptr, q_ptr, scale_ptr, GROUP: tl.constexpr):
    at = tl.program_id(0) * GROUP + tl.arange(0, GROUP)
    x = tl.load(x_ptr + at).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(x)), 1e-10) / 448.0
    tl.store(q_ptr + at, (x / scale).to(q_ptr.dtype.element_ty))
    tl.store(scale_ptr + tl.program_id(0), scale)


@triton.jit
def swiglu(a_ptr, b_ptr, out_ptr, n, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    at = tl.program_id(0).to(tl.int64) * n + cols
    a = tl.load(a_ptr + at, mask=cols < n, other=0).to(tl.float32)
    b = tl.load(b_ptr + at, mask=cols < n, other=0)
    tl.store(out_ptr + at, a * tl.sigmoid(a) * b, mask=cols < n)


@triton.jit
def scale_in_place(x_ptr, n, factor, BLOCK: tl.constexpr):
    x_ptr += tl.program_id(0).to(tl.int64) * n
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        tl.store(x_ptr + cols, tl.load(x_ptr + cols, mask=cols < n) * factor, mask=cols < n)


@triton.jit
def row_argmax(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + tl.program_id(0) * n + cols, mask=cols < n, other=float("-inf"))
    tl.store(out_ptr + tl.program_id(0), tl.argmax(x, axis=0))


@triton.jit
def looped_softmax(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    """Reads a row twice, as one that is too long for a tile must be."""
    base = tl.program_id(0).to(tl.int64) * n
    peak, total = float("-inf"), 0.0
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + base + cols, mask=cols < n, other=float("-inf")).to(tl.float32)
        higher = tl.maximum(peak, tl.max(x))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(x - higher))
        peak = higher
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + base + cols, mask=cols < n).to(tl.float32)
        tl.store(out_ptr + base + cols, tl.exp(x - peak) / total, mask=cols < n)
