"""Counter-based random numbers: Philox 4x32 and 4x64 (Salmon et al., 2011)."""

import math
from typing import Any

from anytile import ir
from anytile.errors import CompileError
from anytile.triton._language.casts import integer
from anytile.triton._language.functions import cos, log, sin, sqrt
from anytile.triton._language.operators import maximum
from anytile.triton._language.tensors import builtin, static_int, tensor, to_tensor

Four = tuple[tensor, ...]

# By the width of a word: the two multipliers, then what the two keys grow by in a round.
_CONSTANTS = {
    32: (0xD2511F53, 0xCD9E8D57, 0x9E3779B9, 0xBB67AE85),
    64: (0xD2E7470EE14C6C93, 0xCA5A826395121157, 0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B),
}
# Just small enough to keep the largest signed word below 1.
_SCALES = {32: 2.0**-31 * (1 - 2.0**-24), 64: 2.0**-63 * (1 - 2.0**-23)}
_LEAST_UNIFORM = 1e-7


def _word_type(x: Any) -> ir.DType:
    if (dtype := to_tensor(x).dtype).primitive_bitwidth not in _CONSTANTS:
        raise CompileError(f"Philox needs 32 or 64 bits, not {dtype}", hint="cast to tl.int32")
    return ir.integer_type(dtype.primitive_bitwidth, signed=False)


@builtin
def philox_impl(c0: Any, c1: Any, c2: Any, c3: Any, k0: Any, k1: Any, n_rounds: int = 10) -> Four:
    word = _word_type(c0)
    a, b, c, d, key0, key1 = (
        ir.cast(integer(x, "a counter or key"), word) for x in (c0, c1, c2, c3, k0, k1)
    )
    first, second, growth0, growth1 = _CONSTANTS[word.bits]
    for _ in range(static_int(n_rounds, "n_rounds")):
        high_a, high_c = ir.elementwise("mulhi", a, first), ir.elementwise("mulhi", c, second)
        a, b, c, d = high_c ^ b ^ key0, c * second, high_a ^ d ^ key1, a * first
        key0, key1 = key0 + growth0, key1 + growth1
    return tuple(map(tensor, (a, b, c, d)))


@builtin
def philox(seed: Any, c0: Any, c1: Any, c2: Any, c3: Any, n_rounds: int = 10) -> Four:
    key, word = ir.cast(integer(seed, "the seed"), ir.U64), _word_type(c0)
    a, b, c, d = (tensor(ir.bitcast(to_tensor(x).handle, _word_type(x))) for x in (c0, c1, c2, c3))
    return philox_impl(a, b, c, d, tensor(key), tensor(key >> word.bits), n_rounds)


@builtin
def randint4x(seed: Any, offset: Any, n_rounds: int = 10) -> Four:
    counter = integer(offset, "the offset")
    zero = tensor(ir.constant(0, ir.U32, counter.shape))
    high = tensor(ir.cast(counter >> 32, ir.U32)) if counter.dtype.bits > 32 else zero
    return philox(seed, tensor(ir.cast(counter, ir.U32)), high, zero, zero, n_rounds)


@builtin
def randint(seed: Any, offset: Any, n_rounds: int = 10) -> tensor:
    return randint4x(seed, offset, n_rounds)[0]


@builtin
def uint_to_uniform_float(x: Any) -> tensor:
    """Maps random words to [0, 1)."""
    signed = ir.cast(integer(x, "the input"), ir.integer_type(_word_type(x).bits))
    return tensor(
        ir.cast(ir.select(signed < 0, ~signed, signed), ir.F32) * _SCALES[signed.dtype.bits]
    )


@builtin
def rand4x(seed: Any, offsets: Any, n_rounds: int = 10) -> Four:
    return tuple(map(uint_to_uniform_float, randint4x(seed, offsets, n_rounds)))


@builtin
def rand(seed: Any, offset: Any, n_rounds: int = 10) -> tensor:
    return rand4x(seed, offset, n_rounds)[0]


@builtin
def pair_uniform_to_normal(u1: Any, u2: Any) -> tuple[tensor, tensor]:
    """The Box-Muller transform."""
    logarithm: Any = log(maximum(u1, _LEAST_UNIFORM))
    radius: Any = sqrt(logarithm * -2.0)
    return radius * cos(u2 * math.tau), radius * sin(u2 * math.tau)


@builtin
def randn4x(seed: Any, offset: Any, n_rounds: int = 10) -> Four:
    uniform = rand4x(seed, offset, n_rounds)
    return *pair_uniform_to_normal(*uniform[:2]), *pair_uniform_to_normal(*uniform[2:])


@builtin
def randn(seed: Any, offset: Any, n_rounds: int = 10) -> tensor:
    return randn4x(seed, offset, n_rounds)[0]
