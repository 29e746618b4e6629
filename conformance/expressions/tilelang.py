"""TileLang's expressions are trees, which both front ends build without a kernel."""

from collections.abc import Sequence
from types import FunctionType

import numpy as np

from anytile.tilelang import language
from anytile.tilelang._language import evaluation, expr, maths
from conformance.expressions import arithmetic
from conformance.expressions.cases import (
    CONDITION,
    FLOATS,
    INTEGERS,
    OPERATORS,
    TYPES,
    Constant,
    Form,
    Kind,
    Literal,
    Operand,
    Variable,
    forms,
    samples,
)
from conformance.expressions.comparison import (
    Difference,
    Language,
    Mismatch,
    Result,
    has_values,
    is_ceiling,
    of_number,
)

_FORMS = [
    *OPERATORS,
    *forms("T.{}(a)", "abs fabs floor ceil trunc round nearbyint bitwise_not popcount clz __ffs"),
    *forms("T.{}(a)", "isnan isinf isfinite likely ieee_frcp ieee_fsqrt"),
    Form('T.round(a, "ties-away-from-zero")'),
    *forms("T.{}(a)", "exp exp2 exp10 log log2 log10 log1p sqrt rsqrt erf", Kind.APPROXIMATE),
    *forms("T.{}(a)", "sin cos tan sinh cosh tanh asin acos atan asinh acosh", Kind.APPROXIMATE),
    *forms("T.{}(a)", "atanh sigmoid fast_rcp ieee_frsqrt", Kind.APPROXIMATE),
    *forms("T.__{}(a)", "exp exp10 log log2 log10 sin cos tan", Kind.APPROXIMATE),
    *forms("T.{}(a, b)", "min max Min Max bitwise_and bitwise_or bitwise_xor And Or"),
    *forms("T.{}(a, b)", "Add Sub Mul EQ NE LT LE GT GE"),
    *forms("T.{}(a, b)", "copysign nextafter ldexp fmul clamp_symmetric"),
    *forms("T.ieee_{}(a, b)", "add sub mul fdiv"),
    *forms("T.{}(a, b)", "floordiv floormod truncdiv truncmod fmod", Kind.DIVISION),
    *forms("T.{}(a, b)", "Div Mod FloorDiv FloorMod ceildiv align_up", Kind.DIVISION),
    *forms("T.{}(a, b)", "shift_left shift_right", Kind.SHIFT),
    *forms("T.{}(a, b)", "atan2 hypot", Kind.APPROXIMATE),
    Form("T.pow(a, b)", Kind.POWER),
    *forms("T.{}(p, a, b)", "if_then_else Select"),
    Form("T.clamp(a, b, c)"),
    *forms("T.{}(a, b, c)", "fma ieee_fmaf", Kind.APPROXIMATE),
]

# TVM's names for operations, where `arithmetic` has another.
_NAMES = {
    "mod": "fmod",
    "if_then_else": "select",
    "shift_left": "lshift",
    "shift_right": "rshift",
    "round": "rint",
    "nearbyint": "rint",
    "fmul": "mul",
    "fdiv": "div",
    "fsqrt": "sqrt",
    "frsqrt": "rsqrt",
    "fmaf": "fma",
}
_UNCONVERTED = ("select", "ldexp", "pow_of_int")  # the calls whose arguments differ in type


class Original:
    """Values are those of its typed tree. The C that it prints may widen a narrow integer."""

    def __init__(self) -> None:
        import tilelang.language as T
        from tvm import tirx  # which importing TileLang has put on the path

        self.tirx, self.namespace = tirx, {"T": T}

    def evaluate(self, function: FunctionType, operands: Sequence[Operand]) -> Result:
        arguments = [self._argument(x, name) for x, name in zip(operands, "abc", strict=False)]
        tree = function(self.tirx.Var("p", "bool"), *arguments)
        if isinstance(tree, int | float):
            return of_number(tree)
        if isinstance(tree, self.tirx.expr.EqualOp | self.tirx.expr.NotEqualOp):
            tree = tree.asobject()
        try:
            return Result(str(tree.dtype), self._values(tree) if has_values(operands) else None)
        except arithmetic.NoValue:
            return Result(str(tree.dtype))

    def _argument(self, x: Operand, name: str) -> object:
        if isinstance(x, Variable):
            return self.tirx.Var(name, x.type)
        return self.tirx.const(x.value, x.type) if isinstance(x, Constant) else x.value

    def _values(self, node: "tirx.PrimExpr") -> np.ndarray:  # noqa: F821
        tirx, type = self.tirx, str(node.dtype)
        match node:
            case tirx.Var(name="p"):
                return CONDITION
            case tirx.Var():
                return samples(type, "abc".index(node.name))
            case tirx.IntImm() | tirx.FloatImm():
                return arithmetic.number(node.value, type)
            case tirx.Cast():
                return arithmetic.cast(self._values(node.value), type)
            case tirx.Call():
                name = node.op.name.partition(".")[2].removeprefix("ieee_").lstrip("_")
                children = [x for x in node.args if not isinstance(x, tirx.StringImm)]
            case tirx.Select():
                name, children = "select", [node.condition, node.true_value, node.false_value]
            case tirx.Not():
                name, children = "not", [node.a]
            case _:
                name, children = node.__class__.__name__.lower(), [node.a, node.b]
        name = _NAMES.get(name, name.removeprefix("bitwise_"))
        operands = [self._values(x) for x in children]
        if isinstance(node, tirx.Call) and type in FLOATS and name not in _UNCONVERTED:
            # C converts the arguments. A function of narrow floats may take them as float32.
            is_widened = name in ("atan2", "hypot", "fmod") and type != "float64"
            operands = [arithmetic.cast(x, "float32" if is_widened else type) for x in operands]
        return arithmetic.apply(name, type, *operands)


