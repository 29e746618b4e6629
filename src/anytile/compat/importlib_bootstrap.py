"""Hides an alias from those who would take it for more than it is.

A finder is not asked about a module that is already loaded, so this wraps `__import__` and
`find_spec`. The `warnings` module skips frames whose file is named as this one is, and so a
warning raised by an import still points at the importer.
"""

import builtins
import importlib.util
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import CodeType, FrameType, ModuleType

from anytile import cards, dialects
from anytile.compat.aliases import ALIASES, bundled, is_within

__tracebackhide__ = True

# Libraries probe for this to choose their Ascend code. Only a real import should get it.
_UNADVERTISED = "torch_npu"
_PARTIAL = "triton", "tvm"

# These are shown the code of each module or function that imports PyTorch.
torch_importers: list[Callable[[CodeType], None]] = []

_replaced: dict[object, Callable[..., ModuleType]] = {}  # by our `__import__`, if it may be lifted


@contextmanager
def lifted() -> Iterator[None]:
    """For Inductor's own work, which imports so often that our `__import__` would slow it."""
    hook = builtins.__import__
    if hook not in _replaced or bundled("tvm"):
        yield
        return
    builtins.__import__ = _replaced[hook]
    try:
        yield
    finally:
        if builtins.__import__ is _replaced[hook]:
            builtins.__import__ = hook


def _is_probe(importer: FrameType) -> bool:
    """Whether a package's import is within a `try`, and so only asks if the module is there."""
    import dis

    names = importer.f_globals
    if not names.get("__package__") or names.get("__name__") == "__main__":
        return False
    handled = dis.Bytecode(importer.f_code).exception_entries  # type: ignore[attr-defined]
    return any(x.start <= importer.f_lasti < x.end for x in handled)


def _is_npu_unasked() -> bool:
    return cards.chosen is None and not dialects.ascend and _UNADVERTISED not in sys.modules


def install(hides_triton: bool) -> None:
    """`hides_triton` is for a PyTorch that has found no Triton, and must not find one now."""
    plain_import, plain_find_spec = builtins.__import__, importlib.util.find_spec

    def is_hidden(name: str, importer: Mapping[str, object]) -> bool:
        """PyTorch reaches into TVM's compiler if it finds it, and does well without."""
        is_partial = (hides_triton and is_within(name, "triton")) or bundled(name) is not None
        return is_partial and is_within(str(importer.get("__name__")), "torch")

    def hiding_import(
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        # A `torch.compile` runs hundreds of thousands of imports, so the cheap test goes first.
        if name.startswith(_PARTIAL) and globals and level == 0 and is_hidden(name, globals):
            package = name.partition(".")[0]
            raise ModuleNotFoundError(f"No module named {package!r}", name=package)
        if name == _UNADVERTISED and globals and _is_npu_unasked() and _is_probe(sys._getframe(1)):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        # C++ imports too, from threads that have no frame of Python's.
        if torch_importers and is_within(name, "torch") and (importer := sys._getframe().f_back):
            for watch in torch_importers:
                watch(importer.f_code)
        return plain_import(name, globals, locals, fromlist, level)

    def hiding_find_spec(name: str, package: str | None = None) -> ModuleSpec | None:
        if is_hidden(name, sys._getframe(1).f_globals):
            return None
        if name == _UNADVERTISED and not (name in sys.modules or cards.chosen is cards.ASCEND_A2):
            return None
        try:
            return plain_find_spec(name, package)
        except ModuleNotFoundError as error:
            if error.name == name and name in ALIASES:
                return None
            raise

    if not hides_triton:
        _replaced[hiding_import] = plain_import
    builtins.__import__ = hiding_import
    importlib.util.find_spec = hiding_find_spec
