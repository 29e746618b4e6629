"""The problems, each with the tile sizes that its kernels are tuned over."""

import importlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
import triton.language as tl
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.case import Call, against_float64, label
from benchmarks.peak import attention_kernels as attention
from benchmarks.peak import matmul_kernels
from benchmarks.suites import dot_kernels, dots

f32, f16, bf16, fp8 = torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn

LANGUAGES = "triton", "cutile", "tilelang"
# As in the FlashAttention papers: the tokens of a batch, and the width of all its heads.
_TOKENS, _WIDTH = 16384, 2048
_LENGTHS = 1024, 2048, 4096, 8192, 16384
_BACK_ENDS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FlashAttention-2": SDPBackend.FLASH_ATTENTION}

# By the size of a head: the two sides of a tile of scores, warps and stages.
_FORWARD_TILES = {
    64: [(128, 128, 8, 3), (128, 64, 4, 3), (64, 128, 4, 3)],
    128: [(128, 128, 8, 3), (128, 64, 8, 3), (64, 64, 4, 3)],
    256: [(128, 64, 8, 2), (128, 128, 8, 1), (64, 64, 4, 2)],
}
_BACKWARD_TILES = {
    64: [(128, 128, 8, 2), (128, 64, 8, 3), (64, 64, 4, 3)],
    128: [(128, 64, 8, 3), (128, 32, 8, 3), (64, 64, 4, 2)],
}

Tile = tuple[int, int, int, int]
Step = dict[str, Call]  # the ways to launch one kernel


@dataclass
class Problem:
    methods: dict[str, list[Step]]  # each is a sequence of kernels that solves it
    rivals: dict[str, Call]
    check: Callable[[Call], Callable[[], bool]]
    flops: int


Problems = Iterator[tuple[str, str, Callable[[], Problem]]]  # by their groups and names


def _random(device: str, dtype: torch.dtype, *shape: int) -> Tensor:
    return torch.randn(shape, device=device).to(dtype)


