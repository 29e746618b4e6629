"""Sorts launches into C functions, and gives each its name and its parameters."""

import re
import unicodedata
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from anytile import ir
from anytile.export.launches import Launched
from anytile.runtime.arguments import Kind
from anytile.runtime.signatures import Leaf, Signature
from anytile.runtime.writes import writes_of

_C_TYPES = {
    ir.BOOL: "bool",
    ir.F32: "float",
    ir.F64: "double",
    **{x: f"{x.numpy.name}_t" for x in ir.INTEGERS},
}
GRID = "grid_x", "grid_y", "grid_z"


class Parameter(NamedTuple):
    """One of a C function's."""

    name: str
    c_type: str
    dtype: ir.DType = ir.I64  # a pointer is passed as this is


class Constant(NamedTuple):
    """A compile-time argument. It is a parameter only if the launches gave it several values."""

    name: str
    values: dict[Hashable, object]  # by the keys that tell them apart

    @property
    def is_integer(self) -> bool:
        values = self.values.values()
        return all(type(x) is bool or (type(x) is int and abs(x) < 1 << 63) for x in values) and (
            len(set(values)) == len(values)  # True and 1 are two variants
        )

    def number_of(self, key: Hashable) -> int:
        """What a caller passes for that value."""
        value = self.values[key]
        return (
            int(value) if isinstance(value, int) and self.is_integer else [*self.values].index(key)
        )


class Function(NamedTuple):
    symbol: str
    launched: list[Launched]
    constants: dict[int, Constant]  # by the numbers of their leaves
    parameters: list[list[Parameter]]  # for each leaf


def identifier(text: str) -> str:
    letters = (x for x in unicodedata.normalize("NFKD", text) if not unicodedata.combining(x))
    name = re.sub(r"[^A-Za-z0-9]+", "_", "".join(letters)).strip("_")
    return name if name[:1].isalpha() else f"k{name}"


def signature_of(launched: Launched) -> Signature:
    assert launched.variant.signature
    return launched.variant.signature


def name_of(launched: Launched) -> str:
    """Most of TileLang's factories call their function `main`, so they lend it their own name."""
    return signature_of(launched).origin.factory or launched.variant.function.name


def is_zeroed(launched: Launched, leaf: Leaf) -> bool:
    return leaf.slot.name in (launched.zeroed or ())


def written_by(launched: Launched) -> list[bool]:
    """For each leaf, whether a call may write through it."""
    names, is_complete = writes_of(launched.variant.function)
    leaves = signature_of(launched).leaves
    arrays = [x for x in leaves if x.is_array]
    names = names | {arrays[x.twin].slot.name for x in arrays if is_zeroed(launched, x)}
    return [x.is_array and (not is_complete or arrays[x.twin].slot.name in names) for x in leaves]


def _carrier(leaf: Leaf) -> ir.DType:
    """Integers of all widths share one type, so that one function serves them."""
    if leaf.kind is Kind.INTEGER:
        return ir.U64 if leaf.dtype is ir.U64 else ir.I64
    return ir.F64 if leaf.kind is Kind.SCALAR and leaf.dtype.is_narrow_float else leaf.dtype


def _parameters(leaf: Leaf, is_written: bool) -> Iterator[Parameter]:
    name = leaf.slot.name
    if not leaf.is_array:
        yield Parameter(name, _C_TYPES[_carrier(leaf)], _carrier(leaf))
        return
    element = _C_TYPES.get(leaf.dtype, "void")
    label = f"{name}, of {leaf.dtype}" if element == "void" else name
    yield Parameter(label, f"{'' if is_written else 'const '}{element} *")
    yield Parameter(f"the bytes of {name}", "size_t", ir.U64)
    for part in ("size", "stride"):
        for axis in range(len(leaf.integers) // 2):
            yield Parameter(f"{name}.{part}{axis}", "int64_t")


def _function(symbol: str, launched: list[Launched]) -> Function:
    by_leaf = zip(*(signature_of(x).leaves for x in launched), strict=True)
    writes = map(any, zip(*map(written_by, launched), strict=True))
    constants, parameters = {}, []
    for number, (leaves, is_written) in enumerate(zip(by_leaf, writes, strict=True)):
        if leaves[0].kind is not Kind.CONSTANT:
            parameters.append([*_parameters(leaves[0], is_written)])
            continue
        name = leaves[0].slot.name
        constants[number] = constant = Constant(name, {x.key: x.value for x in leaves})
        parameters.append([Parameter(name, "int64_t")] if len(constant.values) > 1 else [])
    return Function(symbol, launched, constants, parameters)


def functions_of(library: str, launches: Iterable[Launched]) -> list[Function]:
    """A kernel has one, unless its launches differ in what C cannot choose by, such as types."""
    groups: dict[Hashable, list[Launched]] = {}
    for launched in launches:
        signature = signature_of(launched)
        types = [(x.slot.name, x.kind, _carrier(x), len(x.integers)) for x in signature.leaves]
        groups.setdefault((launched.kernel, launched.symbol, signature.meaning, *types), []).append(
            launched
        )
    names = [x[0].symbol or f"{library}_{identifier(name_of(x[0]))}" for x in groups.values()]
    return list(map(_function, distinct(names), groups.values()))


def distinct(names: Sequence[str]) -> list[str]:
    """Each that repeats an earlier one gets a number."""
    given: list[str] = []
    for name in names:
        numbered = (f"{name}_{n}" for n in range(2, 2 * len(names) + 2))
        is_new = name not in given
        given.append(name if is_new else next(x for x in numbered if x not in (*given, *names)))
    return given
