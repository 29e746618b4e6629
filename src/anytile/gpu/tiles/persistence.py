"""In: one program. Out: a persistent block, which loops over its share of the grid's programs.

Its producer can then load the next program's tiles beside this one's epilogue. The grid's three
sizes become its last parameters.
"""

from anytile import ir
from anytile.gpu.tiles.ordering import have_equal_lengths, may_reorder

_SIZES = [ir.Parameter(f"grid_{axis}", ir.I32) for axis in "xyz"]


def can_persist(function: ir.Function) -> bool:
    """Programs are dealt out in turn, which is even only if they take equally long."""
    has_state = any(op.name in ("scratch", "halt") for op in function.body.walk())
    return not has_state and may_reorder(function) and have_equal_lengths(function)


def loop_over_programs(function: ir.Function) -> ir.Function:
    result = ir.Function(function.name, [*function.parameters, *_SIZES])
    with ir.building(result) as (*params, x, y, z):

        def run(number: ir.Value, _: ir.Values) -> None:
            flat, width, height = (ir.cast(n, ir.U32) for n in (number, x, y))
            row = ir.quotient(flat, width)
            ids = ir.remainder(flat, width), ir.remainder(row, height), ir.quotient(row, height)
            places = {"program_id": [ir.cast(n, ir.I32) for n in ids], "num_programs": [x, y, z]}
            _InGrid(function, places).inline(function.body, params)

        ir.for_(ir.program_id(0), x * y * z, ir.num_programs(0), [], run)
    return result


class _InGrid(ir.Rewriter):
    def __init__(self, function: ir.Function, places: dict[str, list[ir.Value]]) -> None:
        super().__init__(function)
        self.places = places

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op.name in self.places:
            return [self.places[op.name][op.attrs["axis"]]]
        return super().rewrite(op, operands)
