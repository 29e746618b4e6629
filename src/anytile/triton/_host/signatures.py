"""`ASTSource`: a kernel with the types of its arguments, which is enough to trace it."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from anytile import ir, runtime
from anytile.errors import LaunchError
from anytile.runtime.arguments import ALIGNMENT, Overlaps
from anytile.triton._host.parameters import KernelParam, parse_type, unwrap_argument
from anytile.triton._host.wrappers import TensorDescriptor
from anytile.triton._language import dtypes

Key = str | int | tuple[int, ...]
Type = str | tuple["Type", ...]
Attributes = Sequence[Sequence[object]]  # as [["tt.divisibility", 16]]

_AS_BYTES = "float8_e8m0fnu", "float4_e2m1fn_x2"  # Inductor passes tensors of these as "*u8"
_DESCRIPTOR = re.compile(r"tensordesc<(\w+)\[([\d, ]+)\]>")


class Jitted(Protocol):
    """What compiling needs of a `JITFunction`."""

    __name__: str
    debug: bool | None
    params: list[KernelParam]
    signature: inspect.Signature

    def _trace(
        self,
        params: Sequence[KernelParam],
        function: ir.Function,
        values: Sequence[object],
        options: runtime.Options,
    ) -> object: ...


class ASTSource:
    """Each mapping is keyed by the parameters' names or positions.

    With `attrs`, the kernel is compiled for the alignment of only those arguments that it calls
    divisible. A launch tests that all the same.
    """

    def __init__(
        self,
        fn: Jitted,
        signature: Mapping[Key, Type],
        constexprs: Mapping[Key, object] | None = None,
        attrs: Mapping[Key, Attributes] | None = None,
        constants: Mapping[Key, object] | None = None,
    ) -> None:
        self.fn, self.name, self.attrs = fn, fn.__name__, attrs
        self.signature, self.constants = signature, constexprs or constants or {}


class TypedKernel:
    """Its `kernel` takes the arguments that are not constants, and gives each its type."""

    def __init__(self, src: ASTSource, by_address: bool = False) -> None:
        self._fn = fn = src.fn
        types = {self._name(key): x for key, x in src.signature.items() if x != "constexpr"}
        self._constants = {x.name: x.default for x in fn.params if x.name not in types}
        self._constants |= {self._name(key): x for key, x in src.constants.items()}
        if missing := [name for name, x in self._constants.items() if x is inspect.Parameter.empty]:
            raise LaunchError(f"{src.name}: `{missing[0]}` has neither a type nor a value")
        aligned = set(types)
        if isinstance(src.attrs, Mapping):
            aligned = {
                self._name(key[:1] if isinstance(key, tuple) else key)
                for key, x in src.attrs.items()
                if _is_aligned(x)
            }
        self._params = [self._typed(x, types.get(x.name), x.name in aligned) for x in fn.params]
        self.passed = [x for x in self._params if not x.is_constexpr]
        self._types = [types[x.name] for x in self.passed]
        slots = [
            replace(x._slot(), bit_types=_AS_BYTES, by_address=by_address) for x in self.passed
        ]
        self.kernel = runtime.Kernel(src.name, slots, self._trace, unwrap_argument)

    @property
    def is_flat(self) -> bool:
        """Whether it takes only pointers and numbers, and no descriptor or tuple."""
        return all(isinstance(x, str) and parse_type(x) for x in self._types)

    def traced(self, options: runtime.Options, overlaps: Overlaps = None) -> ir.Function:
        return self.kernel.traced([*map(_example, self._types)], options, overlaps)[0]

    def _name(self, key: Key) -> str:
        for x in self._fn.params:
            if key in (x.name, x.num, (x.num,)):
                return x.name
        raise LaunchError(f"{self._fn.__name__}: it has no parameter {key!r}")

    def _typed(self, param: KernelParam, given: Type | None, is_aligned: bool) -> KernelParam:
        annotation = given if isinstance(given, str) else ""
        if param.name in self._constants:
            annotation = "constexpr"
        # The sizes and strides in a descriptor or a tuple have no attributes of their own.
        is_plain = parse_type(annotation) is not None
        declared = param._param.replace(annotation=annotation)
        return KernelParam(param.num, declared, is_plain and not is_aligned)

    def _trace(
        self, function: ir.Function, values: Sequence[object], options: runtime.Options
    ) -> None:
        """It gives no guards, as a compiled kernel does not follow the globals that it read."""
        named = self._constants | {x.name: v for x, v in zip(self.passed, values, strict=True)}
        self._fn._trace(self._params, function, [named[x.name] for x in self._params], options)


def _is_aligned(attributes: Attributes) -> bool:
    divisors = [x for name, x in attributes if name == "tt.divisibility"]
    return any(isinstance(x, int) and x % ALIGNMENT == 0 for x in divisors)


def _example(given: Type) -> object:
    """An aligned argument of that type."""
    if isinstance(given, tuple):
        return getattr(given, "_make", tuple)(map(_example, given))
    if descriptor := _DESCRIPTOR.fullmatch(given):
        block = [*map(int, descriptor[2].split(","))]
        sizes = [ALIGNMENT] * len(block)
        return TensorDescriptor(_example(f"*{descriptor[1]}"), sizes, [*sizes[1:], 1], block)
    if (dtype := parse_type(given)) is None:
        raise LaunchError(f"{given!r} is no type", hint='write one as "*fp32" or "i32"')
    if isinstance(dtype, dtypes.pointer_type):
        return runtime.Array(0, 0, 0, True, runtime.HOST, dtype.element_ty._ir, (0,), (1,))
    return 0.0 if dtype.is_floating() else False if dtype.is_bool() else ALIGNMENT
