"""Memory-bound kernels over row lengths, row counts, tile sizes, types and strides.

A case's name gives its row length, then whatever else sets it apart.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from triton import cdiv, next_power_of_2

from benchmarks.case import Call, Case, Cases, against_float64, label
from benchmarks.suites import sweep_kernels as kernels
from benchmarks.workloads import triton_kernels as workload

f32, f16, bf16 = torch.float32, torch.float16, torch.bfloat16

_ELEMENTS = {"cuda": 2**26, "cpu": 2**24}
_MOST_ROWS = 2**22
_EPSILON = 1e-6
_FP8_MAX = 448

# Each makes a (rows, length) view of a new tensor from `make(*shape)`.
_LAYOUTS: dict[str, Callable[[Callable[..., Tensor], int, int], Tensor]] = {
    "": lambda make, rows, length: make(rows, length),
    "padded": lambda make, rows, length: make(rows, length + 48)[:, :length],
    "misaligned": lambda make, rows, length: make(rows, length + 1)[:, 1:],
    "stride 2": lambda make, rows, length: make(rows, 2 * length)[:, ::2],
    "column-major": lambda make, rows, length: make(length, rows).T,
}


@dataclass(frozen=True)
class _At:
    length: int
    dtype: torch.dtype
    tile: int = 0  # by default, the least that holds a row
    rows: int = 0  # by default, enough to be far larger than the caches
    layout: str = ""


@dataclass(frozen=True)
class _Setting:
    """A point of the sweep on a device, with its defaults filled in."""

    device: str
    rows: int
    length: int
    dtype: torch.dtype
    tile: int
    layout: str

    def random(self, *shape: int) -> Tensor:
        return torch.randn(shape or (self.rows, self.length), device=self.device).to(self.dtype)

    def empty(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        shape = shape or (self.rows, self.length)
        return torch.empty(shape, device=self.device, dtype=dtype or self.dtype)

    def launch(self, kernel: Any, *args: Any, grid: tuple[int, ...] = (), warps: int = 0) -> Call:
        """By default a program a row, with more warps for a longer tile, as libraries choose."""
        steps = [(32768, 32), (8192, 16), (2048, 8), (0, 4)]
        warps = warps or next(count for least, count in steps if self.tile >= least)
        return partial(kernel[grid or (self.rows,)], *args, num_warps=warps)


def _case(
    kernel: Call,
    outputs: list[Tensor],
    reference: Callable[..., Any],
    inputs: list[Tensor],
    rival: Call | None = None,
) -> Case:
    """The reference is PyTorch's side too, unless PyTorch has a faster way."""
    agrees = against_float64(kernel, outputs, reference, inputs)
    traffic = sum(x.nbytes for x in [*inputs, *outputs])
    return Case(kernel, rival or partial(reference, *inputs), agrees, traffic)


def add(at: _Setting) -> Case:
    n = at.rows * at.length
    x, y, out, ref = at.random(n), at.random(n), at.empty(n), at.empty(n)
    kernel = at.launch(workload.add, x, y, out, n, at.tile, grid=(cdiv(n, at.tile),), warps=4)
    return _case(kernel, [out], torch.add, [x, y], partial(torch.add, x, y, out=ref))


def row_sum(at: _Setting) -> Case:
    x, out = _LAYOUTS[at.layout](at.random, at.rows, at.length), at.empty(at.rows, dtype=f32)
    kernel = at.launch(workload.row_sum, x, out, at.length, *x.stride(), at.tile, warps=4)
    return _case(kernel, [out], lambda x: x.sum(1), [x])


def argmax(at: _Setting) -> Case:
    x, out = at.random(), at.empty(at.rows, dtype=torch.int32)
    kernel = at.launch(kernels.row_argmax, x, out, at.length, at.tile)
    return _case(kernel, [out], lambda x: x.argmax(1), [x])


def softmax(at: _Setting) -> Case:
    x, out, ref = at.random(), at.empty(), at.empty()
    form = workload.softmax if at.tile >= at.length else kernels.looped_softmax
    kernel = at.launch(form, x, out, at.length, at.tile)
    return _case(kernel, [out], lambda x: x.softmax(1), [x], partial(torch.softmax, x, 1, out=ref))


