"""cuTile's front end lowers each expression to a few typed operations."""

from collections.abc import Sequence
from types import FunctionType

import ml_dtypes
import numpy as np

from anytile import cutile, ir
from anytile.cutile._language import builtins, context
from conformance.expressions import arithmetic
from conformance.expressions.cases import (
    CONDITION,
    FLOATS,
    INTEGERS,
    LANES,
    OPERATORS,
    TYPES,
    Constant,
    Form,
    Kind,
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
    interpreted,
    of_number,
)

_FORMS = [
    *OPERATORS,
    Form("abs(a)"),
    *forms("ct.{}(a)", "abs negative bitwise_not floor ceil isnan sqrt"),
    *forms("ct.{}(a)", "exp log log2 sin cos tan sinh cosh tanh rsqrt", Kind.APPROXIMATE),
    *forms("{}(a, b)", "min max"),
    *forms("ct.{}(a, b)", "add sub mul truediv minimum maximum less equal"),
    *forms("ct.wrapping_{}(a, b)", "add sub mul"),
    *forms("ct.bitwise_{}(a, b)", "and or xor"),
    *forms("ct.bitwise_{}(a, b)", "lshift rshift", Kind.SHIFT),
    *forms("ct.{}(a, b)", "floordiv mod cdiv", Kind.DIVISION),
    *forms("ct.divmod(a, b)[{}]", "0 1", Kind.DIVISION),
    Form("ct.atan2(a, b)", Kind.APPROXIMATE),
    Form("ct.pow(a, b)", Kind.POWER),
    Form("ct.exp2(a)", Kind.POWER),
    Form("ct.where(p, a, b)"),
    *forms("ct.{}(a, 0)", "sum prod min max argmin argmax cumsum cumprod", Kind.TYPE_ONLY),
]

# Its names for operations, where `arithmetic` has another.
_NAMES = {
    "truediv": "div",
    "c_mod": "fmod",
    "and_": "and",
    "or_": "or",
    "invert": "not",
    "bitwise_not": "not",
    "raw_where": "select",
    "raw_fpowi": "pow",
}


def _spelling(type: str) -> str:
    return "bool_" if type == "bool" else type


def _name(dtype: object) -> str:
    return str(dtype).removesuffix("_")


class Original:
    def __init__(self) -> None:
        import cuda.tile as ct

        self.namespace = {"ct": ct}

    def evaluate(self, function: FunctionType, operands: Sequence[Operand]) -> Result:
        from cuda.tile._bytecode.version import BytecodeVersion
        from cuda.tile._compile import _TileTypingHooks, tile_impl_registry
        from cuda.tile._ir import core_ops, ir
        from cuda.tile._ir.type import LooselyTypedScalar, TileTy
        from cuda.tile._passes import hir2ir

        ct, values = self.namespace["ct"], {}
        state = ir.IRContext(False, max(BytecodeVersion), _TileTypingHooks())

        def argument(x: Operand, lanes: np.ndarray) -> ir.Var:
            if not isinstance(x, Variable | Constant):
                return core_ops.loosely_typed_const(x.value)
            dtype = getattr(ct, _spelling(x.type))
            if isinstance(x, Constant):
                return core_ops.strictly_typed_const(x.value, TileTy(dtype, ()))
            variable = state.make_var("x")
            variable.set_type(TileTy(dtype, (LANES,)))
            values[variable.name] = lanes
            return variable

        with ir.Builder(state, ir.Loc.unknown()) as builder, tile_impl_registry.as_current():
            arguments = [argument(x, samples(x.type, i)) for i, x in enumerate(operands)]
            call = hir2ir.call_function(function, argument(Variable("bool"), CONDITION), *arguments)
            result = hir2ir.hir_run(call)
        if isinstance(result.get_loose_type(), LooselyTypedScalar):
            return of_number(result.get_constant())
        type = _name(result.get_type().dtype)
        try:
            for op in builder.ops:
                self._run(op, values)
        except arithmetic.NoValue:
            return Result(type)
        return Result(type, values[result.name] if has_values(operands) else None)

    def _run(self, op: "ir.Operation", values: dict[str, np.ndarray]) -> None:
        result = op.result_vars[0]
        if not hasattr(result.get_type(), "dtype"):  # a function, a module or a tuple
            return
        type, inputs = _name(result.get_type().dtype), [values[x.name] for x in op.all_inputs()]
        if op._opcode == "typed_const":
            values[result.name] = arithmetic.number(op.value, type)
        elif op._opcode in ("assign", "tile_reshape", "tile_broadcast", "tile_astype"):
            values[result.name] = arithmetic.cast(inputs[0], type)
        else:
            name = op.attributes.get("fn", op._opcode)
            values[result.name] = arithmetic.apply(_NAMES.get(name, name), type, *inputs)


