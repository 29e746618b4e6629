"""Makes a case of given values: a problem's example, or what the user typed. It is only data."""

import ast
import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import ml_dtypes
import numpy as np

from anytile.judge import Misuse
from anytile.judge.cases import Array, Case, Values
from anytile.judge.catalog import DTYPES, Problem

MOST_ELEMENTS = 1 << 22

_NAME = re.compile(r"(?:^|[\s,;]+)(?:--([a-zA-Z][\w-]*)(?:\s*=|\s|$)|([a-zA-Z][\w-]*)\s*=)")
_SHORT_DTYPES = {
    **dict.fromkeys(("fp32", "f32", "float"), "float32"),
    **dict.fromkeys(("fp16", "f16", "half"), "float16"),
    "bf16": "bfloat16",
}
_ARRAY_FORMS = 'write it like [[1, 2], [3, 4.5]] or {"shape": [2, 40], "fill": 1}'


def examples(problem: Problem) -> list[Case]:
    return [_case(problem, f"example {i}", x) for i, x in enumerate(problem.examples, 1)]


def parse(problem: Problem, words: Sequence[str]) -> Case:
    """`words` hold `NAME=VALUE` or `--NAME VALUE`. What they leave out is as in example 1."""
    unnamed, *parts = _NAME.split(" ".join(words).strip().removeprefix("Input:"))
    known = [*problem.inputs, "dtype", *(["tile_size"] if problem.tile_sizes else [])]
    if unnamed:
        raise Misuse(f"expected NAME=VALUE, not `{unnamed:.60}`; the names are {', '.join(known)}")
    given: dict[str, Any] = {}
    for flag, plain, text in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        name = (flag or plain).replace("-", "_")
        text = text.strip().rstrip(",;").strip("\"'")
        if name not in known:
            raise Misuse(f"{problem.name} has no input `{name}`; it has {', '.join(known)}")
        if name in given:
            raise Misuse(f"`{name}` is given twice")
        given[name] = _dtype(text) if name == "dtype" else _data(text)
    return _case(problem, "your input", problem.examples[0] | given)


def _dtype(text: str) -> str:
    name = text.rpartition(".")[2].lower()  # as in torch.float16
    return _SHORT_DTYPES.get(name, name)


def _data(text: str) -> Any:
    """JSON, or a Python literal. Other text stays text, which each input refuses in its words."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return ast.literal_eval(text.replace("(", "[").replace(")", "]"))
    return text


def _case(problem: Problem, about: str, given: Mapping[str, Any]) -> Case:
    dtype, tile_size = given["dtype"], given.get("tile_size")
    if dtype not in DTYPES:
        raise Misuse(f"dtype must be one of {', '.join(DTYPES)}, not `{dtype:.60}`")
    if problem.tile_sizes and (type(tile_size) is not int or tile_size not in problem.tile_sizes):
        allowed = ", ".join(map(str, problem.tile_sizes))
        raise Misuse(f"tile_size must be one of {allowed}, not `{tile_size!s:.60}`")
    sizes: dict[str, int] = {}
    values = {}
    for name, axes in problem.inputs.items():
        array = _array(name, given[name], axes, dtype)
        for axis, size in zip(axes, array.shape, strict=True):
            if sizes.setdefault(axis, size) != size:
                other = next(x for x, its_axes in problem.inputs.items() if axis in its_axes)
                note = "an input that you leave out is that of example 1"
                raise Misuse(f"`{axis}` is {sizes[axis]} in {other} but {size} in {name}; {note}")
            if size > (limit := problem.limits.get(axis, MOST_ELEMENTS)):
                raise Misuse(f"`{axis}` is {size:,} in {name}, and may be at most {limit:,}")
        values[name] = _always(array)
    if math.prod(max(size, 1) for size in sizes.values()) > 16 * MOST_ELEMENTS:
        raise Misuse("these inputs are too large together; use smaller ones")
    return Case(about, sizes, dtype, tile_size, values=values)


def _always(array: Array) -> Values:
    return lambda random, shape: array


def _array(name: str, given: Any, axes: Sequence[str], dtype: str) -> Array:
    shape = None
    if isinstance(given, dict) and given.keys() == {"shape", "fill"}:
        shape, given = given["shape"], given["fill"]
        if type(shape) is not list or any(type(size) is not int or size < 0 for size in shape):
            raise Misuse(f"the shape of {name} must be a list of sizes")
        if math.prod(max(size, 1) for size in shape) > MOST_ELEMENTS:
            raise Misuse(f"{name} may have at most {MOST_ELEMENTS:,} elements")
    items = np.array(given, object)
    if any(type(item) is list for item in items.ravel()):
        raise Misuse(f"the rows of {name} differ in length")
    if any(type(item) not in (int, float) for item in items.ravel()) or (shape and items.ndim):
        raise Misuse(f"{name} is not an array of numbers; {_ARRAY_FORMS}")
    if not all(abs(item) <= float(ml_dtypes.finfo(dtype).max) for item in items.ravel()):
        raise Misuse(f"every value of {name} must be finite in {dtype}")
    if shape is None:
        shape = items.shape if items.size else items.shape + (0,) * (len(axes) - items.ndim)
    if len(shape) != len(axes):
        wanted = f"{len(axes)} ({', '.join(axes)})"
        found = "1 axis" if len(shape) == 1 else f"{len(shape)} axes"
        raise Misuse(f"{name} has {found}, but needs {wanted}; {_ARRAY_FORMS}")
    return np.broadcast_to(items.astype("f8"), shape) if items.size else np.empty(shape)
