"""In: an instrumented function, with its views raised. Out: a *worker*, in the IR's own operations.

A worker is launched as a grid of one, and runs programs for as long as the schedule gives it any.
Each `watch` and `flag` becomes a call to a routine, which finds its tiles in the launch's state.
"""

from collections.abc import Sequence
from dataclasses import replace

from anytile import ir, passes
from anytile.check.instrument import STATE, header_field, state_word
from anytile.check.state import ArrayRecord, array_offset

_SANE_STRIDE = 1 << 38  # so that no sum of reaches overflows


def staging_size(lanes: int, details: int) -> int:
    """Enough for the four tiles of a `watch`, or those of a `flag`."""
    return staged_pitch(lanes) * max(4, details + 1)


def staged_pitch(lanes: int) -> int:
    return -(-lanes // 8) * 64


def as_worker(function: ir.Function) -> ir.Function:
    return ir.verify(passes.remove_dead_code(_Worker(function).build()))


class _Worker(ir.Rewriter):
    def build(self) -> ir.Function:
        old = self.function
        self.result = ir.Function(old.name, old.parameters)
        with ir.building(self.result) as params:
            self.state = params[old.parameters.index(STATE)]
            self.grid = [header_field(self.state, x) for x in ("width", "height", "depth")]
            self.staging = header_field(self.state, "staging")
            watches = (op for op in old.body.walk() if op.name == "watch")
            self.spans = {
                number: [
                    state_word(self.state, array_offset(number) + field.offset)
                    for field in (ArrayRecord.low, ArrayRecord.solid)
                ]
                for number in sorted({x.attrs["array"] for x in watches if x.attrs["only_bounds"]})
            }

            def run(program: ir.Values) -> ir.Values:
                self.program = program[0]
                self.inline(old.body, params)
                return self._next_program(1)

            ir.while_(self._next_program(0), lambda program: program[0] >= 0, run)
        return self.result

    def _call(self, routine: str, *arguments: ir.Operand) -> None:
        ir.call(f"anytile_check_{routine}", ir.address_of(self.state), *arguments)

    def _next_program(self, finished: int) -> ir.Values:
        self._call("next", finished)
        return [header_field(self.state, "program")]

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op.name == "num_programs":
            return [ir.cast(self.grid[op.attrs["axis"]], ir.I32)]
        if op.name == "program_id":
            index, axis = self.program, op.attrs["axis"]
            for size in self.grid[:axis]:
                index = ir.quotient(index, size)
            return [ir.cast(ir.remainder(index, self.grid[axis]), ir.I32)]
        if op.name == "watch":
            self._watch(op, *ir.Access.split(operands))
        elif op.name == "flag":
            origins, *details = self._staged(operands)
            self._call("flag", op.attrs["site"], origins, operands[0].count, [*details, 0][0])
        else:
            return super().rewrite(op, operands)
        return ()

    def _staged(self, tiles: Sequence[ir.Value | None]) -> list[ir.Operand]:
        """Writes the tiles out, equally far apart, and gives their addresses; null for None."""
        addresses: list[ir.Operand] = []
        for position, x in enumerate(tiles):
            if x is None:
                addresses.append(0)
                continue
            start = self.staging + position * staged_pitch(x.count)
            ir.store(ir.Access.dense(self.state, *x.type, start), x)
            addresses.append(ir.address_of(self.state) + start)
        return addresses

    def _watch(self, op: ir.Op, access: ir.Access, data: ir.Values) -> None:
        (threads, value), shape = data, access.shape
        is_live = ir.TRUE
        if ir.is_uniform(access.offsets):
            start = access.start + ir.compact(access.offsets, ())
            access = replace(access, start=start, offsets=ir.constant(0, ir.I64, shape))
        if ir.is_uniform(access.mask):
            is_live = ir.compact(access.mask, ())
            access = replace(access, mask=ir.broadcast(ir.TRUE, shape))

        def examine() -> None:
            axes = zip(access.strides, access.lows, access.highs, strict=True)
            for k, (pitch, axis) in enumerate(zip(ir.dense_strides(shape, 1), axes, strict=True)):
                self._call("axis", k, pitch, *axis)
            tiles = [
                None if ir.equals(access.offsets, 0) else access.offsets,
                None if ir.equals(access.mask, 1) else access.mask,
                None if ir.equals(threads, ir.WHOLE_PROGRAM) else threads,
                value if value.shape == shape else None,
            ]
            where = ir.address_of(access.base), access.start, len(shape)
            self._call("access", op.attrs["site"], *where, *self._staged(tiles))

        if op.attrs["only_bounds"]:
            is_live &= ~_is_inside(access, value.dtype.size, *self.spans[op.attrs["array"]])
        ir.if_(is_live, examine)


def _is_inside(access: ir.Access, size: int, low: ir.Value, extent: ir.Value) -> ir.Value:
    """Whether every live lane surely lies within `extent` bytes from the offset `low`."""
    first, reach, is_sane = access.start - low, ir.as_i64(size), ir.TRUE
    for stride, lowest, high in zip(access.strides, access.lows, access.highs, strict=True):
        span = stride * ir.as_i64(ir.maximum(high - lowest - 1, 0))
        first += stride * ir.as_i64(lowest) + ir.minimum(span, 0)
        reach += ir.absolute(span)
        is_sane &= ir.cast(ir.absolute(stride), ir.U64) < _SANE_STRIDE
    starts = ir.cast(ir.maximum(extent - reach + 1, 0), ir.U64)
    fits = (ir.cast(access.offsets + first, ir.U64) < starts) | ~access.mask
    return is_sane & ir.reduce_all("and", ir.compact(fits, sorted(ir.varying_axes(fits))))
