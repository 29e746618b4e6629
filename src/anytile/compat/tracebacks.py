"""Prints an uncaught exception without the frames of `runpy` or of our patches."""

import os
import sys
from types import TracebackType

from anytile.compat.aliases import is_within

_PLUMBING = ("runpy", "anytile.compat", "importlib._bootstrap", "importlib._bootstrap_external")


def _without_plumbing(entry: TracebackType | None) -> TracebackType | None:
    kept = []
    while entry:
        module = entry.tb_frame.f_globals.get("__name__") or ""
        if not any(is_within(module, package) for package in _PLUMBING):
            kept.append(entry)
        entry = entry.tb_next
    for old in reversed(kept):
        entry = TracebackType(entry, old.tb_frame, old.tb_lasti, old.tb_lineno)
    return entry


def install() -> None:
    if os.environ.get("ANYTILE_TRACEBACK"):
        return
    plain_hook = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, _: TracebackType | None) -> None:
        pending: list[BaseException | None] = [error]
        seen = set()
        while pending:
            if (link := pending.pop()) is not None and id(link) not in seen:
                seen.add(id(link))
                link.__traceback__ = _without_plumbing(link.__traceback__)
                pending += [link.__cause__, link.__context__]
        plain_hook(kind, error, error.__traceback__)

    sys.excepthook = hook
