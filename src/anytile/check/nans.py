"""The shadow of NaNs, which names the operation that made each one from operands with none."""

import math

from anytile import ir
from anytile.check.shadows import MOST_ORIGINS, Origin, Shadow, clean, merged, only
from anytile.passes.analysis.flow import Flow

# That of a NaN which the kernel was given, or spelled out. It is the greatest, so that it wins.
_GIVEN = MOST_ORIGINS + 1

# For each operation that can make a NaN, how it does so.
CAUSES = {
    **dict.fromkeys(("add", "sub"), "infinities of opposite signs cancel"),
    "mul": "zero is multiplied by an infinity",
    "div": "zero is divided by zero, or an infinity by an infinity",
    "rem": "the divisor is zero, or the dividend is infinite",
    **dict.fromkeys(("fma", "dot"), "zero is multiplied by an infinity, or infinities cancel"),
    **dict.fromkeys(("reduce", "scan"), "infinities cancel, or the combining function makes one"),
    **dict.fromkeys(("sqrt", "rsqrt", "log", "log2", "log10"), "the operand is negative"),
    **dict.fromkeys(("sin", "cos", "tan"), "the operand is infinite"),
    **dict.fromkeys(
        ("log1p", "asin", "acos", "acosh", "atanh", "tgamma"),
        "the operand is outside the function's domain",
    ),
    "pow": "a negative number is raised to a fraction",
}


def _may_make_nan(op: ir.Op) -> bool:
    if op.name not in CAUSES or not any(x.dtype.is_float for x in op.results):
        return False
    if op.regions:
        return any(map(_may_make_nan, op.nested()))
    constants = [x.value for x in op.operands if isinstance(x, ir.Constant)]
    has_ordinary_constant = any(x and math.isfinite(x) for x in constants)
    return not (op.name in ("add", "sub", "mul", "div") and has_ordinary_constant)


def _may_hold_nan(x: ir.Value) -> bool:
    return x.dtype.is_float or ir.is_scratch(x)


def suspects(function: ir.Function, flow: Flow) -> set[ir.Value]:
    """The values through which a NaN that the kernel makes may reach global memory."""
    ops = list(function.body.walk())
    writes = (x for x in ops if x.name in ("store", "atomic") and not ir.is_scratch(x.operands[0]))
    written = flow.upstream([ir.Access.split(x.operands)[1][0] for x in writes], _may_hold_nan)
    made = (x for op in ops if _may_make_nan(op) for x in op.results)
    return flow.downstream(made, written.__contains__)


def _given(x: ir.Value) -> ir.Value:
    return only(ir.is_nan(x), ir.constant(_GIVEN, ir.U8))


class Nans(Shadow):
    """A lane's shadow is zero just if the lane is not a NaN."""

    def __getitem__(self, old: ir.Value) -> ir.Value:
        if old in self.shadows or not old.dtype.is_float:
            return super().__getitem__(old)
        return _given(self.new[old])

    def made(self, old: ir.Value) -> ir.Value:
        """The shadow of only the NaNs that this kernel has made."""
        if old not in self.shadows:
            return clean()
        return only(ir.not_equal(self[old], _GIVEN), self[old])

    def follow(self, op: ir.Op, results: ir.Values) -> None:
        super().follow(op, results)
        only_moves = op.name in ("select", "broadcast_in_dim", "reshape", "take", "undefined")
        for old, x in zip(op.results, results, strict=True):
            if old in self.shadows and not only_moves:
                inherited, is_nan = self.shadows[old], ir.is_nan(x)
                own = _given(x)
                if _may_make_nan(op):
                    own = self._starting(is_nan, Origin(op.location, op.name, None))
                shadow = ir.select(ir.not_equal(inherited, 0) & is_nan, inherited, own)
                self.shadows[old] = ir.broadcast(shadow, old.shape)

    def _elementwise(
        self, op: ir.Op, xs: ir.Values, shadows: ir.Values, result: ir.Value
    ) -> ir.Value:
        return ir.select(xs[0], *shadows[1:]) if op.name == "select" else merged(shadows)

    def _reduce(self, op: ir.Op) -> ir.Values:
        build = ir.reduce_with if op.name == "reduce" else ir.scan_with
        shadow = ir.broadcast(self.of_all(op.operands), op.operands[0].shape)
        return [build("max", shadow, **op.attrs)] * len(op.results)
