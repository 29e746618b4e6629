"""Imports a submission, and words what it raises."""

import ast
import importlib.util
import inspect
import itertools
import linecache
import sys
import traceback
from collections.abc import Callable, Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import FrameType

from anytile.errors import AnytileError, CompileError, Location
from anytile.judge.messages import Fault, Reason, quoted

_PLUMBING = ("anytile", "torch", "importlib", "contextlib")
_FRAMES_SHOWN = 6
_numbers = itertools.count()
_folders: set[Path] = set()  # of the files that were loaded


class NoSolve(Exception):
    pass


def load_solve(path: Path, parameters: Sequence[str]) -> Callable[..., object]:
    """The file is imported, not run as a script, and can import the modules beside it."""
    sys.argv[:] = [str(path)]
    sys.path.insert(0, str(path.parent))
    _folders.add(path.parent)
    sys.dont_write_bytecode = True
    loader = SourceFileLoader(f"submission{next(_numbers)}", str(path))
    spec = importlib.util.spec_from_file_location(loader.name, path, loader=loader)
    assert spec
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    # From the source itself: cached bytecode misses an edit within the second.
    exec(loader.source_to_code(_source_of(path), str(path)), vars(module))
    wanted = f"solve({', '.join(parameters)})"
    if not callable(solve := getattr(module, "solve", None)):
        raise NoSolve(f"{path.name} must define the function {wanted}")
    if not _takes(signature := inspect.signature(solve), parameters):
        names = ", ".join(signature.parameters)
        raise NoSolve(f"the judge calls {wanted}, but it is solve({names})")
    return solve


def _source_of(path: Path) -> str:
    try:
        return importlib.util.decode_source(path.read_bytes())
    except (SyntaxError, UnicodeError):
        raise AnytileError(f"{path.name} is not UTF-8 text", hint="save it as UTF-8") from None


def _takes(signature: inspect.Signature, parameters: Sequence[str]) -> bool:
    """Any names will do, but ours in another order are a mistake."""
    try:
        bound = signature.bind(*parameters).arguments
    except TypeError:
        return False
    return bound.keys() != set(parameters) or [*bound] == [*parameters]


def _is_users(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__") or "anytile"  # Generated launchers have no name.
    return module.partition(".")[0] not in (*_PLUMBING, "__main__")


def is_submitted(frame: FrameType) -> bool:
    """Whether it is in the submission or a module beside it, and not in a library such as LLVM."""
    return Path(frame.f_code.co_filename).parent in _folders


def users_line() -> Location | None:
    """Where the submission is now."""
    frames = traceback.walk_stack(sys._getframe())
    return next((Location(f.f_code.co_filename, line) for f, line in frames if _is_users(f)), None)


def raised_at(error: BaseException) -> Location | None:
    """The line of the submission that is to blame."""
    if isinstance(error, AnytileError) and error.location:
        return error.location
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return Location(error.filename, error.lineno)
    frames = reversed([*traceback.walk_tb(error.__traceback__)])
    places = (Location(f.f_code.co_filename, line) for f, line in frames if is_submitted(f))
    return next(places, None)


def kernel_return(file: str, is_kernel: Callable[[ast.FunctionDef], bool]) -> Location | None:
    """Where a kernel returns a value, which Triton drops and the other languages refuse."""
    nodes = ast.walk(ast.parse("".join(linecache.getlines(file))))
    kernels = (x for x in nodes if isinstance(x, ast.FunctionDef) and is_kernel(x))
    returns = (x for y in kernels for x in ast.walk(y) if isinstance(x, ast.Return) and x.value)
    return next((Location(file, x.lineno) for x in returns), None)


def _refused_return(error: BaseException) -> Location | None:
    """The languages refuse it at the kernel's `def`."""
    if isinstance(error, CompileError) and (where := error.location) and "return" in error.message:
        return kernel_return(where.file, lambda definition: definition.lineno == where.line)
    return None


def fault_of(error: BaseException) -> Fault:
    if isinstance(error, NoSolve):
        return Fault(Reason.NO_SOLVE, str(error))
    if where := _refused_return(error):
        hint = "hint: store it in the output, which is one of the kernel's arguments"
        text = "\n".join(["this kernel cannot return its result", *quoted(where), hint])
        return Fault(Reason.ERROR, text, where)
    lines = []
    frames = [pair for pair in traceback.walk_tb(error.__traceback__) if _is_users(pair[0])]
    for frame, line in frames[-_FRAMES_SHOWN:]:
        file, function = frame.f_code.co_filename, frame.f_code.co_name
        lines += [f"{file}:{line}, in {function}", f"    {linecache.getline(file, line).strip()}"]
    if isinstance(error, SystemExit):
        reason, message = Reason.EXIT, f"it called exit({error.code!r}); solve must return"
    elif isinstance(error, AnytileError):
        reason, message = Reason.ERROR, str(error)
    else:
        reason = Reason.MEMORY if _is_out_of_memory(error) else Reason.ERROR
        message = "".join(traceback.format_exception_only(error)).rstrip()
    return Fault(reason, "\n".join([*lines, message]), raised_at(error))


def _is_out_of_memory(error: BaseException) -> bool:
    """PyTorch's host allocator raises a plain RuntimeError."""
    return type(error).__name__.endswith("MemoryError") or "DefaultCPUAllocator: " in str(error)
