"""Kernels that do one thing as fast as a device can. Axis 1 of a grid only repeats the work."""

# mypy: ignore-errors

import anytile.triton as triton
import anytile.triton.language as tl

CHAIN = 16


@triton.jit
def copy(source, target, blocks, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), blocks, tl.num_programs(0)):
        at = block * BLOCK + tl.arange(0, BLOCK)
        tl.store(target + at, tl.load(source + at))


@triton.jit
def read(source, target, blocks, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), blocks, tl.num_programs(0)):
        tl.store(target + block, tl.sum(tl.load(source + block * BLOCK + tl.arange(0, BLOCK))))


@triton.jit
def multiply_add(source, target, steps, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    x, factor = tl.load(source + at), tl.load(source)
    for _ in range(steps):
        for _ in tl.static_range(CHAIN):
            x = x * factor + factor
    tl.store(target + at, x)


@triton.jit
def dot(source, target, steps, N: tl.constexpr, PRECISION: tl.constexpr):
    at = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    a, b = tl.load(source + at), tl.load(source + N * N + at)
    total = tl.dot(a, b, input_precision=PRECISION)
    for _ in range(steps - 1):
        total = tl.dot(a, b, total, input_precision=PRECISION)
    tl.store(target + at, total)
