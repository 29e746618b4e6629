"""cuTile's exception classes, which are also anytile's."""

from anytile.errors import CompileError


class TileError(CompileError):
    """The base of the classes here."""


class TileSyntaxError(TileError):
    """A kernel uses Python in a way that cannot be compiled."""


class TileTypeError(TileError):
    """A value has the wrong kind, dtype or shape."""


class TileValueError(TileError):
    """A constant is out of range."""


class TileRecursionError(TileError):
    """Calls are nested too deeply."""


class TileUnsupportedFeatureError(TileError):
    """A kernel uses a part of cuTile that anytile lacks."""


class TileStaticAssertionError(TileError):
    """A `static_assert` or an `ensure_constant` failed."""


class TileStaticEvalError(TileError):
    """An expression could not be evaluated at compile time."""


class StaticException(TileStaticEvalError):
    """Python code raised an exception at compile time."""


class TileInternalError(TileError):
    """Never raised, like its subclasses. Libraries name them in `except` clauses."""


class TileCompilerExecutionError(TileInternalError):
    """Never raised: there is no separate compiler to fail."""


class TileCompilerTimeoutError(TileInternalError):
    """Never raised: there is no separate compiler to wait for."""


TypeCheckingError = TileTypeError  # its other name in cuTile, which programs import from here
