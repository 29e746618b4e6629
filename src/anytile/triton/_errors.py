"""Triton's exception classes, which are also anytile's."""

from anytile.errors import AnytileError, CompileError, SharedMemoryError


class TritonError(AnytileError):
    """The base of the classes here."""


class CompilationError(TritonError, CompileError):
    """A kernel is ill-typed, or uses something that is not supported."""

    @property
    def error_message(self) -> str:
        return self.message


class CompileTimeAssertionFailure(CompilationError):
    """A `static_assert` failed."""


class UnsupportedLanguageConstruct(CompilationError):
    """A kernel uses a feature that anytile lacks."""


class AutotunerError(TritonError):
    """No configuration is left to choose from."""


class InterpreterError(TritonError):
    """Never raised. Libraries name it in `except` clauses."""


class PTXASError(TritonError):
    """Never raised. Libraries name it in `except` clauses."""


class MLIRCompilationError(TritonError):
    """Never raised. Tests of the Ascend dialect name it."""


class OutOfResources(TritonError, CompileError):
    """A configuration needs more of something than the device has."""

    def __init__(self, required: int, limit: int, name: str) -> None:
        super().__init__(f"out of {name}: the kernel needs {required}, and the limit is {limit}")
        self.args = required, limit, name
        self.required, self.limit, self.name = required, limit, name


def out_of_resources(cause: SharedMemoryError) -> OutOfResources:
    error = OutOfResources(cause.required, cause.limit, "shared memory")
    error.message, error.location, error.hint = cause.message, cause.location, cause.hint
    return error
