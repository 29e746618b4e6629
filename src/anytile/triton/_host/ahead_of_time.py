"""`triton.compile`: compiles a kernel from the types of its arguments."""

from collections.abc import Mapping
from typing import cast

from anytile.errors import LaunchError
from anytile.triton._host.compiled import CompiledKernel
from anytile.triton._host.jit import JITFunction
from anytile.triton._host.parameters import parse_type
from anytile.triton._host.wrappers import MockTensor
from anytile.triton._language import dtypes

Key = str | int | tuple[int, ...]


class ASTSource:
    """`signature` and `constexprs` are keyed by the parameters' names or positions."""

    def __init__(
        self,
        fn: JITFunction,
        signature: Mapping[Key, str],
        constexprs: Mapping[Key, object] | None = None,
        attrs: object = None,
        constants: Mapping[Key, object] | None = None,
    ) -> None:
        self.fn, self.signature, self.constants = fn, signature, constexprs or constants or {}


def _example(text: str) -> object:
    """An argument of the type that `text` names."""
    if (dtype := parse_type(text)) is None:
        raise LaunchError(f"{text!r} is no type", hint='write one as "*fp32" or "i32"')
    if isinstance(dtype, dtypes.pointer_type):
        return MockTensor(dtype.element_ty)
    return 0.0 if dtype.is_floating() else False if dtype.is_bool() else dtype.get_int_max_value()


def compile(
    src: ASTSource, target: object = None, options: Mapping[str, object] | None = None
) -> CompiledKernel:
    """Compiles for the current device, whatever `target` is."""

    def name(key: Key) -> str:
        key = key[0] if isinstance(key, tuple) else key
        return key if isinstance(key, str) else src.fn.arg_names[key]

    arguments = {name(k): _example(x) for k, x in src.signature.items() if x != "constexpr"}
    arguments |= {name(key): value for key, value in src.constants.items()}
    return cast(CompiledKernel, src.fn.warmup(grid=(1,), **arguments, **options or {}))