def _matmul(device: str, language: str, dtype: torch.dtype, m: int, n: int, k: int) -> Problem:
    a = _random(device, dtype, m, k)
    b = _random(device, dtype, k, n) if a.itemsize == 2 else _random(device, dtype, n, k).T
    out = torch.empty(m, n, device=device, dtype=f16 if dtype == fp8 else dtype)

    def launch(bm: int, bn: int, bk: int) -> Call:
        if language == "triton":
            kernel, rest = matmul_kernels.matmul[m // bm, n // bn], (*b.stride(), bm, bn, bk)
            return partial(kernel, a, b, out, m, n, k, *rest, num_warps=8, num_stages=3)
        kernels = importlib.import_module(f"benchmarks.workloads.{language}_kernels")
        if language == "tilelang":
            return partial(kernels.matmul(m, n, k, bm, bn, bk, label(dtype)), a, b, out)
        stream = torch.cuda.current_stream() if a.is_cuda else None
        grid, arguments = (n // bn, m // bm), (a, b, out, bm, bn, bk)
        return partial(kernels.ct.launch, stream, grid, kernels.matmul, arguments)

    def in_groups(bm: int, bn: int, bk: int) -> Call:
        rest = m, n, k, *a.stride(), *b.stride(), bm, bn, bk, tl.float32
        kernel = dot_kernels.wrapped_matmul[(m // bm * (n // bn),)]
        return partial(kernel, a, b, out, *rest, num_warps=8, num_stages=3)

    tiles = [(*sides, 128 // a.itemsize) for sides in ((128, 256), (256, 128), (128, 128))]
    check = partial(
        against_float64,
        outputs=[out],
        reference=lambda a, b: a.double() @ b.double(),
        inputs=[a, b],
        tolerance=dots.GPU_TOLERANCES.get(dtype),
    )
    step = {"x".join(map(str, tile)): launch(*tile) for tile in tiles}
    if language == "triton":  # With the tutorial's order of programs, which suits L2.
        step |= {
            f"{name} in groups": in_groups(*x) for name, x in zip(list(step), tiles, strict=True)
        }
    return Problem({"": [step]}, {"cuBLAS": dots.torch_matmul(a, b, out)}, check, 2 * m * n * k)


class _Attention:
    def __init__(self, device: str, shrink: int, length: int, head: int, is_causal: bool) -> None:
        self.length, self.head, self.is_causal = length, head, is_causal
        shape = max(_TOKENS // length // shrink, 1), max(_WIDTH // head // shrink, 1), length, head
        self.q, self.k, self.v, self.out, self.do = (_random(device, f16, *shape) for _ in range(5))
        self.lse = torch.empty(shape[:3], device=device)
        self.heads, self.sizes = shape[0] * shape[1], (length, head**-0.5, head, is_causal)
        self.flops = 4 * self.heads * length**2 * head // (2 if is_causal else 1)

    def _step(self, kernel: Any, tiles: Sequence[Tile], arrays: list[Tensor], *rest: bool) -> Step:
        def launch(own: int, step: int, warps: int, stages: int) -> Call:
            grid, options = (
                (self.length // own, self.heads),
                {"num_warps": warps, "num_stages": stages},
            )
            return partial(kernel[grid], *arrays, *self.sizes, own, step, *rest, **options)

        return {f"{tile[0]}x{tile[1]}": launch(*tile) for tile in tiles}

    def _forward_step(self) -> Step:
        arrays, tiles = [self.q, self.k, self.v, self.out, self.lse], _FORWARD_TILES[self.head]
        even = [tile for tile in tiles if self.is_causal and tile[0] >= tile[1]]
        in_two = self._step(attention.forward, even, arrays, True)
        step = self._step(attention.forward, tiles, arrays, False)
        return step | {f"{name} in two loops": call for name, call in in_two.items()}

    def _attend(self, *inputs: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(*inputs, is_causal=self.is_causal)

    def _gradients(self, q: Tensor, k: Tensor, v: Tensor, do: Tensor) -> Call:
        leaves = [x.detach().requires_grad_() for x in (q, k, v)]
        return partial(torch.autograd.grad, self._attend(*leaves), leaves, do, retain_graph=True)

    def _exact_gradients(
        self, q: Tensor, k: Tensor, v: Tensor, do: Tensor, out: Tensor
    ) -> list[Tensor]:
        """The forward pass's rounded output is one of the backward pass's inputs."""
        scale = self.head**-0.5
        scores = q @ k.mT * scale
        if self.is_causal:
            scores += torch.full_like(scores[0], -torch.inf).triu_(1)
        p = scores.softmax(-1)
        ds = (do @ v.mT).sub_((out * do).sum(-1, keepdim=True)).mul_(p)
        return [ds @ k * scale, ds.mT @ q * scale, p.mT @ do]

    def _check(self, outputs: list[Tensor], reference: Callable, inputs: list[Tensor]) -> Callable:
        """Of the first and the last head, as all heads in float64 would take minutes."""

        def ends(arrays: list[Tensor]) -> list[Tensor]:
            return [x.flatten(0, 1)[:: max(self.heads - 1, 1)] for x in arrays]

        return partial(
            against_float64, outputs=ends(outputs), reference=reference, inputs=ends(inputs)
        )

    def forward(self) -> Problem:
        def rival(back_end: SDPBackend) -> Tensor:
            with sdpa_kernel(back_end):
                return self._attend(*inputs)

        inputs = [self.q, self.k, self.v]
        rivals = {name: partial(rival, x) for name, x in _BACK_ENDS.items()}
        check = self._check([self.out], self._attend, inputs)
        return Problem({"": [self._forward_step()]}, rivals, check, self.flops)

    def backward(self) -> Problem:
        def rival(back_end: SDPBackend) -> Call:
            with sdpa_kernel(back_end):
                return self._gradients(*inputs)

        def prepare(zeros: bool) -> Step:
            kernel = attention.prepare_backward[(delta.numel() // 64,)]
            return {"": partial(kernel, self.out, self.do, delta, sums, self.head, zeros)}

        next(iter(self._forward_step().values()))()
        inputs, tiles = [self.q, self.k, self.v, self.do], _BACKWARD_TILES[self.head]
        delta, sums = torch.empty_like(self.lse), torch.empty_like(self.q, dtype=f32)
        dq, dk, dv = (torch.empty_like(self.q) for _ in range(3))
        given = [*inputs, self.lse, delta]
        keys = partial(self._step, attention.key_gradients, tiles, [*given, sums, dk, dv])
        queries = self._step(attention.query_gradients, tiles, [*given, dq])
        finish = attention.finish_backward[(dq.numel() // 2048,)]
        methods = {
            "two passes": [prepare(False), keys(False), queries],
            "atomics": [
                prepare(True),
                keys(True),
                {"": partial(finish, sums, dq, self.sizes[1], 2048)},
            ],
        }
        rivals = {name: rival(x) for name, x in _BACK_ENDS.items() if self.q.is_cuda}
        check = self._check([dq, dk, dv], self._exact_gradients, [*inputs, self.out])
        return Problem(methods, rivals, check, self.flops * 5 // 2)


def problems(device: str, shrink: int = 1, languages: Sequence[str] = LANGUAGES) -> Problems:
    def matmul(language: str, dtype: torch.dtype, *shape: int) -> tuple[str, Callable[[], Problem]]:
        name = label("matmul", "x".join(map(str, shape)), dtype, language)
        return name, partial(_matmul, device, language, dtype, *(x // shrink for x in shape))

    def attend(way: Callable[[_Attention], Problem], length: int, *rest: int) -> Problem:
        return way(_Attention(device, shrink, length // shrink, *rest))

    for language, size, dtype in itertools.product(languages, (4096, 8192), (f16, bf16)):
        yield "square matmuls", *matmul(language, dtype, size, size, size)
    yield "other matmuls", *matmul("triton", f16, 8192, 8192, 512)
    yield from (("other matmuls", *matmul("triton", x, 4096, 4096, 4096)) for x in (fp8, f32))
    for way, heads, lengths in (
        (_Attention.forward, _FORWARD_TILES, _LENGTHS),
        (_Attention.backward, _BACKWARD_TILES, _LENGTHS[::2]),
    ):
        for head, is_causal, length in itertools.product(heads, (False, True), lengths):
            name = label(way.__name__, f"{length}x{head}", "causal" if is_causal else "")
            yield f"attention {way.__name__}", name, partial(attend, way, length, head, is_causal)
