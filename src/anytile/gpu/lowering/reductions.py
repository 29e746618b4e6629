"""Reductions and scans over any bits of any layout: by registers, then lanes, then warps."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from anytile import ir
from anytile.gpu import words
from anytile.gpu.linear_layout import Layout, log2, span
from anytile.gpu.lowering.conversions import convert
from anytile.gpu.thread_ir import COMMUTING, WARP
from anytile.gpu.thread_mapping import ThreadMapping
from anytile.gpu.words import Registers

Element = Sequence[ir.Value]  # a scalar from each of the tiles that are combined together
Elements = dict[int, Element]  # by their index in thread 0

_MOST_LANE_REDUCTIONS = 8  # for more, sharing out the results takes fewer instructions
_LEAST_LANE_STEPS = 5  # of a scan, to be worth two conversions
_MOST_BLOCKED_BYTES = 32 << 10  # as they pass through shared memory
_MOST_PARTIALS = 16  # of the warps, that each thread combines for itself rather than by shuffles


@dataclass(frozen=True)
class Partial:
    """A combination of some elements, which means nothing where it is of none."""

    element: Element
    exists: ir.Value = ir.TRUE


def index_comparisons(op: ir.Op) -> dict[ir.Op, ir.Value]:
    """What an argmax's comparisons of indices give, if its left elements all lie before its right.

    That holds of a tile that counts along the axis, and of which the combiner only picks one.
    """
    (region,), known = op.regions, dict[ir.Op, ir.Value]()
    for at, x in enumerate(op.operands):
        left, right = region.params[at :: len(op.operands)]
        pick = region.results[at].defined_by("select")
        if pick and {*pick.operands[1:]} == {left, right} and _counts_along(x, op.attrs["axis"]):
            for each in region.ops:
                if each.name in ("lt", "le") and {*each.operands} == {left, right}:
                    known[each] = ir.TRUE if each.operands[0] is left else ir.FALSE
    return known


def _counts_along(x: ir.Value, axis: int) -> bool:
    if (view := x.defined_by("broadcast_in_dim")) and view.attrs["axes"] == (axis,):
        x = view.operands[0]
    return bool(x.defined_by("iota")) and x.dtype.bits >= 32


class Combination:
    """One `reduce` or `scan` operation being lowered.

    `in_order` may stand for `combine` where all the left elements lie before all the right ones.
    """

    def __init__(
        self, mapping: ThreadMapping, op: ir.Op, combine: ir.Combiner, in_order: ir.Combiner
    ) -> None:
        self.mapping = mapping
        self.combine, self.in_order = combine, in_order
        self.identity = ir.identity_of(op)
        self.lane_kind: str | None = None  # if one instruction reduces a warp so
        if self.identity:
            dtype, name = self.identity.dtype, op.regions[0].ops[0].name
            is_word = dtype in (ir.I32, ir.U32) or (dtype is ir.BOOL and name in ("and", "or"))
            self.lane_kind = name if is_word and name in COMMUTING else None
        self.reverse: bool = op.attrs.get("reverse", False)

    def reduce(
        self, tiles: Sequence[Registers], layout: Layout, bits: Sequence[int]
    ) -> Sequence[Registers]:
        """The results are in `layout.without(bits)`."""
        elements = self._reduce(_elements(tiles, layout), layout, bits, self.in_order)
        return _tiles(elements, layout.without(bits))

    def _reduce(
        self, elements: Elements, layout: Layout, bits: Sequence[int], in_thread: ir.Combiner
    ) -> Elements:
        lanes = layout.threads[: self.mapping.lane_bits]
        for bit in (bit for bit in bits if bit in layout.registers):
            elements = {
                index: in_thread(element, elements[index | bit])
                for index, element in elements.items()
                if not index & bit
            }
        across = [bit for bit in bits if bit in lanes]
        rest = [bit for bit in bits if bit in layout.threads[len(lanes) :]]
        wanted = layout.without({*bits} - {*rest})
        layout = layout.without({*bits} - {*rest} - {*across})
        # Lanes that share out the results need fewer shuffles, but must then collect them again.
        shares_out = bool(rest) or len(across) > 2 or (len(across) == 2 and len(elements) >= 16)
        merged = 0
        if self.lane_kind and len(across) == log2(WARP) and len(elements) <= _MOST_LANE_REDUCTIONS:
            elements = {i: [self._reduce_lanes(x)] for i, (x,) in elements.items()}
            across, layout = [], wanted
        for bit in across:
            position = lanes.index(bit)
            if shares_out and layout.registers:
                elements, layout = self._halve(elements, layout, position)
            else:
                others, merged = self._partners(elements, position), merged | 1 << position
                elements = {i: self.combine(element, others[i]) for i, element in elements.items()}
                layout = layout.without([bit])
        if not rest:
            if self.identity is None and merged:
                # Partners combine in opposite orders, and may round apart. Copies have to agree.
                elements = self._shuffled(elements, self.mapping.first_lane_among(merged))
            return self._convert(elements, layout, wanted)
        if len(wanted.indices) << len(rest) <= _MOST_PARTIALS:
            gathered = Layout.of([*wanted.registers, *rest], wanted.without(rest).threads)
        else:
            gathered = self._gathered(wanted, rest)
        return self._reduce(self._convert(elements, layout, gathered), gathered, rest, self.combine)

    def _reduce_lanes(self, x: ir.Value) -> ir.Value:
        word = ir.cast(x, ir.U32) if x.dtype is ir.BOOL else x
        total = ir.emit("reduce_lanes", [word], [word.type], kind=self.lane_kind).result
        return ir.cast(total, x.dtype)

    def _halve(self, elements: Elements, layout: Layout, position: int) -> tuple[Elements, Layout]:
        """Combines two lanes. Each takes half of the registers, and hands over the other half."""
        *kept, bit = layout.registers
        is_upper, pairs = (
            self.mapping.has_bit(position),
            {i: (elements[i], elements[i | bit]) for i in span(kept)},
        )
        given = self._partners({i: _select(is_upper, *x) for i, x in pairs.items()}, position)
        halved = {i: self.combine(_select(is_upper, b, a), given[i]) for i, (a, b) in pairs.items()}
        threads = (*layout.threads[:position], bit, *layout.threads[position + 1 :])
        return halved, Layout.of(kept, threads)

    def scan(
        self, tiles: Sequence[Registers], layout: Layout, bits: Sequence[int]
    ) -> Sequence[Registers]:
        size = sum(tile[0].dtype.size for tile in tiles) << len(layout.bits)
        is_small = size * self.mapping.programs <= _MOST_BLOCKED_BYTES and self.mapping.blocks == 1
        blocked = self._blocked(layout, bits) if is_small else layout
        elements = self._convert(_elements(tiles, layout), layout, blocked)
        partials = self._scan(elements, blocked, bits, inclusive=True)
        elements = {index: partial.element for index, partial in partials.items()}
        return _tiles(self._convert(elements, blocked, layout), layout)

    def _blocked(self, layout: Layout, bits: Sequence[int]) -> Layout:
        """Gives each thread adjacent elements, if it has several and none are.

        Two conversions cost less than a scan across lanes for every register.
        """
        held = [bit for bit in bits if bit in layout.registers]
        lanes = layout.threads[: self.mapping.lane_bits]
        if len(held) < 2 or not {*bits[:_LEAST_LANE_STEPS]} <= {*lanes}:
            return layout
        dealt = [*held, *(bit for bit in layout.threads if bit in bits)]
        return layout.renamed(
            {bit: bit for bit in layout.bits} | dict(zip(dealt, bits, strict=True))
        )

    def _scan(
        self, elements: Elements, layout: Layout, bits: Sequence[int], inclusive: bool
    ) -> dict[int, Partial]:
        """Scans groups along the lowest bits, then their totals, and puts the two together."""
        lanes = layout.threads[: self.mapping.lane_bits]
        if not bits:
            return {i: Partial(x) if inclusive else self._nothing(x) for i, x in elements.items()}
        if run := list(takewhile(layout.registers.__contains__, bits)):
            inner, totals = self._scan_registers(elements, run, inclusive)
        elif run := list(takewhile(lanes.__contains__, bits)):
            inner, totals = self._scan_lanes(elements, [lanes.index(x) for x in run], inclusive)
        else:
            return self._scan_warps(elements, layout, bits, inclusive)
        if len(run) == len(bits):
            return inner
        outer = self._scan(totals, layout.without(run), bits[len(run) :], inclusive=False)
        return {i: self._join(outer[i & ~sum(run)], partial) for i, partial in inner.items()}

    def _scan_registers(
        self, elements: Elements, run: Sequence[int], inclusive: bool
    ) -> tuple[dict[int, Partial], Elements]:
        partials, totals = {}, {}
        for group in (index for index in elements if not index & sum(run)):
            total = self._nothing(elements[group])
            for index in span(run)[:: -1 if self.reverse else 1]:
                before, total = total, self._join(total, Partial(elements[group | index]))
                partials[group | index] = total if inclusive else before
            totals[group] = total.element
        return partials, totals

    def _scan_lanes(
        self, totals: Elements, positions: Sequence[int], inclusive: bool
    ) -> tuple[dict[int, Partial], Elements]:
        """Each step doubles the groups, and one shuffle serves both the prefix and the total."""
        partials = {i: Partial(x) if inclusive else self._nothing(x) for i, x in totals.items()}
        for position in positions:
            is_later = self.mapping.has_bit(position) ^ self.reverse
            others, totals = self._partners(totals, position), dict(totals)
            for index, other in others.items():
                own, partial = totals[index], partials[index]
                partials[index] = self._join(Partial(other, is_later), partial)
                if self.identity is None:
                    own, other = _select(is_later, other, own), _select(is_later, own, other)
                totals[index] = self.combine(own, other)
        return partials, totals

    def _scan_warps(
        self, elements: Elements, layout: Layout, bits: Sequence[int], inclusive: bool
    ) -> dict[int, Partial]:
        """Every warp scans all that is left, and keeps its own part."""
        gathered = self._gathered(layout, bits)
        partials = self._scan(self._convert(elements, layout, gathered), gathered, bits, inclusive)
        elements = self._convert({i: x.element for i, x in partials.items()}, gathered, layout)
        if inclusive or self.identity is not None:
            return {index: Partial(element) for index, element in elements.items()}
        mask, thread = sum(bits), self.mapping.spread(layout.threads)
        return {
            index: Partial(
                element, ir.not_equal((thread | index) & mask, mask if self.reverse else 0)
            )
            for index, element in elements.items()
        }

    def _nothing(self, like: Element) -> Partial:
        return Partial(like if self.identity is None else [self.identity], ir.FALSE)

    def _join(self, first: Partial, second: Partial) -> Partial:
        if self.identity is not None and second.exists is ir.FALSE:
            return Partial(_select(first.exists, first.element, second.element))
        both = _select(second.exists, self.combine(first.element, second.element), first.element)
        return Partial(_select(first.exists, both, second.element), first.exists | second.exists)

    def _gathered(self, layout: Layout, bits: Sequence[int]) -> Layout:
        """Moves `bits` off warps, and out of registers, as far as there are idle lanes."""
        count = self.mapping.lane_bits
        moved = [bit for bit in bits if bit not in layout.threads[:count]]
        moved.sort(key=layout.registers.__contains__)
        spare = iter(moved)
        lanes = [bit or next(spare, 0) for bit in layout.threads[:count]]
        rest = layout.without(moved)
        return Layout.of([*rest.registers, *spare], [*lanes, *rest.threads[count:]])

    def _convert(self, elements: Elements, source: Layout, target: Layout) -> Elements:
        tiles = convert(self.mapping, _tiles(elements, source), source, target)
        return _elements(tiles, target)

    def _partners(self, elements: Elements, position: int) -> Elements:
        """The elements of the lane whose number differs in one bit."""
        return self._shuffled(elements, ir.constant(self.mapping.spacing << position, ir.U32), True)

    def _shuffled(self, elements: Elements, lane: ir.Value, relative: bool = False) -> Elements:
        tiles = zip(*elements.values(), strict=True)
        fetched = [words.shuffle(tile, lane, relative) for tile in tiles]
        return dict(zip(elements, zip(*fetched, strict=True), strict=True))


def _elements(tiles: Sequence[Registers], layout: Layout) -> Elements:
    return dict(zip(layout.indices, zip(*tiles, strict=True), strict=True))


def _tiles(elements: Elements, layout: Layout) -> Sequence[Registers]:
    return list(zip(*(elements[index] for index in layout.indices), strict=True))


def _select(condition: ir.Value, if_true: Element, if_false: Element) -> Element:
    return [ir.select(condition, a, b) for a, b in zip(if_true, if_false, strict=True)]
