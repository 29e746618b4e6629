"""In: one program. Out: a persistent block, which loops over its share of the grid's programs.

Its producer can then load the next program's tiles beside this one's epilogue. The grid's three
sizes become its last parameters. Blocks are dealt programs in turn, which is even only if those
take equally long. If their lengths grow along an axis, a long one is dealt with a short one.
"""

from collections.abc import Sequence

from anytile import ir
from anytile.gpu.tiles.loops import needed_by
from anytile.gpu.tiles.ordering import may_reorder, uneven_axes
from anytile.passes.analysis.flow import Flow

_SIZES = [ir.Parameter(f"grid_{axis}", ir.I32) for axis in "xyz"]
_BAND = 16  # with tiles of 128 x 256, a wave of blocks then covers about a square


def can_persist(function: ir.Function) -> bool:
    has_state = any(op.name in ("scratch", "halt") for op in function.body.walk())
    return not has_state and may_reorder(function) and len(uneven_axes(function)) <= 1


def loop_over_programs(function: ir.Function) -> ir.Function:
    result = ir.Function(function.name, [*function.parameters, *_SIZES])
    uneven, axis = uneven_axes(function), band_axis(function)
    with ir.building(result) as (*params, x, y, z):
        sizes = [ir.cast(n, ir.U32) for n in (x, y, z)]

        def run(ids: dict[int, ir.Value]) -> None:
            places = {"program_id": [ir.cast(ids[i], ir.I32) for i in range(3)]}
            _InGrid(function, places | {"num_programs": [x, y, z]}).inline(function.body, params)
            ir.emit("next_program")

        def run_alone(number: ir.Value, _: ir.Values) -> None:
            run(_in_bands(ir.cast(number, ir.U32), sizes, axis))

        def run_paired(turn: ir.Value, _: ir.Values) -> None:
            number = 2 * (block + (turn >> 1) * blocks) + (turn & 1)
            run(_long_and_short(number, sizes, *uneven))

        if not uneven:
            ir.for_(ir.program_id(0), x * y * z, ir.num_programs(0), [], run_alone)
            return result
        block, blocks, count = (
            ir.cast(n, ir.U32) for n in (ir.program_id(0), ir.num_programs(0), x * y * z)
        )
        left = ir.maximum(ir.remainder(count, 2 * blocks), 2 * block) - 2 * block
        turns = 2 * ir.quotient(count, 2 * blocks) + ir.minimum(left, 2)
        ir.for_(ir.constant(0, ir.U32), turns, 1, [], run_paired)
    return result


def is_loop_over_programs(op: ir.Op) -> bool:
    return op.name == "for" and any(x.name == "next_program" for x in op.regions[0].ops)


def _split(number: ir.Value, sizes: Sequence[ir.Value], axes: Sequence[int]) -> dict[int, ir.Value]:
    """Builds the ids of a program, if the first of `axes` changes fastest."""
    ids = {}
    for axis in axes[:-1]:
        ids[axis], number = ir.remainder(number, sizes[axis]), ir.quotient(number, sizes[axis])
    return ids | {axes[-1]: number}


def _long_and_short(number: ir.Value, sizes: Sequence[ir.Value], axis: int) -> dict[int, ir.Value]:
    """Takes programs from the two ends of each row in turn."""
    length = sizes[axis]
    row, place = ir.quotient(number, length), ir.remainder(number, length)
    place = ir.select(ir.equal(row & 1, 0), place, length - 1 - place)  # so odd middles pair up
    own = ir.select(ir.equal(place & 1, 0), length - 1 - (place >> 1), place >> 1)
    return {axis: own, **_split(row, sizes, [x for x in range(3) if x != axis])}


def _in_bands(number: ir.Value, sizes: Sequence[ir.Value], axis: int | None) -> dict[int, ir.Value]:
    """Goes through a few ids of `axis` for each of the other's, so that a wave shares tiles."""
    if axis is None:
        return _split(number, sizes, range(3))
    plane, width = sizes[0] * sizes[1], ir.minimum(sizes[axis], _BAND)
    place, area = ir.remainder(number, plane), width * sizes[1 - axis]
    first, within = ir.quotient(place, area) * width, ir.remainder(place, area)
    width = ir.minimum(sizes[axis] - first, width)
    along, across = first + ir.remainder(within, width), ir.quotient(within, width)
    return {axis: along, 1 - axis: across, 2: ir.quotient(number, plane)}


def band_axis(function: ir.Function) -> int | None:
    """If each of the first two axes has loads of its own, that whose tiles are the smaller."""
    ops, flow = list(function.body.walk()), Flow(function, through_addresses=True)
    loads = {x.result for op in ops if op.name == "for" for x in op.nested() if x.name == "load"}
    ids = [op for op in ops if op.name == "program_id"]
    moved = [flow.downstream(x.result for x in ids if x.attrs["axis"] == axis) for axis in (0, 1)]
    own = [sum(x.count * x.dtype.size for x in loads & moved[i] - moved[1 - i]) for i in (0, 1)]
    return own.index(min(own)) if all(own) else None


class _InGrid(ir.Rewriter):
    def __init__(self, function: ir.Function, places: dict[str, list[ir.Value]]) -> None:
        super().__init__(function)
        self.places = places

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op.name in self.places:
            return [self.places[op.name][op.attrs["axis"]]]
        return super().rewrite(op, operands)


def sink_scalars(function: ir.Function) -> None:
    """Moves each program's scalar arithmetic to just before its first use, in place.

    The divisions that find its output then run among the epilogue, and hold up no dot.
    """
    for body in [op.regions[0] for op in function.body.walk() if is_loop_over_programs(op)]:
        waiting: dict[ir.Op, None] = {}
        placed: list[ir.Op] = []
        for op in body.ops:
            if op.name in ir.ELEMENTWISE and not op.result.shape:
                waiting[op] = None
                continue
            needed = needed_by([op], [*waiting, op])
            placed += [x for x in (*waiting, op) if x in needed]
            waiting = {x: None for x in waiting if x not in needed}
        body.ops = [*placed, *waiting]
