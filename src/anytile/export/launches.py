"""Records a program's launches, less those that a tuner only tries."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from anytile import ir, system
from anytile.export.derived import Pinned, pinned
from anytile.export.hooks import zeroed_by
from anytile.runtime import Variant, as_array
from anytile.runtime.arguments import Kind
from anytile.runtime.context import Binder, Hook, Sizes, hooks

_MOST_SIZES = 64  # of a variant; others get its code for any size
_MOST_PINNED = 256  # of a variant; others are refused


class Extent(NamedTuple):
    """An array as one launch had it."""

    shape: tuple[int, ...]
    size: int  # in bytes, from its first element to the end of its last

    @staticmethod
    def of(value: object, dtype: ir.DType) -> "Extent":
        shape, strides = (array := as_array(value)).shape, array.strides
        last = sum((size - 1) * max(x, 0) for size, x in zip(shape, strides, strict=True))
        return Extent(shape, 0 if 0 in shape else (last + 1) * dtype.size)


@dataclass(eq=False)
class Launched:
    variant: Variant
    kernel: Hashable  # the same for variants that differ only through their arguments
    extents: dict[Sizes, tuple[Extent, ...]] = field(default_factory=dict)
    is_example: bool = False  # its sizes are made up, and it has no extents
    symbol: str | None = None  # of its C function, if the user has chosen one
    pinned: dict[Pinned, None] = field(default_factory=dict)  # a call must repeat one of them
    zeroed: set[str] | None = None  # the arrays that hooks zero before each launch
    refused_hook: Callable[..., object] | None = None  # one whose work C cannot do
    hook: Callable[..., object] | None = None  # the latest

    def note_hooks(self, called: Sequence[Hook], extents: Sequence[Extent]) -> None:
        assert self.variant.signature
        leaves = self.variant.signature.leaves
        arrays = zip((x for x in leaves if x.is_array), extents, strict=True)
        dense = {x.slot.name for x, (shape, size) in arrays if size == prod(shape) * x.dtype.size}
        constants = {x.slot.name for x in leaves if x.kind is Kind.CONSTANT}
        zeroed: set[str] = set()
        for hook in called:
            self.hook = hook.function
            if (names := zeroed_by(hook, dense, constants)) is None:
                self.refused_hook = hook.function
            zeroed |= names or set()
        if self.zeroed not in (None, zeroed):  # a call could not say which it wants
            self.refused_hook = self.refused_hook or self.hook
        self.zeroed = zeroed


class Launches:
    """`inspect` is for `runtime.context.inspecting`."""

    def __init__(self) -> None:
        self.launched: dict[Hashable, Launched] = {}
        self._versions: dict[Hashable, list[Launched]] = {}

    def inspect(
        self,
        variant: Variant,
        sizes: Sizes,
        arrays: Sequence[object],
        words: Sequence[ir.Number],
        bind: Binder,
    ) -> Binder:
        if variant not in self.launched:
            self.launched[variant] = self._first_launch(variant)
        assert variant.signature
        launched, leaves = self.launched[variant], variant.signature.leaves
        extents = tuple(map(Extent.of, arrays, [x.dtype for x in leaves if x.is_array]))
        launched.note_hooks(hooks.get(), extents)
        if len(launched.extents) < _MOST_SIZES:
            launched.extents.setdefault(sizes, extents)
        if len(launched.pinned) < _MOST_PINNED:
            launched.pinned[pinned(leaves, words, [x.size for x in extents])] = None
        return bind

    def add_example(self, variant: Variant, sizes: Sizes, symbol: str | None) -> None:
        if symbol is not None and not (symbol.isascii() and symbol.isidentifier()):
            raise ValueError(f"{symbol!r} cannot be the name of a C function")
        if symbol and system.address_of(symbol):  # the library's own calls would reach the kernel
            raise ValueError(f"{symbol!r} is a function of the C library; choose another symbol")
        assert variant.signature
        launched = Launched(variant, variant.signature.kernel, {sizes: ()}, True, symbol)
        self.launched[variant, symbol] = launched

    def _first_launch(self, variant: Variant) -> Launched:
        """Once a global that a kernel reads has changed, it is another kernel."""
        assert variant.signature
        same = self._versions.setdefault(variant.signature.kernel, [])
        if any(x.variant.is_current and not x.variant.is_current() for x in same):
            same.clear()
        same.append(launched := Launched(variant, same[0].kernel if same else object()))
        return launched
