"""Says why, where Inductor cannot work with anytile."""

import sys

from anytile.compat.devices.callers import Function, replaces
from anytile.errors import AnytileError

_TOO_LATE = (
    "torch.compile found no Triton, because anytile.install() was called after torch._dynamo was "
    "imported. Call it before any other import, or start the program with `anytile run`"
)


def explain_missing_triton() -> None:
    errors = sys.modules["torch._inductor.exc"]

    def explain(error: Exception, first_useful_frame: object) -> None:
        errors.ShortenTraceback.__init__(error, _TOO_LATE, first_useful_frame=first_useful_frame)

    errors.TritonMissing.__init__ = explain


def refuse_binaries() -> None:
    from torch._inductor.codegen.wrapper import PythonWrapperCodegen
    from torch._inductor.virtualized import V

    @replaces(PythonWrapperCodegen, "define_kernel")
    def define_kernel(
        original: Function,
        wrapper: object,
        kernel_name: str,
        kernel_body: str,
        *args: object,
        **kwargs: object,
    ) -> None:
        wants_binary = (
            V.graph.cpp_wrapper or sys.modules["torch._inductor.config"].triton.store_cubin
        )
        if wants_binary and "async_compile.triton(" in kernel_body:
            raise AnytileError(
                "AOTInductor and Inductor's `cpp_wrapper` are not supported for Triton kernels, as "
                "they launch Triton's own binaries from C++",
                hint="use torch.compile without `cpp_wrapper`, or run the program without anytile",
            )
        original(wrapper, kernel_name, kernel_body, *args, **kwargs)
