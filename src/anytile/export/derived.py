"""Finds the arguments that a launch's heuristics depend on, as C cannot run those again."""

from collections.abc import Sequence
from typing import NoReturn

from anytile import ir
from anytile.runtime.arguments import Kind
from anytile.runtime.context import Derivation, derivations
from anytile.runtime.keys import constant_key
from anytile.runtime.signatures import Leaf

# What a call must repeat of one launch: each leaf's number, with its value or an array's bytes.
Pinned = tuple[tuple[int, ir.Number], ...]

_ARRAY_WORDS = 4  # a host's, before the sizes and strides
_TOLD_BY_TYPE = "__class__", "dtype", "device", "element_size"


class Opaque:
    """Stands for an argument, of which it tells only the type, and that it is not None."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __getattribute__(self, name: str) -> object:
        if name not in _TOLD_BY_TYPE:
            raise TypeError(name)
        return getattr(object.__getattribute__(self, "value"), name)

    def _refuse(self, *others: object) -> NoReturn:
        raise TypeError

    __bool__ = __eq__ = __hash__ = __repr__ = _refuse


def _depends_on(derivation: Derivation, name: str) -> bool:
    choose, arguments, value = derivation
    if name not in arguments:
        return False
    try:
        again = choose(arguments | {name: Opaque(arguments[name])})
        return type(again) is Opaque or constant_key(again) != constant_key(value)
    except Exception:
        return True


def pinned(leaves: Sequence[Leaf], words: Sequence[ir.Number], extents: Sequence[int]) -> Pinned:
    """Of the launch that is being made. C has no shapes, so all the integers stand for one."""
    values: dict[int, ir.Number] = {}
    read, at, sizes = set(), 0, iter(extents)
    for number, leaf in enumerate(leaves):
        if leaf.kind is not Kind.CONSTANT:
            values[number] = next(sizes) if leaf.is_array else words[at]
            at += _ARRAY_WORDS + len(leaf.integers) if leaf.is_array else 1
            if any(_depends_on(x, leaf.slot.name.partition("[")[0]) for x in derivations.get()):
                read.add(number)
    if any(leaves[x].is_array for x in read):
        read.update(x for x in values if leaves[x].kind is Kind.INTEGER)
    return tuple([(x, values[x]) for x in sorted(read)])
