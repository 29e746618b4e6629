"""Private. Formulas that the languages share, built from the IR's elementwise operations."""

from anytile.numerics.bits import (
    copysign,
    is_finite,
    ldexp,
    logb,
    nextafter,
    round_half_away,
    signed_bits,
)
from anytile.numerics.random import philox
from anytile.numerics.rounding import directed, integer_to_float
from anytile.numerics.small_floats import E2M1, E4M3B8, E4M3B15, E5M2B16, E8M0, UE5M3, round_to_tf32
