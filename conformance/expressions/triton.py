"""Triton's interpreter runs the typing rules of its compiler, on NumPy arrays."""

import os
from collections.abc import Sequence
from dataclasses import replace
from types import FunctionType

import numpy as np

from anytile import frontend, ir
from anytile.triton import language
from anytile.triton._language.policy import TritonPolicy
from anytile.triton.language.extra import libdevice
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
    interpreted,
    is_ceiling,
    of_number,
)

# Triton's libdevice looks its operands' types up in a table, which has no others.
_IN_LIBDEVICE = tuple(Variable(f"{kind}{n}") for kind in ("int", "uint", "float") for n in (32, 64))
_LITERALS = (Literal(2), Literal(0.5))
_FORMS = [
    *OPERATORS,
    *forms("tl.{}(a)", "abs floor ceil sqrt_rn"),
    *forms("tl.{}(a)", "exp exp2 log log2 sin cos sqrt rsqrt erf sigmoid", Kind.APPROXIMATE),
    *forms("tl.{}(a, b)", "add sub mul minimum maximum umulhi fdiv div_rn"),
    *forms("{}(a, b)", "min max"),
    Form("tl.cdiv(a, b)", Kind.DIVISION),
    Form("tl.where(p, a, b)"),
    Form("tl.clamp(a, b, c)"),
    Form("tl.fma(a, b, c)", Kind.TYPE_ONLY),  # the interpreter rounds twice
    *forms("tl.{}(a, 0)", "sum min max argmin argmax xor_sum reduce_or", Kind.TYPE_ONLY),
    *forms("tl.{}(a, 0)", "cumsum cumprod softmax", Kind.TYPE_ONLY),
    Form("tl.max(a, 0, return_indices=True)[0]", Kind.TYPE_ONLY),
    *(
        Form(f"libdevice.{name}({operands})", Kind.TYPE_ONLY, (*_IN_LIBDEVICE, *literals))
        for name in libdevice.__all__
        for operands, literals in [("a", _LITERALS), ("a, b", _LITERALS), ("a, b, c", ())]
    ),
]

_OTHER_FLOATS = ("fp8e4b8", "fp8e4b15", "fp8e5b16")
_SPELLINGS = {
    **{name: name for name in INTEGERS},
    "bool": "int1",
    **{f"float{bits}": f"fp{bits}" for bits in (16, 32, 64)},
    "bfloat16": "bf16",
    "float8_e4m3fn": "fp8e4nv",
    "float8_e5m2": "fp8e5",
    **{name: name for name in _OTHER_FLOATS},
}
_TYPE_NAMES = {spelling: name for name, spelling in _SPELLINGS.items()}
# The interpreter computes with the bits of the other floats, as if they were integers.
_INTERPRETED = {"literal", "bool", *INTEGERS, "float16", "float32", "float64"}


class Original:
    def __init__(self) -> None:
        os.environ["TRITON_INTERPRET"] = "1"
        import triton.language as tl
        from triton.language.extra.cuda import libdevice
        from triton.runtime import interpreter

        self.tl, self.interpreter = tl, interpreter
        # Its own objects, as it compares some with `is`.
        self.dtypes = {x.name: x for x in vars(tl).values() if type(x) is tl.dtype}
        builder = interpreter.interpreter_builder
        builder.options = replace(builder.options, sanitize_overflow=False)
        interpreter._patch_lang(tl.standard.cdiv.fn)
        interpreter._patch_lang(FunctionType((lambda: None).__code__, {"tl": tl}))
        interpreter._patch_builtin(libdevice, builder, interpreter._LangPatchScope())
        builder.create_extern_elementwise = self._zeros  # it cannot call libdevice
        self.namespace = {"tl": tl, "libdevice": libdevice}
        self.namespace |= {"min": tl.core.builtin_min, "max": tl.core.builtin_max}

    def _zeros(self, *arguments: object) -> object:
        dtype = arguments[4].scalar
        data = np.zeros(LANES, self.interpreter._get_np_dtype(dtype))
        return self.interpreter.TensorHandle(data, dtype)

    def evaluate(self, function: FunctionType, operands: Sequence[Operand]) -> Result:
        arguments = [self._argument(x, i) for i, x in enumerate(operands)]
        result = function(self._tile(CONDITION, "bool"), *arguments)
        if isinstance(result, self.tl.constexpr):
            result = result.value
        if isinstance(result, int | float):
            return of_number(result)
        type = _TYPE_NAMES[result.dtype.name]
        if not {type, *(x.type for x in operands)} <= _INTERPRETED:
            return Result(type)
        return Result(type, result.handle.data.astype(type))

    def _tile(self, values: np.ndarray, type: str) -> object:
        dtype = self.dtypes[_SPELLINGS[type]]
        data = values.view(self.interpreter._get_np_dtype(dtype))
        handle = self.interpreter.TensorHandle(data, dtype)
        return self.tl.tensor(handle, self.tl.block_type(dtype, [LANES]))

    def _argument(self, x: Operand, position: int) -> object:
        if isinstance(x, Variable):
            return self._tile(samples(x.type, position), x.type)
        if isinstance(x, Constant):
            return self._tile(np.full(LANES, x.value, x.type), x.type)
        return x.value


