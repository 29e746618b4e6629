"""Triton's switches. Those that are not listed here can be set, and change nothing."""

import os as _os
from collections.abc import Iterator as _Iterator
from contextlib import contextmanager as _contextmanager
from types import SimpleNamespace as _SimpleNamespace


class _Group:
    def __init__(self, **variables: tuple[str, bool]) -> None:
        self._variables = variables
        self.reset()

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        return None

    def reset(self) -> "_Group":
        for name, (variable, default) in self._variables.items():
            text = _os.environ.get(variable, str(default))
            setattr(self, name, text.lower() in ("1", "true", "on", "yes"))
        return self

    @_contextmanager
    def scope(self) -> _Iterator[None]:
        """Undoes the changes that are made within it."""
        before = dict(vars(self))
        try:
            yield
        finally:
            vars(self).clear()
            vars(self).update(before)


runtime = _Group(debug=("TRITON_DEBUG", False))
autotuning = _Group(print=("TRITON_PRINT_AUTOTUNING", False))
language = _Group(default_fp_fusion=("TRITON_DEFAULT_FP_FUSION", True))
amd, build, cache, compilation, nvidia, proton = (_Group() for _ in range(6))
vars(cache)["dir"] = _os.environ.get("TRITON_CACHE_DIR") or _os.path.expanduser("~/.triton/cache")
# Libraries test this before they use descriptors. It is the oldest that we accept.
vars(nvidia)["ptxas"] = _SimpleNamespace(version="12.4")


def refresh_knobs() -> None:
    runtime.reset()
    autotuning.reset()
    language.reset()
