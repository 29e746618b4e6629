"""The errors of compiling."""

from anytile.triton._errors import (
    CompilationError,
    CompileTimeAssertionFailure,
    MLIRCompilationError,
    UnsupportedLanguageConstruct,
)