class Anytile:
    def __init__(self) -> None:
        self.namespace = {"ct": cutile} | {f.__name__: builtins.FUNCTIONS[f] for f in (min, max)}

    def evaluate(self, function: FunctionType, operands: Sequence[Operand]) -> Result:
        block, token = ir.Block([(ir.BOOL, (LANES,))]), context.current.set(context.Context())
        try:
            with ir.building(ir.Function("", ())), ir.inside(block):
                arguments = [self._argument(x, block) for x in operands]
                result = function(cutile.Tile(block.params[0]), *arguments)
        finally:
            context.current.reset(token)
        if isinstance(result, int | float):
            return of_number(result)
        type = _name(result.dtype)
        is_plain = has_values(operands) and type in TYPES
        return Result(type, interpreted(block, result._value, operands) if is_plain else None)

    def _argument(self, x: Operand, block: ir.Block) -> object:
        if not isinstance(x, Variable | Constant):
            return x.value
        dtype = getattr(cutile, _spelling(x.type))
        if isinstance(x, Constant):
            return dtype(x.value)
        block.params += ir.Block([(dtype._ir, (LANES,))]).params
        return cutile.Tile(block.params[-1], dtype)


_OTHER_FLOATS = ("tfloat32", "float8_e8m0fnu", "float4_e2m1fn")
_RESTRICTED = (*_OTHER_FLOATS, "float8_e4m3fn", "float8_e5m2")


def _lacks_an_operation(x: Mismatch) -> bool:
    if x.ours is not None:
        return False
    if x.name == "cdiv":
        return x.theirs.type in FLOATS
    return x.case.form.arity == 1 and x.theirs.type in _RESTRICTED


def _keeps_digits(x: Mismatch) -> bool:
    if not x.is_of_value or x.theirs.type not in ("literal", "float64", "bool"):
        return False
    if any(isinstance(n, float) and float(np.float32(n)) != n for n in x.case.literals):
        return x.case.types in ([], ["float64"])
    return x.theirs.type == "literal" and np.float32(x.ours.values) == x.theirs.values


def _saturates(x: Mismatch) -> bool:
    if not (x.is_of_value and x.case.types and x.case.types[0].startswith("float8")):
        return False
    if x.name in ("-", "abs", "negative"):
        return bool(np.isinf(x.inputs()[0]).all())
    return any(abs(n) > float(ml_dtypes.finfo(x.case.types[0]).max) for n in x.case.literals)


def _is_folded_by_python(x: Mismatch) -> bool:
    if not (x.case.is_constant and x.case.types):
        return False
    if x.name in ("**", "pow"):
        return x.ours is None and x.theirs.type in INTEGERS and x.case.operands[1].value < 0
    return x.name in ("//", "floordiv", "divmod") and x.theirs.type in FLOATS


_DIFFERENCES = [
    Difference("Only its front end takes it: Tile IR has no such operation", _lacks_an_operation),
    Difference("A Python float keeps its digits until it meets a tile", _keeps_digits),
    Difference("A literal beyond an 8-bit float saturates; - and abs keep infinity", _saturates),
    Difference("Constants that have a dtype compute as tiles do", _is_folded_by_python),
    Difference(
        "An integer exponent is not rounded to a float",
        lambda x: x.name in ("**", "pow") and x.is_of_value and (abs(x.inputs()[1]) > 256).all(),
    ),
]

LANGUAGE = Language(
    "cuda/tile",
    [*TYPES, *_OTHER_FLOATS],
    _FORMS,
    Original,
    Anytile,
    _DIFFERENCES,
)
