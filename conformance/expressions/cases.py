"""The expressions to compare: each form, over every choice of types and literals."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache, cached_property

import ml_dtypes
import numpy as np

Number = bool | int | float

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2"]
# NumPy has these. The values of a language's other types are not compared.
TYPES = ["bool", *INTEGERS, *FLOATS]
LANES = 256

_SMALL = [True, False, 0, 1, 3, -1, -4, 0.1, 2.0, -2.5]
_LARGE = [2**31 - 1, 2**31, -(2**31) - 1, 2**32, 2**63, 1e-8, 1e10, 1e-40, 1e40, math.inf]


@dataclass(frozen=True)
class Variable:
    """A value that only the device knows."""

    type: str

    def __str__(self) -> str:
        return self.type


@dataclass(frozen=True)
class Constant:
    """A number that has been given a type."""

    type: str
    value: Number

    def __str__(self) -> str:
        return f"{self.type}({self.value})"


@dataclass(frozen=True)
class Literal:
    value: Number
    type = "literal"

    def __str__(self) -> str:
        return f"({self.value})" if self.value < 0 else str(self.value)


Operand = Variable | Constant | Literal


class Kind(Enum):
    """Which of a form's values are compared, and how."""

    EXACT = auto()
    APPROXIMATE = auto()
    DIVISION = auto()  # but for an integer divisor of zero, and a quotient that overflows
    SHIFT = auto()  # but for a count that is negative, or the width or more
    POWER = auto()  # approximately
    TYPE_ONLY = auto()


@dataclass(frozen=True)
class Form:
    """An expression of `a`, `b`, `c` and the boolean `p`, or an augmented assignment to `a`."""

    text: str
    kind: Kind = Kind.EXACT
    over: tuple[Operand, ...] = ()  # if given, the only operands to try

    @cached_property
    def arity(self) -> int:
        return len(set(re.findall(r"\b[abc]\b", self.text)))

    @cached_property
    def name(self) -> str:
        """Its function or its operator, which `a += b` shares with `a + b`."""
        if call := re.match(r"[\w.]+(?=\()", self.text):
            return call[0]
        return re.sub(r"(?<=[^<>=!])=$|(?<=<<|>>)=$", "", self.text.strip("ab "))

    def source(self, name: str) -> str:
        is_augmented = self.text == f"a {self.name}= b"
        body = f"{self.text}\n    return a" if is_augmented else f"return {self.text}"
        return f"def {name}({', '.join('pabc'[: self.arity + 1])}):\n    {body}\n"


def forms(template: str, names: str, kind: Kind = Kind.EXACT) -> list[Form]:
    return [Form(template.format(name), kind) for name in names.split()]


OPERATORS = [
    *forms("{}a", "- + ~"),
    *forms("a {} b", "< <= > >= == !="),
    *(
        form
        for template in ("a {} b", "a {}= b")
        for signs, kind in [
            ("+ - * & | ^", Kind.EXACT),
            ("/ // %", Kind.DIVISION),
            ("<< >>", Kind.SHIFT),
            ("**", Kind.POWER),
        ]
        for form in forms(template, signs, kind)
    ),
]


@dataclass(frozen=True)
class Case:
    form: Form
    operands: tuple[Operand, ...]

    def __str__(self) -> str:
        return re.sub(r"\b[abc]\b", lambda x: str(self.operands["abc".index(x[0])]), self.form.text)

    @property
    def types(self) -> list[str]:
        """Of the operands that have one."""
        return [x.type for x in self.operands if not isinstance(x, Literal)]

    @property
    def literals(self) -> list[Number]:
        return [x.value for x in self.operands if isinstance(x, Literal)]

    @property
    def is_constant(self) -> bool:
        return not any(isinstance(x, Variable) for x in self.operands)


def _literals_beside(type: str) -> list[Literal]:
    edges: list[int] = []
    if type in INTEGERS:
        info = np.iinfo(type)
        edges = [info.min - 1, info.min, info.max, info.max + 1, info.bits - 1, info.bits]
    elif type in FLOATS:
        largest = int(min(float(ml_dtypes.finfo(type).max), 2**24))
        edges = [largest, 2 * largest + 1]
    return [*map(Literal, _SMALL), *map(Literal, dict.fromkeys([*_LARGE, *edges]))]


def _constants(type: str) -> list[Constant]:
    if type in INTEGERS:
        info = np.iinfo(type)
        return [Constant(type, x) for x in (3, -7 if info.min else 9, min(info.max, 2**63 - 1))]
    if type in FLOATS:
        return [Constant(type, 0.1), Constant(type, -3.0)]
    return [Constant(type, True)] if type == "bool" else []


def _operands(arity: int, types: Sequence[str]) -> Iterator[tuple[Operand, ...]]:
    variables = [Variable(type) for type in types]
    small = [*map(Literal, _SMALL)]
    if arity == 1:
        constants = [x for type in types for x in _constants(type)]
        yield from ((x,) for x in [*variables, *constants, *_literals_beside("bool")])
    elif arity == 2:
        yield from itertools.product(variables, repeat=2)
        yield from itertools.product([*small, Literal(9), Literal(-9)], repeat=2)
        for x in variables:
            constants = _constants(x.type)
            yield from itertools.product(constants, repeat=2)
            pairs = [
                *itertools.product([x], _literals_beside(x.type)),
                *itertools.product([x], [Constant("int32", 3), Constant("float16", 0.1)]),
                *itertools.product(constants, [Literal(2), Literal(-4), Literal(0.1)]),
            ]
            yield from pairs
            yield from (pair[::-1] for pair in pairs)
    else:
        for x in variables:
            for y in [*variables, *_literals_beside(x.type)]:
                yield from dict.fromkeys([(x, y, y), (y, x, x), (x, x, y)])


def cases(form: Form, types: Sequence[str]) -> list[Case]:
    chosen = itertools.product(form.over, repeat=form.arity)
    every = [Case(form, x) for x in (chosen if form.over else _operands(form.arity, types))]
    if form.kind not in (Kind.SHIFT, Kind.POWER):
        return every
    # An original may fold these with Python's integers, which would never end.
    return [x for x in every if not (x.is_constant and x.operands[-1].value > 64)]


@cache
def samples(type: str, position: int) -> np.ndarray:
    """A variable's value in each lane. Positions 0 and 1 meet in every pair of values."""
    if type in INTEGERS:
        low, high = np.iinfo(type).min, np.iinfo(type).max
        whole = [0, 1, 2, 3, 5, 8, 9, 100, high // 2 + 1, high - 1, high, low, low + 1, -1, -4, -7]
        values = np.array([x % 2**64 for x in whole], np.uint64).astype(type)
    elif type in FLOATS:
        info = ml_dtypes.finfo(type)
        ends = [float(info.smallest_normal), float(info.max), math.inf, math.nan]
        real = [0, 1, -1, 0.5, 0.1, -0.3, 2, 2.5, -2.5, 3, 7, 100.7, *ends]
        values = np.array(real).astype(type)
    else:
        values = np.arange(16) % 2 == 1
    row, column = np.divmod(np.arange(LANES), 16)
    return values[[row, column, (row + 3 * column) % 16, (row + column) % 16][position]]


CONDITION = samples("bool", 3)
