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

Gpu = cuda.Backend | None

_BLOCK, _LANES = 4096, 1024
# Less would measure the cost of a launch, and more is far past every cache.
_LEAST_BYTES, _LEAST_GPU_BYTES, _MOST_BYTES = 1 << 20, 1 << 24, 1 << 28
_GPU_TRAFFIC = 1 << 32  # of one launch, which passes over its arrays again and again
_SECONDS, _LEAST_RUNS = 0.03, 4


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
    with _zeros(gpu, ir.F32, count) as (low, high), _zeros(gpu, ir.F32, count // 1024) as (sums, _):
        whole = low._replace(high=high.high, shape=(2 * count,))
        copy, read = (
            kernels.copy[count // _BLOCK, repeats],
            kernels.read[2 * count // _BLOCK, repeats],
        )
        copying, reading = (
            _least_seconds(gpu, lambda: copy(low, high, _BLOCK)),
            _least_seconds(gpu, lambda: read(whole, sums, _BLOCK)),
        )
    return copying / (size * repeats), reading / (size * repeats)


def arithmetic_speed(gpu: Gpu, unit: Unit) -> float:
    """In operations a second, where a multiply-add is two. A dot may use the vector units."""
    vector = Unit(False, ir.F64 if unit.dtype is ir.F64 else ir.F32)
    return max(_arithmetic_speed(gpu, x) for x in (unit, vector))


@cache
def _arithmetic_speed(gpu: Gpu, unit: Unit) -> float:
    programs = 16 * (gpu.card.multiprocessors if gpu else thread_count())
    side = 64 if gpu and unit.dtype.bits >= 32 and unit.precision != "tf32" else 128
    steps = (16 if unit.is_dot else 128) * (16 if gpu else 1)
    with _zeros(gpu, unit.dtype, 2 * side * side) as arrays:
        if unit.is_dot:
            launch = partial(kernels.dot[(programs,)], *arrays, steps, side, unit.precision)
            each = 2 * side**3
        else:
            launch = partial(kernels.multiply_add[(programs,)], *arrays, steps, _LANES)
            each = 2 * kernels.CHAIN * _LANES
        return programs * steps * each / _least_seconds(gpu, launch)
