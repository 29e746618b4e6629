"""`anytile demo`: checks each example against NumPy, and times the two."""

import time
from collections.abc import Callable, Sequence

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Column, Table

from anytile.cli.demo import cutile_examples, tilelang_examples, triton_examples
from anytile.cli.demo.example import Example

EXAMPLES = (*triton_examples.EXAMPLES, *cutile_examples.EXAMPLES, *tilelang_examples.EXAMPLES)
_SHAPE = (4096, 4000)  # No tile size divides a row, so the masks matter.
_ROUNDS = 7


def _milliseconds(way: Callable[..., object], x: np.ndarray, out: np.ndarray) -> float:
    start = time.perf_counter()
    way(x, out)
    return (time.perf_counter() - start) * 1e3


def _agree(got: np.ndarray, want: np.ndarray, tolerance: float) -> bool:
    got, want = got.astype(np.float32), want.astype(np.float32)
    return bool(np.abs(got - want).max() <= tolerance * np.abs(want).max())


def run(examples: Sequence[Example] = EXAMPLES) -> bool:
    """Prints the table, and returns whether every kernel was right."""
    x = np.random.default_rng(0).standard_normal(_SHAPE, np.float32)
    figures = ("first call", "anytile", "NumPy", "speed-up")
    table = Table(
        "language",
        "kernel",
        "result",
        *(Column(name, justify="right") for name in figures),
        title=f"A {_SHAPE[0]} x {_SHAPE[1]} float32 NumPy array, on the CPU",
        caption=f"The first call compiles. The other times are medians of {_ROUNDS}.",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        collapse_padding=True,
    )
    all_right = True
    for example in examples:
        got, want = example.output(x), example.output(x)
        got.fill(np.nan)
        first = _milliseconds(example.kernel, x, got)
        rounds = [
            (_milliseconds(example.kernel, x, got), _milliseconds(example.numpy, x, want))
            for _ in range(_ROUNDS)
        ]
        ours, theirs = np.median(rounds, axis=0)
        right = _agree(got, want, example.tolerance)
        all_right &= right
        table.add_row(
            example.language,
            example.name,
            "[green]right" if right else "[red]WRONG",
            *(f"{figure:.1f} ms" for figure in (first, ours, theirs)),
            f"{theirs / ours:.1f} x",
        )
    Console().print(table)
    return all_right
