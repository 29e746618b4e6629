"""Random numbers for each thread: the streams of cuRAND's Philox-4x32-10."""

from __future__ import annotations

import math

from anytile import ir, numerics
from anytile.errors import CompileError
from anytile.tilelang._language.builder import Generator, current, new_variable
from anytile.tilelang._language.dtypes import BOOL, FLOAT32, FLOAT64, UINT32, UINT64, dtype
from anytile.tilelang._language.expr import Expr, apply, cast, formula
from anytile.tilelang._language.loops import (
    get_block_binding,
    get_thread_binding,
    get_thread_extent,
)

_PHILOX = "curandStatePhilox4_32_10_t"


def rng_init(
    seed: Expr | int, seq: Expr | int | None = None, off: Expr | int = 0, generator: str = _PHILOX
) -> None:
    """Starts the thread at number `off` of stream `seq`, which is by default its own."""
    builder = current()
    if generator != _PHILOX:
        raise CompileError(f"the generator {generator!r} is not supported", hint=f"use {_PHILOX!r}")
    if seq is None:
        seq = get_block_binding() * get_thread_extent() + get_thread_binding()
    if builder.generator is None:
        new = builder.kernel_variable
        spares = {kind: (new(BOOL), new(kind)) for kind in (FLOAT32, FLOAT64)}
        builder.generator = Generator(new(UINT64), new(UINT64), new(UINT64), spares)
    state = builder.generator
    for variable, value in ((state.seed, seed), (state.sequence, seq), (state.position, off)):
        builder.store(variable, value)
    for has_spare, _ in state.spares.values():
        builder.store(has_spare, False)


def _state() -> Generator:
    if (state := current().generator) is None:
        raise CompileError("T.rng_init must come first")
    return state


def _word_of_stream(seed: ir.Value, sequence: ir.Value, position: ir.Value) -> ir.Value:
    def halves(x: ir.Value) -> list[ir.Value]:
        return [ir.cast(x, ir.U32), ir.cast(x >> 32, ir.U32)]

    words = numerics.philox(halves(position >> 2) + halves(sequence), halves(seed))
    low, high = (ir.select(ir.equal(position & 1, 0), *words[i : i + 2]) for i in (0, 2))
    return ir.select(ir.equal(position & 2, 0), low, high)


def rng_rand() -> Expr:
    """The next 32 random bits."""
    builder, state = current(), _state()
    position = builder.let(state.position)
    builder.store(state.position, position + 1)
    return builder.let(formula(_word_of_stream, UINT32, state.seed, state.sequence, position))


def _open_unit(kind: dtype) -> Expr:
    """Uniform in (0, 1], from 32 bits for a float32 and 53 for a float64."""
    bits, unit = rng_rand(), 2.0**-32
    if kind is FLOAT64:
        bits, unit = cast(bits, UINT64) ^ cast(rng_rand(), UINT64) << 21, 2.0**-53
    return cast(bits, kind) * unit + unit / 2


def _normal(kind: dtype) -> Expr:
    """Box and Muller's method gives two at a time."""
    builder, (has_spare, spare) = current(), _state().spares[kind]
    result = new_variable(kind)
    builder.declare(result.attrs["buffer"])
    builder.store(result, spare)
    builder.store(has_spare, ~has_spare)
    with builder.when(has_spare):
        radius = builder.let(apply("sqrt", -2.0 * apply("log", _open_unit(kind))))
        angle = builder.let(_open_unit(kind) * math.tau)
        builder.store(result, radius * apply("sin", angle))
        builder.store(spare, radius * apply("cos", angle))
    return builder.let(result)


def rng_rand_float(bit: int = 32, dist: str = "uniform") -> Expr:
    """The next float of 32 or 64 bits: "uniform" in (0, 1], or standard "normal"."""
    if bit not in (32, 64) or dist not in ("uniform", "normal"):
        raise ValueError(f"there is no distribution {dist!r} of {bit} bits")
    if dist == "normal":
        return _normal(FLOAT32 if bit == 32 else FLOAT64)
    return _open_unit(FLOAT32) if bit == 32 else (cast(rng_rand(), FLOAT64) + 1.0) * 2.0**-32
