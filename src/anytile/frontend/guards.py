"""Guards: the reads that a trace made outside the kernel, and the test that they still hold."""

from __future__ import annotations

import contextvars
import itertools
import keyword
import operator
import struct
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType, NoneType
from typing import cast

import numpy as np

_SCALARS = frozenset([int, float, bool, complex, str, bytes, range, NoneType, type(...)])
_CHUNK_BYTES = 1 << 16
FAILED = object()  # the value of a read that raises


def hides_builtin(namespace: Mapping[str, object], name: str) -> bool:
    """A later `max = 3` does not: the kernel could not call it."""
    return name in namespace and callable(namespace[name])


def is_referent(value: object, reference: Callable[[], object]) -> bool:
    return value is reference() is not None


_INLINE: dict[object, str] = {
    is_referent: "{0} is {1}() is not None",
    hides_builtin: "({1} in {0} and callable({0}[{1}]))",
    operator.getitem: "{0}[{1}]",
    operator.contains: "{1} in {0}",
    operator.is_: "{0} is {1}",
}


@dataclass(frozen=True, eq=False)
class Read:
    """`function(*operands)`. An operand may be an earlier read, so reads form paths."""

    function: Callable[..., object]
    operands: tuple[object, ...]
    order: int = field(default_factory=itertools.count().__next__)


class Guards:
    """What each read gave. `hold()` tests that in generated code, as every launch calls it."""

    def __init__(self, expected: Mapping[Read, object] = MappingProxyType({})) -> None:
        self.expected = expected = dict(expected)
        self.hold = _generate(expected)

    def __len__(self) -> int:
        return len(self.expected)

    def __or__(self, other: Guards) -> Guards:
        return Guards(holding(self.expected | other.expected))

    # Paths start in this process's modules and closures, which are neither copied nor pickled.
    def __deepcopy__(self, memo: object) -> Guards:
        return self

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Guards, ()


def is_plain(value: object) -> bool:
    """Whether it cannot change, and holds nothing that can."""
    if type(value) is tuple:
        return all(map(is_plain, value))
    if type(value) is slice:
        return is_plain((value.start, value.stop, value.step))
    return type(value) in _SCALARS or isinstance(value, np.number | np.bool_ | np.dtype)


def same(a: object, b: object) -> bool:
    """Whether two values act alike, which 1, 1.0 and True, or 0.0 and -0.0, do not."""
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is int or type(a) is bytes:
        return a == b
    if isinstance(a, float):
        return struct.pack("d", a) == struct.pack("d", b)
    if isinstance(a, np.generic) and isinstance(b, np.generic):
        return a.tobytes() == b.tobytes()
    if isinstance(a, tuple) and isinstance(b, tuple):
        return has_items(a, b)
    return (a == b) is True and repr(a) == repr(b)


def has_items(items: Collection[object], expected: Collection[object]) -> bool:
    return len(items) == len(expected) and (
        all(map(operator.is_, items, expected)) or all(map(same, items, expected))
    )


def has_values(collection: Collection[object], expected: Collection[object]) -> bool:
    return has_items(tuple(values_of(collection)), expected)


def values_of(collection: Collection[object]) -> Collection[object]:
    is_mapping = hasattr(type(collection), "keys")  # not every one is registered as a `Mapping`
    return cast(Mapping[object, object], collection).values() if is_mapping else collection


def count_objects(*values: object) -> int:
    return len(set(map(id, values)))


def digest(array: np.ndarray | np.void) -> tuple[object, ...]:
    """Stands for all of an array, of which it copies at most one chunk at a time."""
    if array.nbytes <= _CHUNK_BYTES:
        return type(array), array.dtype, array.shape, array.strides, array.tobytes()
    length = max(_CHUNK_BYTES // array.itemsize, 1)
    chunks = np.nditer(array, ("external_loop", "buffered", "refs_ok"), buffersize=length)
    hashes = [hash(np.asarray(x).tobytes()) for x in chunks]  # SipHash, with a secret key
    return type(array), array.dtype, array.shape, array.strides, np.array(hashes).tobytes()


def failing(expected: Mapping[Read, object]) -> dict[Read, object]:
    """The reads that now give something else, with what they give."""
    # In an empty context, a property that calls the language fails, and builds nothing.
    return contextvars.Context().run(_failing, expected)


def holding(expected: Mapping[Read, object]) -> dict[Read, object]:
    changed = failing(expected)
    return {read: value for read, value in expected.items() if read not in changed}


def _failing(expected: Mapping[Read, object]) -> dict[Read, object]:
    values: dict[Read, object] = {}
    changed: dict[Read, object] = {}
    for read in _with_operands(expected):
        operands = [values[x] if isinstance(x, Read) else x for x in read.operands]
        try:
            values[read] = read.function(*operands)
            if read in expected and not same(values[read], expected[read]):
                changed[read] = values[read]
        except Exception:
            values[read] = changed[read] = FAILED
    return {read: value for read, value in changed.items() if read in expected}


def _with_operands(reads: Iterable[Read]) -> list[Read]:
    found, pending = set(), list(reads)
    while pending:
        if (read := pending.pop()) not in found:
            found.add(read)
            pending += [x for x in read.operands if isinstance(x, Read)]
    return sorted(found, key=lambda read: read.order)


def _generate(expected: Mapping[Read, object]) -> Callable[[], bool]:
    namespace: dict[str, object] = {"same": same}

    def named(operand: object) -> str:
        if isinstance(operand, Read):
            return f"read{operand.order}"
        namespace[name := f"constant{len(namespace)}"] = operand
        return name

    lines = []
    for read in _with_operands(expected):
        operands, last = list(map(named, read.operands)), read.operands[-1]
        if read.function is getattr and len(operands) == 2 and _is_identifier(last):
            value = f"{operands[0]}.{last}"
        elif read.function in _INLINE:
            value = _INLINE[read.function].format(*operands)
        else:
            value = f"{named(read.function)}({', '.join(operands)})"
        if read in expected:
            new, old = named(read), named(expected[read])
            lines.append(
                f"if ({new} := {value}) is not {old} and not same({new}, {old}): return False"
            )
        else:
            lines.append(f"{named(read)} = {value}")
    body = "\n        ".join([*lines, "return True"])
    text = f"def hold():\n    try:\n        {body}\n    except Exception:\n        return False"
    made: dict[str, Callable[[], bool]] = {}
    exec(compile(text, "<anytile guards>", "exec"), namespace, made)
    return made["hold"]


def _is_identifier(name: object) -> bool:
    return (
        type(name) is str and name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
    )


NO_GUARDS = Guards()
