"""The choices of how to round, and of what to pad with."""

from enum import Enum


class RoundingMode(Enum):
    """How a result is rounded. Each operation takes only some of the modes."""

    RN = "nearest_even"
    RZ = "zero"
    RM = "negative_inf"
    RP = "positive_inf"
    RA = "nearest_away"
    FULL = "full"
    APPROX = "approx"
    RZI = "nearest_int_to_zero"


class PaddingMode(Enum):
    """What a load gives outside its array. `UNDETERMINED` gives zero here."""

    UNDETERMINED = "undetermined"
    ZERO = "zero"
    NEG_ZERO = "neg_zero"
    NAN = "nan"
    POS_INF = "pos_inf"
    NEG_INF = "neg_inf"
