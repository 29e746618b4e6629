"""Counter-based random numbers, from Philox."""

import math

from anytile import ir, numerics
from anytile.errors import CompileError
from anytile.triton._language.casts import integer
from anytile.triton._language.functions import cos, log, sin, sqrt
from anytile.triton._language.operators import maximum, mul
from anytile.triton._language.tensors import builtin, static_int, tensor, to_tensor

Word = tensor | int
Four = tuple[tensor, ...]

# Just small enough to keep the largest signed word below 1.
_SCALES = {32: 2.0**-31 * (1 - 2.0**-24), 64: 2.0**-63 * (1 - 2.0**-23)}
_LEAST_UNIFORM = 1e-7


def _word_type(x: Word) -> ir.DType:
    if (dtype := to_tensor(x).dtype).primitive_bitwidth not in _SCALES:
        raise CompileError(f"Philox needs 32 or 64 bits, not {dtype}", hint="cast to tl.int32")
    return ir.integer_type(dtype.primitive_bitwidth, signed=False)


@builtin
def philox_impl(
    c0: Word, c1: Word, c2: Word, c3: Word, k0: Word, k1: Word, n_rounds: int = 10
) -> Four:
    """Four random words, from the four words of a Philox counter and the two of its key."""
    word = _word_type(c0)
    words = [ir.cast(integer(x, "a counter or key"), word) for x in (c0, c1, c2, c3, k0, k1)]
    rounds = static_int(n_rounds, "n_rounds")
    return tuple(map(tensor, numerics.philox(words[:4], words[4:], rounds)))


@builtin
def philox(seed: Word, c0: Word, c1: Word, c2: Word, c3: Word, n_rounds: int = 10) -> Four:
    """Four random words, from a seed and the four words of a Philox counter."""
    key, word = ir.cast(integer(seed, "the seed"), ir.U64), _word_type(c0)
    a, b, c, d = (tensor(ir.bitcast(to_tensor(x).handle, _word_type(x))) for x in (c0, c1, c2, c3))
    return philox_impl(a, b, c, d, tensor(key), tensor(key >> word.bits), n_rounds)


@builtin
def randint4x(seed: Word, offset: Word, n_rounds: int = 10) -> Four:
    """Four tiles of random 32-bit words, for the cost of one. Each has the shape of `offset`."""
    counter = integer(offset, "the offset")
    zero = tensor(ir.constant(0, ir.U32, counter.shape))
    high = tensor(ir.cast(counter >> 32, ir.U32)) if counter.dtype.bits > 32 else zero
    return philox(seed, tensor(ir.cast(counter, ir.U32)), high, zero, zero, n_rounds)


@builtin
def randint(seed: Word, offset: Word, n_rounds: int = 10) -> tensor:
    """A random 32-bit word for each `offset`. The same seed and offset give the same word."""
    return randint4x(seed, offset, n_rounds)[0]


@builtin
def uint_to_uniform_float(x: Word) -> tensor:
    """Maps random words to [0, 1)."""
    signed = ir.cast(integer(x, "the input"), ir.integer_type(_word_type(x).bits))
    return tensor(
        ir.cast(ir.select(signed < 0, ~signed, signed), ir.F32) * _SCALES[signed.dtype.bits]
    )


@builtin
def rand4x(seed: Word, offsets: Word, n_rounds: int = 10) -> Four:
    """Four tiles of uniform floats in [0, 1), for the cost of one."""
    return tuple(map(uint_to_uniform_float, randint4x(seed, offsets, n_rounds)))


@builtin
def rand(seed: Word, offset: Word, n_rounds: int = 10) -> tensor:
    """A uniform float32 in [0, 1) for each `offset`. The same seed and offset give the same."""
    return rand4x(seed, offset, n_rounds)[0]


@builtin
def pair_uniform_to_normal(u1: tensor, u2: tensor) -> tuple[tensor, tensor]:
    """The Box-Muller transform."""
    radius = sqrt(mul(log(maximum(u1, _LEAST_UNIFORM)), -2.0))
    angle = mul(u2, math.tau)
    return mul(radius, cos(angle)), mul(radius, sin(angle))


@builtin
def randn4x(seed: Word, offset: Word, n_rounds: int = 10) -> Four:
    """Four tiles of floats from the standard normal distribution, for the cost of one."""
    uniform = rand4x(seed, offset, n_rounds)
    return *pair_uniform_to_normal(*uniform[:2]), *pair_uniform_to_normal(*uniform[2:])


@builtin
def randn(seed: Word, offset: Word, n_rounds: int = 10) -> tensor:
    """A float32 from the standard normal distribution for each `offset`, as in `rand`."""
    return randn4x(seed, offset, n_rounds)[0]
