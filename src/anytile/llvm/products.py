"""In: a GPU thread's `mul` and `mulhi` of the same words. Out: one `mul.wide`, which gives both.

The assembler keeps the two apart, and they are most of the work of Philox.
"""

from anytile import ir

_WIDE = "{ .reg .b64 wide; mul.wide.u32 wide, $2, $3; mov.b64 {$0, $1}, wide; }"
_HALVES = ("mul", "mulhi")


def share_products(function: ir.Function) -> ir.Function:
    pairs: dict[ir.Op, list[ir.Op]] = {}
    for block in (function.body, *(x for op in function.body.walk() for x in op.regions)):
        words = [op for op in block.ops if op.name in _HALVES and op.result.type == (ir.U32, ())]
        lows = {op.operands: op for op in words if op.name == "mul"}
        for high in (op for op in words if op.name == "mulhi" and op.operands in lows):
            pair = [lows.pop(high.operands), high]
            pairs |= dict.fromkeys(pair, pair)
    return _Sharing(function, pairs).run() if pairs else function


class _Sharing(ir.Rewriter):
    def __init__(self, function: ir.Function, pairs: dict[ir.Op, list[ir.Op]]) -> None:
        super().__init__(function)
        self.pairs = pairs
        self.halves: dict[ir.Op, ir.Value] = {}

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op not in self.pairs:
            return super().rewrite(op, operands)
        if op not in self.halves:
            attrs = {"text": _WIDE, "constraints": "=r,=r,r,r", "volatile": False}
            wide = ir.emit("asm", operands, [op.result.type] * 2, (), **attrs)
            self.halves.update(zip(self.pairs[op], wide.results, strict=True))
        return [self.halves[op]]
