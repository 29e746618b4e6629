"""Describes test cases, and lists those that most problems share."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from anytile.judge.catalog import DTYPES

Array = np.ndarray
Shape = tuple[int, ...]
Values = Callable[[np.random.Generator, Shape], Array]
Layout = Literal["contiguous", "transposed", "sliced"]

TILE_SIZES = (32, 64, 128, 256, 512, 1024)
TIMED = "the large case that is timed"


def normal(mean: float = 0, deviation: float = 1) -> Values:
    return lambda random, shape: mean + deviation * random.standard_normal(shape, np.float32)


def uniform(low: float, high: float) -> Values:
    return lambda random, shape: random.uniform(low, high, shape)


@dataclass(frozen=True)
class Case:
    """`about` tells the user what is special in it. Inputs that `values` lacks are `normal()`."""

    about: str
    sizes: Mapping[str, int]
    dtype: str = "float32"
    tile_size: int | None = None
    layout: Layout = "contiguous"
    values: Mapping[str, Values] = field(default_factory=dict)
    passes: int | None = None  # how many times the kernels may read each input element

    def shape(self, axes: Sequence[str]) -> Shape:
        return tuple(self.sizes[axis] for axis in axes)


def vector_case(
    about: str,
    n: int,
    dtype: str = "float32",
    tile_size: int | None = 32,
    layout: Layout = "contiguous",
    **values: Values,
) -> Case:
    return Case(about, {"n": n}, dtype, tile_size, layout, values)


def vector_cases(**values: Values) -> list[Case]:
    """For vectors that have a program for each tile."""
    cases = [
        vector_case("no elements", 0),
        vector_case("one element", 1),
        vector_case("exactly one tile", 32),
        vector_case("one element more than a tile", 33),
        vector_case("a slice of a longer vector", 5, layout="sliced"),
        vector_case("a slice of a longer vector", 71, "float16", layout="sliced"),
        vector_case("many tiles", 70_001),
        *(
            vector_case("several tiles and a tail", 2_501, dtype, tile_size)
            for dtype, tile_size in itertools.product(DTYPES, TILE_SIZES)
        ),
    ]
    return [replace(case, values=values) for case in cases]


def vector_benchmark(on_gpu: bool) -> Case:
    return vector_case(TIMED, 1 << (25 if on_gpu else 23), tile_size=1024)


def row_case(
    about: str,
    rows: int,
    cols: int,
    dtype: str = "float32",
    tile_size: int | None = 32,
    layout: Layout = "contiguous",
    **values: Values,
) -> Case:
    return Case(about, {"rows": rows, "cols": cols}, dtype, tile_size, layout, values)


def row_cases() -> list[Case]:
    """For a matrix `x` whose rows are walked in tiles.

    A new size or stride may cost the submission a compilation, so the cases share most of theirs.
    """
    return [
        row_case("no rows", 0, 5),
        row_case("no columns", 3, 0),
        row_case("no rows and no columns", 0, 0, "float16"),
        row_case("no columns", 2, 0, "bfloat16", 64),
        row_case("one column", 3, 1),
        row_case("rows shorter than a tile", 2, 3),
        row_case("negative values", 2, 5, x=uniform(-9, -1)),
        row_case("positive values", 2, 5, x=uniform(1, 9)),
        row_case("one element more than a tile", 2, 33),
        row_case("rows of exactly one tile", 3, 32),
        row_case("rows of exactly three tiles", 3, 96),
        row_case("a slice of a larger matrix", 2, 3, layout="sliced"),
        row_case("a transposed matrix", 2, 3, layout="transposed"),
        row_case("a slice of a larger matrix", 5, 71, "float16", layout="sliced"),
        row_case("a transposed matrix", 5, 71, "bfloat16", layout="transposed"),
        row_case("many rows", 1031, 37),
        row_case("very long rows", 2, 40_003, tile_size=1024),
        *(
            row_case("several tiles and a tail", 3, 2_501, dtype, tile_size)
            for dtype, tile_size in itertools.product(DTYPES, TILE_SIZES)
        ),
    ]


def exponent_cases() -> list[Case]:
    """Rows whose exponentials must be taken from their maximum."""

    def ramp(first: float, last: float) -> Values:
        return lambda random, shape: np.linspace(first, last, shape[1]) + random.random(shape)

    return [
        row_case("large values", 2, 5, x=normal(1000)),
        row_case("very negative values", 2, 5, x=normal(-1000)),
        row_case("values far apart", 3, 37, x=normal(0, 100)),
        row_case("large values", 2, 71, "float16", x=normal(300, 3)),
        row_case("values that rise along the row", 2, 301, x=ramp(-150, 150)),
        row_case("values that fall along the row", 2, 301, x=ramp(150, -150)),
    ]


def moment_cases() -> list[Case]:
    """Rows whose squares are hard to add up."""
    return [
        row_case("equal values", 2, 5, x=uniform(3, 3)),
        row_case("zeros", 2, 5, x=uniform(0, 0)),
        row_case("small values", 2, 5, x=normal(0, 2e-3)),
        row_case("squares beyond float16", 2, 5, "float16", x=normal(0, 5e3)),
        row_case("values beyond float16", 2, 5, "bfloat16", x=normal(0, 1e7)),
        row_case("a mean far larger than the spread", 5, 7, x=normal(1e4)),
        row_case("a mean far larger than the spread", 5, 301, x=normal(1e4)),
        row_case("a long sum of one sign", 2, 2_501, "float16", x=uniform(0.5, 1.5)),
        row_case("a long sum of one sign", 2, 2_501, "bfloat16", x=uniform(0.5, 1.5)),
    ]


def counted_case(passes: int) -> Case:
    return replace(row_case("its loads are counted", 2, 1_501, tile_size=128), passes=passes)


def row_benchmark(on_gpu: bool) -> Case:
    return row_case(TIMED, 8192 if on_gpu else 2048, 4096, tile_size=1024)


def matmul_cases() -> list[Case]:
    """For `a` of m by k and `b` of k by n."""

    def case(
        about: str,
        m: int,
        k: int,
        n: int,
        dtype: str = "float32",
        layout: Layout = "contiguous",
        **rest: Values,
    ) -> Case:
        return Case(about, {"m": m, "k": k, "n": n}, dtype, None, layout, rest)

    positive, large = uniform(0.5, 1.5), uniform(1e5, 1e6)
    return [
        case("no rows", 0, 3, 5),
        case("no columns", 3, 5, 0, "float16"),
        case("an empty inner dimension", 3, 0, 5),
        case("one element", 1, 1, 1),
        case("smaller than a tile", 3, 5, 7),
        case("values beyond float16", 3, 5, 7, a=large),
        case("slices of larger matrices", 3, 5, 7, layout="sliced"),
        case("transposed matrices", 3, 5, 7, layout="transposed"),
        case("slices of larger matrices", 37, 70, 69, "float16", layout="sliced"),
        case("transposed matrices", 69, 70, 37, "bfloat16", layout="transposed"),
        case("whole tiles", 256, 128, 256, "float16"),
        case("a tall result", 1_157, 19, 133, "float16"),
        case("a wide result", 133, 19, 1_157, "float16"),
        *(case("a tail on every axis", 131, 147, 261, dtype) for dtype in DTYPES),
        *(case("long sums of one sign", 5, 2_051, 7, x, a=positive, b=positive) for x in DTYPES),
    ]


def matmul_benchmark(on_gpu: bool) -> Case:
    size, dtype = (4096, "float16") if on_gpu else (1024, "float32")
    return Case(TIMED, dict.fromkeys("mkn", size), dtype)
