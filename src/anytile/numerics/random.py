"""The counter-based generators Philox 4x32 and 4x64 (Salmon et al., 2011)."""

from collections.abc import Sequence

from anytile import ir

# By the type of a word: the two multipliers, then what the two keys grow by in a round.
_CONSTANTS = {
    ir.U32: (0xD2511F53, 0xCD9E8D57, 0x9E3779B9, 0xBB67AE85),
    ir.U64: (0xD2E7470EE14C6C93, 0xCA5A826395121157, 0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B),
}


def philox(
    counter: Sequence[ir.Value], key: Sequence[ir.Value], rounds: int = 10
) -> Sequence[ir.Value]:
    """Four random words, from the four of `counter` and the two of `key`."""
    (a, b, c, d), (key0, key1) = counter, key
    first, second, growth0, growth1 = _CONSTANTS[a.dtype]
    for _ in range(rounds):
        high_a, high_c = ir.elementwise("mulhi", a, first), ir.elementwise("mulhi", c, second)
        a, b, c, d = high_c ^ b ^ key0, c * second, high_a ^ d ^ key1, a * first
        key0, key1 = key0 + growth0, key1 + growth1
    return a, b, c, d
