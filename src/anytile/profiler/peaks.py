"""Measures how fast this machine moves memory and does arithmetic."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from time import perf_counter

from anytile import cuda, ir
from anytile.cpu.threads import aligned_bytes, thread_count
from anytile.cuda.driver.api import checked
from anytile.profiler import peak_kernels as kernels
from anytile.profiler.survey import Unit
from anytile.runtime import HOST, Array, context
from anytile.triton import JITFunction

Gpu = cuda.Backend | None

_BLOCK, _LANES = 4096, 1024
# Less would measure the cost of a launch, and more is far past every cache.
_LEAST_BYTES, _LEAST_GPU_BYTES, _MOST_BYTES = 1 << 20, 1 << 24, 1 << 28
_GPU_TRAFFIC = 1 << 32  # of one launch, which passes over its arrays again and again
_SECONDS, _LEAST_RUNS = 0.02, 3


@contextmanager
def _zeros(gpu: Gpu, dtype: ir.DType, count: int) -> Iterator[tuple[Array, Array]]:
    """Two arrays of `count` elements, one straight after the other."""

    def halves(address: int, device: int) -> tuple[Array, Array]:
        first, second = (
            Array(at, at, at + size, True, device, dtype, (count,), (1,))
            for at in (address, address + size)
        )
        return first, second

    size = count * dtype.size
    if not gpu:
        memory, address = aligned_bytes(2 * size)
        memory[:] = 0
        yield halves(address, HOST)
        return
    with gpu.card.current() as api:
        address = int(checked(api.cuMemAlloc(2 * size), "allocating memory to measure the GPU"))
        try:
            api.cuMemsetD8(address, 0, 2 * size)
            yield halves(address, cuda.device_of(address))
        finally:
            api.cuMemFree(address)


def _least_seconds(gpu: Gpu, launch: Callable[[], object]) -> float:
    def seconds() -> float:
        before = perf_counter()
        launch()
        if gpu:
            gpu.synchronize_all()
        return perf_counter() - before

    with context.plainly():
        seconds()
        times = [seconds()]
        while len(times) < _LEAST_RUNS or sum(times) < _SECONDS:
            times.append(seconds())
    return min(times)


def _grids(gpu: Gpu, programs: int) -> tuple[int, ...]:
    """On a busy machine, one thread may be faster than several that wait for each other."""
    return (programs,) if gpu else (programs, 1)


def memory_speed(gpu: Gpu, read: int, written: int) -> float:
    """In bytes a second, for about so many bytes read and written, which may fit in a cache."""
    size = min(max(read + written, _LEAST_GPU_BYTES if gpu else _LEAST_BYTES), _MOST_BYTES)
    copying, reading = _seconds_for_a_byte(gpu, 1 << round(math.log2(size)))
    reading = min(reading, copying)
    writing = 2 * copying - reading
    return (read + written) / (read * reading + written * writing)


@cache
def _seconds_for_a_byte(gpu: Gpu, size: int) -> tuple[float, float]:
    """Of a copy, which reads half of `size` and writes the other, and of reading it all."""
    count, repeats = size // 8, _GPU_TRAFFIC // size if gpu else 1

    def seconds(kernel: JITFunction, source: Array, target: Array) -> float:
        blocks = source.shape[0] // _BLOCK
        launches = (kernel[x, repeats] for x in _grids(gpu, blocks))
        times = (_least_seconds(gpu, partial(x, source, target, blocks, _BLOCK)) for x in launches)
        return min(times) / (size * repeats)

    with _zeros(gpu, ir.F32, count) as (low, high), _zeros(gpu, ir.F32, count // 1024) as (sums, _):
        whole = low._replace(high=high.high, shape=(2 * count,))
        return seconds(kernels.copy, low, high), seconds(kernels.read, whole, sums)


def arithmetic_speed(gpu: Gpu, unit: Unit) -> float:
    """In operations a second, where a multiply-add is two. A dot may use the vector units."""
    vector = Unit(False, ir.F64 if unit.dtype is ir.F64 else ir.F32)
    return max(_arithmetic_speed(gpu, x) for x in (unit, vector))


@cache
def _arithmetic_speed(gpu: Gpu, unit: Unit) -> float:
    programs = 16 * (gpu.card.multiprocessors if gpu else thread_count())
    side = 64 if gpu and unit.dtype.bits >= 32 and unit.precision != "tf32" else 128
    steps = (16 if unit.is_dot else 128) * (16 if gpu else 1)
    kernel: JITFunction = kernels.dot if unit.is_dot else kernels.multiply_add
    constants = (side, unit.precision) if unit.is_dot else (_LANES,)
    each = 2 * steps * (side**3 if unit.is_dot else kernels.CHAIN * _LANES)
    with _zeros(gpu, unit.dtype, 2 * side * side) as arrays:
        return max(
            x * each / _least_seconds(gpu, partial(kernel[(x,)], *arrays, steps, *constants))
            for x in _grids(gpu, programs)
        )