class Anytile:
    def __init__(self) -> None:
        self.namespace = {"tl": language, "libdevice": libdevice, **TritonPolicy.builtins}

    def evaluate(self, function: FunctionType, operands: Sequence[Operand]) -> Result:
        block = ir.Block([(ir.BOOL, (LANES,))])
        with frontend.tracing(TritonPolicy(False, 4), ir.Function("", ())), ir.inside(block):
            arguments = [self._argument(x, block) for x in operands]
            result = function(language.tensor(block.params[0]), *arguments)
        if isinstance(result, int | float):
            return of_number(result)
        type = _TYPE_NAMES[result.dtype.name]
        is_plain = has_values(operands) and type in TYPES
        return Result(type, interpreted(block, result.handle, operands) if is_plain else None)

    def _argument(self, x: Operand, block: ir.Block) -> object:
        if not isinstance(x, Variable | Constant):
            return x.value
        dtype = language.dtype(_SPELLINGS[x.type])
        if isinstance(x, Constant):
            return language.full((LANES,), x.value, dtype)
        block.params += ir.Block([(dtype._ir, (LANES,))]).params
        return language.tensor(block.params[-1], dtype)


_EVERY_FLOAT = (*FLOATS, *_OTHER_FLOATS)
_OF_FLOATS = {"floor", "ceil", "sqrt_rn", "exp", "exp2", "log", "log2", "sin", "cos", "sqrt"}
_OF_FLOATS |= {"rsqrt", "erf", "div_rn", "fma"}


def _is_ill_typed(x: Mismatch) -> bool:
    if x.name == "umulhi":
        return x.theirs.type in _EVERY_FLOAT
    return x.name in _OF_FLOATS and x.theirs.type not in _EVERY_FLOAT


def _widens_beside_a_literal(x: Mismatch) -> bool:
    """Or, in `minimum` and its kin, widens bfloat16."""
    is_extreme = x.name in ("minimum", "maximum", "min", "max", "clamp") and x.case.form.arity > 1
    if x.name == "fma" or is_extreme:
        has_cause = bool(x.case.literals) or (is_extreme and "bfloat16" in x.case.types)
        return has_cause and x.changes(_SPELLINGS, _SPELLINGS)
    return False


def _compares_with_a_literal(x: Mismatch) -> bool:
    if x.name not in ("<", "<=", ">", ">=", "==", "!=") or not x.is_of_value:
        return False
    if x.case.types not in (["float16"], ["float32"]) or not x.case.literals:
        return False
    (literal,) = x.case.literals
    return np.array(float(literal)).astype(x.case.types[0]).item() != literal


_DIFFERENCES = [
    Difference("Only the interpreter takes it: the operation is for other types", _is_ill_typed),
    Difference(
        "Arithmetic on the three rarer 8-bit floats is in float16",
        lambda x: x.name != "where" and x.changes(_OTHER_FLOATS, ["float16"]),
    ),
    Difference(
        "cdiv rounds up for any signs, and does not overflow",
        lambda x: x.name == "cdiv" and is_ceiling(x),
    ),
    Difference("As in 3.7, minimum, maximum, clamp and fma may widen", _widens_beside_a_literal),
    Difference("As in 3.7, a literal keeps its type in a comparison", _compares_with_a_literal),
    Difference(
        "As in 3.7, scans and max with indices widen bfloat16",
        lambda x: x.name in ("cumsum", "cumprod", "max") and x.changes(["bfloat16"], ["float32"]),
    ),
    Difference(
        "As in 3.7, cumprod keeps a narrow integer type",
        lambda x: x.name == "cumprod" and x.changes(["int32", "uint32"], x.case.types),
    ),
]

LANGUAGE = Language("triton", list(_SPELLINGS), _FORMS, Original, Anytile, _DIFFERENCES)