class Anytile:
    def __init__(self) -> None:
        self.namespace = {"T": language}

    def evaluate(self, function: FunctionType, operands: Sequence[Operand]) -> Result:
        arguments = [self._argument(x, name) for x, name in zip(operands, "abc", strict=False)]
        tree = function(expr.Scalar("p", "bool"), *arguments)
        if type(tree) in (bool, int, float) and "T" not in function.__code__.co_names:
            return of_number(tree)
        tree = expr.expr(tree)
        is_plain = has_values(operands) and tree.dtype in TYPES
        return Result(str(tree.dtype), self._values(tree, {}) if is_plain else None)

    def _argument(self, x: Operand, name: str) -> object:
        if isinstance(x, Variable):
            return expr.Scalar(name, x.type)
        return maths.const(x.value, x.type) if isinstance(x, Constant) else x.value

    def _values(self, node: expr.Expr, known: dict[int, np.ndarray]) -> np.ndarray:
        if isinstance(node, expr.Var):
            return CONDITION if node.name == "p" else samples(node.dtype, "abc".index(node.name))
        if node.is_constant:
            return np.array(evaluation.rounded(node), node.dtype._carrier.numpy)
        if id(node) not in known:
            known[id(node)] = evaluation.computed(node, [self._values(x, known) for x in node.args])
        return known[id(node)]


_CODED = ("float4_e2m1fn", "float8_e8m0fnu")
_TYPES = (*TYPES, "int4", "uint4", "tfloat32", *_CODED)
_WHOLE = ("bool", *INTEGERS, "int4", "uint4")
_OF_FLOATS = {form.name[2:] for form in _FORMS if form.kind is Kind.APPROXIMATE}
_OF_FLOATS |= {"copysign", "nextafter", "ldexp", "fmod"}


def _has_no_c_function(x: Mismatch) -> bool:
    """The tree takes any type, and the C that it becomes does not compile."""
    if x.name == "ieee_frsqrt" and x.theirs.type == "float64":
        return True
    if x.name in ("popcount", "clz", "__ffs"):
        return not x.case.types or x.case.types[0] not in INTEGERS
    return (x.name in _OF_FLOATS or x.name.startswith("ieee_")) and x.theirs.type in _WHOLE


def _computes_in_float32(x: Mismatch) -> bool:
    is_pair = x.name == "clamp" and all(type in _CODED for type in x.case.types[:2])
    return x.changes(_TYPES if is_pair else _CODED, ["float32"])


def _folds_a_zero(x: Mismatch) -> bool:
    has_zero = 0 in x.case.literals and x.name in ("*", "/")
    return has_zero and x.is_of_value and not x.differing(x.theirs.values).any()


def _has_an_inexact_constant(x: Mismatch) -> bool:
    """TileLang keeps the digits of a constant in an operator, and drops them in a C call."""
    if not x.is_of_value:
        return False
    if x.name in _OF_FLOATS or x.name.startswith("ieee_"):
        inexact = [n for n in x.case.literals if isinstance(n, float) and float(np.float32(n)) != n]
        if inexact and (set(x.case.types) <= {"float64"} or x.name == "ldexp"):
            return True
    narrow = [Constant(type, 0.1) for type in FLOATS if type != "float64"]
    return any(operand in narrow for operand in x.case.operands)


def _shifts_every_bit_out(x: Mismatch) -> bool:
    if x.name not in ("<<", "shift_left") or not x.changes(_WHOLE, ["int32", "int64"]):
        return False
    count, width = x.case.operands[1], language.dtype(x.theirs.type).bits
    return isinstance(count, Literal) and count.value >= width


def _has_infinite_float8(x: Mismatch) -> bool:
    if not x.is_of_value or x.theirs.type != "float8_e5m2":
        return False
    return bool(
        (np.isinf(x.differing(x.theirs.values)) | np.isinf(x.differing(x.ours.values))).all()
    )


_DIFFERENCES = [
    Difference("TileLang has no such function of this type", _has_no_c_function),
    Difference(
        "Arithmetic on float4 and float8_e8m0fnu is in float32",
        _computes_in_float32,
    ),
    Difference("Arithmetic on booleans is in int32", lambda x: x.changes(["bool"], ["int32"])),
    Difference(
        "ceildiv rounds up for any signs, and does not overflow",
        lambda x: x.name in ("ceildiv", "align_up") and is_ceiling(x, x.name == "align_up"),
    ),
    Difference("x * 0 and 0 / x of floats follow IEEE 754", _folds_a_zero),
    Difference("A float constant is rounded once, to its type", _has_an_inexact_constant),
    Difference("A left shift by a literal of the width or more promotes", _shifts_every_bit_out),
    Difference("Arithmetic on float8_e5m2 saturates, and negation does not", _has_infinite_float8),
]

LANGUAGE = Language(
    "tilelang",
    _TYPES,
    _FORMS,
    Original,
    Anytile,
    _DIFFERENCES,
)
