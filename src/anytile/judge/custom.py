"""Makes a case of given values: a problem's example, or what the user typed. It is only data."""

import ast
import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from tokenize import TokenError
from typing import cast

import ml_dtypes
import numpy as np

from anytile.judge import Misuse
from anytile.judge.cases import Array, Case, Values
from anytile.judge.catalog import DTYPES, Problem

MOST_ELEMENTS = 1 << 22
MOST_CHARACTERS = 256 << 10  # of one value, as it is typed

_MOST_AXES = 8
_NAME = re.compile(r"(?:^|[\s,;]+)(?:--([a-zA-Z][\w-]*)(?:\s*=|\s|$)|([a-zA-Z][\w-]*)\s*=)")
_SHORT_DTYPES = {
    **dict.fromkeys(("fp32", "f32", "float"), "float32"),
    **dict.fromkeys(("fp16", "f16", "half"), "float16"),
    "bf16": "bfloat16",
}
_NAN, _INFINITY = (re.compile(rf"\b{x}\b", re.IGNORECASE) for x in ("nan", "inf(inity)?"))
_RANDOM = re.compile(r"random\s*\((.*)\)", re.IGNORECASE | re.DOTALL)
ARRAY_FORMS = '[[1, 2], [3, 4.5]], random(2, 40), {"shape": [2, 40], "fill": 1} or data.npy'
_ADVICE = f"write it like {ARRAY_FORMS}"


def examples(problem: Problem) -> list[Case]:
    return [_case(problem, f"example {i}", x) for i, x in enumerate(problem.examples, 1)]


def is_value(word: str) -> bool:
    """Whether it starts `NAME=VALUE` or `--NAME VALUE`."""
    return bool(_NAME.match(word.removeprefix("Input:")))


def names_of(problem: Problem) -> list[str]:
    return [*problem.inputs, "dtype", *(["tile_size"] if problem.tile_sizes else [])]


def parse(problem: Problem, words: Sequence[str]) -> Case:
    """`words` hold `NAME=VALUE` or `--NAME VALUE`. What they leave out is as in example 1."""
    unnamed, *parts = _NAME.split(" ".join(words).strip().removeprefix("Input:"))
    known = names_of(problem)
    if unnamed:
        raise Misuse(f"expected NAME=VALUE, not `{unnamed:.60}`; the names are {', '.join(known)}")
    given: dict[str, str] = {}
    for flag, plain, text in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        name = (flag or plain).replace("-", "_")
        if name not in known:
            raise Misuse(f"{problem.name} has no input `{name}`; it has {', '.join(known)}")
        if name in given:
            raise Misuse(f"`{name}` is given twice")
        given[name] = text
    return of_fields(problem, given)


def of_fields(problem: Problem, fields: Mapping[str, str]) -> Case:
    """`fields` hold values as they were typed."""
    given = {}
    for name, typed in fields.items():
        if len(typed) > MOST_CHARACTERS:
            limit = f"{MOST_CHARACTERS:,} characters"
            raise Misuse(f"{name} is longer than {limit}; give it as a .npy file")
        text = typed.strip().rstrip(",;").strip("\"'")
        given[name] = _dtype(text) if name == "dtype" else _data(text)
    return _case(problem, "your input", problem.examples[0] | given)


def _dtype(text: str) -> str:
    name = text.rpartition(".")[2].lower()  # as in torch.float16
    return _SHORT_DTYPES.get(name, name)


def _data(text: str) -> object:
    """JSON, or a Python literal. Other text stays text, which each input refuses in its words."""
    if text.lower().endswith(".npy"):
        return _file(text)
    if sizes := _RANDOM.fullmatch(text):
        return {"shape": _literal(f"[{sizes[1].strip(' ()[]')}]"), "fill": "random"}
    return _literal(text)


def _file(name: str) -> Array:
    """It is mapped, so that its size can be refused before it is read."""
    if not os.path.isfile(path := os.path.expanduser(name)):
        raise Misuse(f"there is no file at {name:.200}")
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, EOFError, OverflowError, SyntaxError, TokenError) as error:
        raise Misuse(f"{name} is not an array that `numpy.save` wrote: {error}") from None
    if array.dtype.kind not in "iuf":
        raise Misuse(f"{name} holds {array.dtype}; save it as floats or integers")
    return array