def cumsum(at: _Setting) -> Case:
    x, out, ref = at.random(), at.empty(), at.empty()
    kernel = at.launch(workload.row_cumsum, x, out, at.length, False, at.tile)
    return _case(kernel, [out], lambda x: x.cumsum(1), [x], partial(torch.cumsum, x, 1, out=ref))


def _inverse_rms(x: Tensor) -> Tensor:
    return (x.square().mean(1) + _EPSILON).rsqrt()


def rms_forward(at: _Setting) -> Case:
    x, w, y, r = at.random(), at.random(at.length), at.empty(), at.empty(at.rows, dtype=f32)
    kernel = at.launch(kernels.rms_forward, x, w, y, r, at.length, _EPSILON, at.tile)

    def reference(x: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
        return F.rms_norm(x, w.shape, w, _EPSILON), _inverse_rms(x)

    return _case(kernel, [y, r], reference, [x, w], partial(F.rms_norm, x, w.shape, w, _EPSILON))


def rms_backward(at: _Setting) -> Case:
    each = cdiv(at.rows, 132)  # a program for each of an H100's multiprocessors
    parts = cdiv(at.rows, each)
    dy, x, w = at.random(), at.random(), at.random(at.length)
    r, dx, dw = _inverse_rms(x.float()), at.empty(), at.empty(parts, at.length, dtype=f32)
    arguments = dy, x, w, r, dx, dw, at.rows, at.length, each, at.tile
    kernel = at.launch(kernels.rms_backward, *arguments, grid=(parts,))

    def autograd(dy: Tensor, x: Tensor, w: Tensor) -> Call:
        leaves = x, w = x.detach().requires_grad_(), w.detach().requires_grad_()
        y = F.rms_norm(x, w.shape, w, _EPSILON)
        return partial(torch.autograd.grad, y, leaves, dy, retain_graph=True)

    def reference(dy: Tensor, x: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
        terms = dy * x * _inverse_rms(x)[:, None]
        return autograd(dy, x, w)()[0], torch.stack([part.sum(0) for part in terms.split(each)])

    return _case(kernel, [dx, dw], reference, [dy, x, w], autograd(dy, x, w))


def rotary(at: _Setting) -> Case:
    """A row is one token's heads, each a tile long."""
    heads, period = at.length // at.tile, min(at.rows, 2048)
    q, out = at.random(at.rows, heads, at.tile), at.empty(at.rows, heads, at.tile)
    angles = at.random(period, 1, at.tile // 2)
    cos, sin = angles.cos(), angles.sin()
    kernel = at.launch(kernels.rotary, q, cos, sin, out, period, heads, at.tile)
    position = torch.arange(at.rows, device=at.device) % period

    def reference(q: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        (a, b), cos, sin = q.chunk(2, -1), cos[position], sin[position]
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

    return _case(kernel, [out], reference, [q, cos, sin])


def cross_entropy(at: _Setting) -> Case:
    x, loss = at.random(), at.empty(at.rows, dtype=f32)
    labels = torch.randint(at.length, (at.rows,), device=at.device)
    kernel = at.launch(kernels.cross_entropy, x, labels, loss, at.length, at.tile)
    return _case(kernel, [loss], partial(F.cross_entropy, reduction="none"), [x, labels])


def scale_in_place(at: _Setting) -> Case:
    x = at.random()
    kernel = at.launch(kernels.scale_in_place, x, at.length, -1.0, at.tile)
    return _case(kernel, [x], torch.neg, [x], partial(x.mul_, -1.0))


def embedding(at: _Setting) -> Case:
    """A tile is square, unless it holds a whole row."""
    table, out, ref = at.random(), at.empty(), at.empty()
    index = torch.randperm(at.rows, device=at.device)
    height = 1 if at.tile >= at.length else at.tile
    grid = cdiv(at.rows, height), cdiv(at.length, at.tile)
    arguments = table, index, out, at.rows, at.length, height, at.tile
    kernel = at.launch(kernels.embedding, *arguments, grid=grid)
    rival = partial(torch.index_select, table, 0, index, out=ref)
    return _case(kernel, [out], lambda table, index: table[index], [table, index], rival)


def quantise(at: _Setting) -> Case:
    """A row is one group, which gets a scale of its own."""
    x, q, scales = at.random(), at.empty(dtype=torch.float8_e4m3fn), at.empty(at.rows, dtype=f32)
    kernel = at.launch(kernels.quantise, x, q, scales, at.length, warps=1)

    def reference(x: Tensor) -> tuple[Tensor, Tensor]:
        scales = x.abs().amax(1) / _FP8_MAX
        return x / scales[:, None], scales

    return _case(kernel, [q, scales], reference, [x], lambda: reference(x)[0].to(q.dtype))


def swiglu(at: _Setting) -> Case:
    a, b, out = at.random(), at.random(), at.empty()
    kernel = at.launch(kernels.swiglu, a, b, out, at.length, at.tile)
    return _case(kernel, [out], lambda a, b: F.silu(a).mul_(b), [a, b])


# fmt: off
_POINTS: dict[Callable[[_Setting], Case], list[_At]] = {
    add: [_At(4096, bf16, 128), _At(4096, f32, 16384), _At(4099, f32, 1024), _At(4099, bf16, 1024)],
    row_sum: [
        _At(1, f32, 32), _At(7, f32), _At(100, f16), _At(1000, f32), _At(1000, bf16, 64),
        _At(50257, bf16, 4096), _At(2**20, f32, 256), _At(2**20, bf16, 8192),
        _At(2**20 - 1, f16, 2048), _At(2**20, f32, 4096, rows=1), _At(65537, f32, 1024, rows=8),
        _At(1000, f16, layout="padded"), _At(4096, f32, 1024, layout="misaligned"),
        _At(2048, f32, 512, layout="stride 2"), _At(64, f32, layout="column-major"),
        _At(1000, bf16, 256, layout="column-major"),
    ],
    argmax: [_At(1024, f32)],
    softmax: [
        _At(3, f32), _At(64, bf16), _At(300, f32), _At(1024, f32), _At(1024, f16), _At(2049, bf16),
        _At(8192, bf16), _At(12345, f32), _At(32768, bf16), _At(32768, f32), _At(50257, bf16),
        _At(65536, f32), _At(2**18, bf16), _At(2**20, bf16, 8192), _At(100003, f32, 2048),
        _At(32000, f32, rows=4), _At(4096, bf16, rows=256),
    ],
    cumsum: [_At(17, f32), _At(1000, f32), _At(1024, f32), _At(5001, f32), _At(32768, f32)],
    rms_forward: [
        _At(128, f16), _At(768, bf16), _At(4096, bf16), _At(5120, bf16),
        _At(4096, bf16, rows=16),
    ],
    rms_backward: [_At(768, bf16), _At(4096, bf16), _At(5120, f32)],
    rotary: [_At(4096, f16, 128), _At(512, f32, 64)],
    cross_entropy: [
        _At(1000, f32), _At(32000, bf16), _At(50257, bf16, 4096), _At(128256, bf16, 32768),
    ],
    scale_in_place: [_At(32000, bf16), _At(50257, bf16, 4096)],
    embedding: [_At(128, bf16), _At(1000, f32), _At(4096, bf16, 128)],
    quantise: [_At(32, f16), _At(128, bf16)],
    swiglu: [_At(11008, bf16)],
}
# fmt: on


def cases(device: str, shrink: int) -> Cases:
    for make, points in _POINTS.items():
        for point in points:
            many = min(_ELEMENTS[device] // point.length, _MOST_ROWS) // shrink
            rows, tile = point.rows or max(many, 1), point.tile or next_power_of_2(point.length)
            at = _Setting(device, rows, point.length, point.dtype, tile, point.layout)
            details = f"tile {tile}" * bool(point.tile), f"rows {rows}" * bool(point.rows)
            yield label(make.__name__, at.length, at.dtype, *details, at.layout), partial(make, at)
