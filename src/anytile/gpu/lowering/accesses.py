"""Lowers loads, stores and atomics: each thread moves the vectors that its layout gives it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from anytile import ir
from anytile.gpu import words
from anytile.gpu.layouts.linear import Bits, Layout, axis_bits, span
from anytile.gpu.lowering.conversions import share
from anytile.gpu.shared_memory.tiles import SharedTile
from anytile.gpu.thread_mapping import ThreadMapping
from anytile.gpu.words import Registers

Get = Callable[[ir.Value, Layout], Registers]


class _Piece(NamedTuple):
    """What one instruction moves."""

    address: ir.Value
    live: ir.Value
    indices: Sequence[int]


def read_only_arrays(function: ir.Function) -> set[ir.Value]:
    """The arrays that cannot change while the kernel runs, as far as it could tell."""
    ops = list(function.body.walk())
    if any(ir.is_fence(op) or op.attrs.get("volatile") for op in ops):
        return set()
    written = {op.operands[0] for op in ops if op.name in ("store", "atomic")}
    arrays = [x for x in function.body.params if x.dtype is ir.MEMORY]
    return {x for x in arrays if not any(ir.may_overlap(function, x, y) for y in written)}


class Accesses:
    """`get` gives a tile's registers, and `buffers` the shared address of each scratch buffer."""

    def __init__(
        self,
        function: ir.Function,
        mapping: ThreadMapping,
        get: Get,
        buffers: Mapping[ir.Value, ir.Value],
    ) -> None:
        self.function, self.mapping, self.get, self.buffers = function, mapping, get, buffers
        self.read_only = read_only_arrays(function)
        self.has_scratch = any(op.name == "scratch" for op in function.body.walk())

    def load(self, op: ir.Op, layout: Layout, vector: Bits) -> Registers:
        access, (fill, *_) = ir.Access.split(op.operands)
        volatile, read_only = op.attrs.get("volatile", False), access.base in self.read_only
        # Threads could see different values in volatile memory, so one reads for all.
        pieces = list(self._pieces(access, layout, vector, once=volatile))
        if not read_only:
            self._open(op)
        attrs = {"space": self._space(access), "volatile": volatile, "read_only": read_only}
        held: dict[int, ir.Value] = {}
        for address, live, indices in pieces:
            loaded = words.load(address, live, self.get(fill, layout)[0], len(indices), **attrs)
            held.update(zip(indices, loaded, strict=True))
        registers = [held[index] for index in layout.indices]
        return share(self.mapping, registers, layout) if volatile else registers

    def copy(self, op: ir.Op, layout: Layout, vector: Bits, tile: SharedTile) -> None:
        """The hardware copies whole words from global memory, and can only fill with zeros."""
        access, (fill, *_) = ir.Access.split(op.operands)
        size = fill.dtype.size << len(vector)
        is_zero = isinstance(fill, ir.Constant) and not ir.bits_of(fill)
        if size < words.WORD_BYTES or not is_zero or self._space(access) != "global":
            return tile.write(self.load(op, layout, vector), layout)
        if access.base not in self.read_only:
            self._open(op)
        acts = self.mapping.is_first_among(layout.copy_mask)
        for address, live, (index, *_) in self._pieces(access, layout, vector, once=False):
            ir.emit("copy_async", [address, live, tile.address_of(layout, index), acts], bytes=size)

    def store(self, op: ir.Op, layout: Layout, vector: Bits) -> None:
        access, (value,) = ir.Access.split(op.operands)
        held = dict(zip(layout.indices, self.get(value, layout), strict=True))
        pieces = list(self._pieces(access, layout, vector, once=True))
        self._open(op)
        for address, live, indices in pieces:
            words.store(address, live, [held[index] for index in indices], self._space(access))

    def atomic(self, op: ir.Op, layout: Layout, vector: Bits, is_used: bool) -> Registers:
        access, data = ir.Access.split(op.operands)
        held = [dict(zip(layout.indices, self.get(x, layout), strict=True)) for x in data]
        attrs: dict[str, Any] = {**op.attrs, "space": self._space(access)}
        vector = vector if attrs["space"] == "global" else ()
        pieces = list(self._pieces(access, layout, vector, once=True))
        # A fence on each side orders many atomics for less than each ordering itself.
        order = attrs["order"] if len(pieces) > 1 else "relaxed"
        if len(pieces) > 1:
            attrs["order"] = "relaxed"
        self._open(op)
        if order in ("release", "acq_rel"):
            ir.emit("fence", scope=attrs["scope"])
        old: dict[int, ir.Value] = {}
        for address, live, indices in pieces:
            values = [registers[index] for registers in held for index in indices]
            reads = is_used or op.attrs["order"] in ("acquire", "acq_rel")
            types = [(op.result.dtype, ())] * (len(indices) * reads)
            results = ir.emit("thread_atomic", [address, live, *values], types, **attrs).results
            old.update(zip(indices, results, strict=False))
        if order in ("acquire", "acq_rel"):
            ir.emit("fence", scope=attrs["scope"])
        return (
            share(self.mapping, [old[index] for index in layout.indices], layout) if is_used else ()
        )

    def _space(self, access: ir.Access) -> str:
        if access.base in self.buffers:
            return "shared"
        is_array = self.function.parameter_of(access.base) or not self.has_scratch
        return "global" if is_array else "generic"

    def _open(self, op: ir.Op) -> None:
        base, writes = op.operands[0], op.name in ("store", "atomic")
        if base in self.buffers:
            ir.emit("phase", [self.buffers[base]], writes=writes)
        if base not in self.buffers or ir.is_fence(op):
            parameter = None if ir.is_fence(op) else self.function.parameter_of(base)
            ir.emit("phase", group=parameter and parameter.group, writes=writes)

    def _pieces(
        self, access: ir.Access, layout: Layout, vector: Bits, once: bool
    ) -> Iterator[_Piece]:
        """With `once`, only the first of the threads that hold copies is live."""

        def scalar(x: ir.Value) -> ir.Value:
            return self.get(x, layout)[0]

        firsts = layout.without(vector)
        buffer = self.buffers.get(access.base)
        origin = scalar(access.start)
        if buffer is None and not access.base.shape:
            origin += scalar(access.base)
        lives = [self.mapping.is_first_among(layout.copy_mask * once)] * len(firsts.indices)
        strides: dict[int, ir.Value] = {}
        for axis in range(len(access.shape)):
            distances = {bit: 1 << i for i, bit in enumerate(axis_bits(access.shape, axis))}
            along = firsts.renamed(distances)
            own = ir.cast(self.mapping.spread(along.threads), ir.I32)
            stride, low, high = (
                scalar(x[axis]) for x in (access.strides, access.lows, access.highs)
            )
            origin += ir.cast(own, ir.I64) * stride
            strides |= {bit: stride * distance for bit, distance in distances.items()}
            for number, place in enumerate(span(distances.get(x, 0) for x in firsts.registers)):
                if not ir.equals(low, 0):
                    lives[number] &= low - own <= place
                if not (isinstance(high, ir.Constant) and high.value > place + sum(along.threads)):
                    lives[number] &= high - own > place
        addresses = [origin]
        for bit in firsts.registers:
            addresses += [address + strides[bit] for address in addresses]
        gathered = [access.offsets, access.mask, *[access.base] * bool(access.base.shape)]
        tiles = [dict(zip(layout.indices, self.get(x, layout), strict=True)) for x in gathered]
        for index, address, live in zip(firsts.indices, addresses, lives, strict=True):
            offset, mask, *base = (tile[index] for tile in tiles)
            address = sum(base, address + offset)
            if buffer is not None:
                address = buffer + ir.cast(address, ir.U32)
            yield _Piece(address, live & mask, [index ^ k for k in span(vector)])