def _literal(text: str) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(_INFINITY.sub("Infinity", _NAN.sub("NaN", text)))
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        tree = ast.parse(text.replace("(", "[").replace(")", "]").lstrip(), mode="eval")
        return ast.literal_eval(_Numbers().visit(tree))
    return text


class _Numbers(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant(float(node.id))  # Any name but `nan` and `inf` raises ValueError.

    def visit_Constant(self, node: ast.Constant) -> ast.Constant:
        repr(node.value)  # So does a hexadecimal number too long for a message to show.
        return node


def _case(problem: Problem, about: str, given: Mapping[str, object]) -> Case:
    dtype, tile_size = str(given["dtype"]), given.get("tile_size")
    if dtype not in DTYPES:
        raise Misuse(f"dtype must be one of {', '.join(DTYPES)}, not `{dtype:.60}`")
    if problem.tile_sizes and (type(tile_size) is not int or tile_size not in problem.tile_sizes):
        allowed = ", ".join(map(str, problem.tile_sizes))
        raise Misuse(f"tile_size must be one of {allowed}, not `{tile_size!s:.60}`")
    sizes: dict[str, int] = {}
    values = {}
    for name, axes in problem.inputs.items():
        array = _array(name, given[name], axes)
        _check_range(name, array[np.isfinite(array)] if problem.any_float else array, dtype)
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
    return Case(about, sizes, dtype, cast(int | None, tile_size), values=values)


def _always(array: Array) -> Values:
    return lambda random, shape: array


def _array(name: str, given: object, axes: Sequence[str]) -> Array:
    if isinstance(given, np.ndarray):
        _check_size(name, given.shape)
        array = np.array(given, "f8")
    elif isinstance(given, dict) and given.keys() == {"shape", "fill"}:
        array = _filled(name, given["shape"], given["fill"])
    else:
        array = _numbers(name, given)
        if not array.size:
            array = array.reshape(array.shape + (0,) * (len(axes) - array.ndim))
    if array.ndim != len(axes):
        wanted = f"{len(axes)} ({', '.join(axes)})"
        found = "1 axis" if array.ndim == 1 else f"{array.ndim} axes"
        raise Misuse(f"{name} has {found}, but needs {wanted}; {_ADVICE}")
    return array


def _check_range(name: str, values: Array, dtype: str) -> None:
    if not (np.abs(values) <= float(ml_dtypes.finfo(dtype).max)).all():
        raise Misuse(f"every value of {name} must be finite in {dtype}")


def _check_size(name: str, shape: Sequence[int]) -> None:
    if len(shape) > _MOST_AXES:
        raise Misuse(f"{name} has too many axes")
    if math.prod(max(size, 1) for size in shape) > MOST_ELEMENTS:
        raise Misuse(f"{name} may have at most {MOST_ELEMENTS:,} elements")


def _filled(name: str, shape: object, fill: object) -> Array:
    if type(shape) is not list or any(type(size) is not int or size < 0 for size in shape):
        raise Misuse(f"the shape of {name} must be a list of sizes")
    _check_size(name, shape)
    if fill == "random":  # Its name is the seed, so that a mended solution meets the same values.
        return np.random.default_rng([*name.encode()]).standard_normal(shape)
    if (value := _numbers(name, fill)).ndim:
        raise Misuse(f"{name} is not an array of numbers; {_ADVICE}")
    return np.broadcast_to(value, shape)


def _numbers(name: str, given: object) -> Array:
    items = np.array(given, object)
    if any(type(item) is list for item in items.ravel()):
        raise Misuse(f"the rows of {name} differ in length")
    if any(type(item) not in (int, float) for item in items.ravel()):
        raise Misuse(f"{name} is not an array of numbers; {_ADVICE}")
    try:
        return items.astype("f8")
    except OverflowError:
        raise Misuse(f"every value of {name} must be finite") from None
