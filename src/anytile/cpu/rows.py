"""In: a loop that walks along several rows at once, and keeps them apart. Out: a loop for each row.

Memory then sees one long stream rather than several that take turns, which it serves faster.
"""

from anytile import ir, passes
from anytile.cpu.accesses import is_view

_LEAST_ROW_BYTES = 256  # of a tile; below it, the loop's own work would outweigh the gain


def separate_rows(function: ir.Function) -> ir.Function:
    loops = [op for op in function.body.walk() if op.name == "for" and _keeps_rows_apart(op)]
    chosen = {op for op in loops if _walks_along_rows(function, op)}
    return passes.drop_settled_bounds(_Separator(function, chosen).run()) if chosen else function


def _is_rowwise(op: ir.Op) -> bool:
    """Whether row i of the results needs only row i of the operands."""
    if op.name == "broadcast_in_dim":
        return op.attrs["axes"][:1] == (0,)
    return op.name in ir.ELEMENTWISE or (op.name == "reduce" and op.attrs["axis"] > 0)


def _keeps_rows_apart(loop: ir.Op) -> bool:
    (body,) = loop.regions
    heights = {x.shape[0] for x in loop.results if x.shape}
    accumulated = {x for x in body.params if x.shape}
    for op in body.ops:
        if ir.acts(op) or op.name in ("for", "while", "if"):
            return False
        if not accumulated.isdisjoint(op.operands):
            if not _is_rowwise(op):
                return False
            accumulated.update(op.results)
    return len(heights) == 1 and heights != {1}


def rows_walked(function: ir.Function, loop: ir.Op) -> list[ir.Op]:
    """The loads in `loop` whose every row goes on from where the last iteration left it."""
    loads = [op for op in loop.regions[0].ops if op.name == "load" and is_view(op)]
    if not loads:
        return []
    iterations = passes.IndexAnalysis(function).iterations(loop)

    def goes_on(op: ir.Op) -> bool:
        access, size = ir.Access.split(op.operands)[0], op.result.dtype.size
        advance = iterations[access.start].stride
        return ir.equals(access.strides[-1], size) and access.shape[-1] * size == advance

    return [op for op in loads if goes_on(op)]


def _walks_along_rows(function: ir.Function, loop: ir.Op) -> bool:
    loads = [op for op in loop.regions[0].ops if op.name == "load"]
    height = next(x.shape[0] for x in loop.results if x.shape)

    def has_long_rows(x: ir.Value) -> bool:
        return x.shape[:-1] == (height,) and x.shape[-1] * x.dtype.size >= _LEAST_ROW_BYTES

    is_suited = bool(loads) and all(has_long_rows(op.result) for op in loads)
    return is_suited and rows_walked(function, loop) == loads


class _Separator(ir.Rewriter):
    """Within a chosen loop, `rows` has the current row of each tile that a carried one needs."""

    def __init__(self, function: ir.Function, chosen: set[ir.Op]) -> None:
        super().__init__(function)
        self.chosen = chosen
        self.rows: dict[ir.Value, ir.Value] = {}

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op not in self.chosen:
            return super().rewrite(op, operands)
        (body,), (start, stop, step, *_) = op.regions, operands
        height = next(x.shape[0] for x in op.results if x.shape)
        homes = {x: _scratch_for(x) for x in op.results if x.shape}

        def run_row(row: ir.Value, _: ir.Values) -> ir.Values:
            self.rows = {}
            initial = [self._row_of(x, row) if x.shape else self[x] for x in op.operands[3:]]
            results = ir.for_(
                start, stop, step, initial, lambda i, xs: self._iterate(body, row, [i, *xs])
            )
            for old, result in zip(op.results, results, strict=True):
                if old in homes:
                    ir.store(_rows_from(homes[old], row, result), result)
            return [x for x in results if not x.shape]

        scalars = [x for x in operands[3:] if not x.shape]
        finals = iter(ir.for_(0, height, 1, scalars, run_row))
        return [
            ir.load(_rows_from(homes[x], ir.as_i64(0), x), x.dtype) if x.shape else next(finals)
            for x in op.results
        ]

    def _iterate(self, body: ir.Block, row: ir.Value, arguments: ir.Values) -> ir.Values:
        pairs = list(zip(body.params, arguments, strict=True))
        self.values |= {param: x for param, x in pairs if not x.shape}
        self.rows = {param: x for param, x in pairs if x.shape}
        accumulated, needed = set(self.rows), {x for x in body.results if x.shape}
        for op in reversed(body.ops):
            if not needed.isdisjoint(op.results) and _is_rowwise(op):
                needed.update(op.operands)
        for op in body.ops:
            ir.set_location(op.location)
            if accumulated.isdisjoint(op.operands):
                self.values.update(
                    zip(op.results, self.rewrite(op, self.operands(op)), strict=True)
                )
            else:
                accumulated.update(op.results)
            if not needed.isdisjoint(op.results) and (op.name == "load" or _is_rowwise(op)):
                self.rows.update(zip(op.results, self._row_by(op, row), strict=True))
        return [self._row_of(x, row) if x.shape else self[x] for x in body.results]

    def _row_of(self, tile: ir.Value, row: ir.Value) -> ir.Value:
        if tile in self.rows:
            return self.rows[tile]
        whole, shape = self[tile], (1, *tile.shape[1:])
        if 0 in ir.varying_axes(whole):
            return ir.slice_along(whole, 0, ir.cast(row, ir.I32), 1)
        return ir.broadcast_in_dim(whole, shape, [None, *range(1, len(shape))])

    def _row_by(self, op: ir.Op, row: ir.Value) -> ir.Values:
        if op.name == "load":
            access, (padding,) = ir.Access.split(self.operands(op))
            lows, highs = ((ir.as_i64(xs[0]) - row, xs[1]) for xs in (access.lows, access.highs))
            start = access.start + row * access.strides[0]
            view = ir.Access.view(
                access.base, (1, access.shape[1]), start, access.strides, lows, highs
            )
            return [ir.load(view, op.result.dtype, padding)]
        operands = [self._row_of(x, row) for x in op.operands]
        if op.name == "broadcast_in_dim":
            return [ir.broadcast_in_dim(operands[0], (1, *op.result.shape[1:]), op.attrs["axes"])]
        return self.rewrite(op, operands)


def _scratch_for(tile: ir.Value) -> ir.Value:
    return ir.scratch(tile.count * tile.dtype.size)


def _rows_from(scratch: ir.Value, row: ir.Value, like: ir.Value) -> ir.Access:
    pitch = ir.dense_strides(like.shape, like.dtype.size)[0]
    return ir.Access.dense(scratch, *like.type, row * pitch)
