"""The pages of `anytile profile`, `check` and `explain`, for the launches of a `with` block.

    with notebook.profile() as view:
        kernel[grid](...)
    view  # which a notebook shows

They need the extra `html`.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from anytile import pages, profiler, runtime
from anytile.explain.report import Request
from anytile.explain.targets import target_named

__all__ = ["View", "check", "explain", "profile"]


class View:
    """Its `html` is a whole page, once the block has ended."""

    html = ""

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(self.html, encoding="utf-8")

    def _repr_html_(self) -> str:
        return pages.embedded(self.html)


@contextmanager
def profile(target: str | None = None) -> Iterator[View]:
    """Shows where the time goes. `target` may name a GPU, such as "cuda" or "sm_80"."""
    view, gpu = View(), profiler.gpu_named(target)
    with profiler.recording(draws=True, samples=not gpu) as recorder:
        try:
            yield view
        finally:
            view.html = pages.render("Profile", profiler.summarise(recorder, gpu))


def _following_unwritten() -> AbstractContextManager[object]:
    if not sys.modules.get("torch"):
        return nullcontext()
    from anytile.compat import unwritten

    return unwritten.following()


@contextmanager
def check() -> Iterator[View]:
    """Shows the kernels' bugs. The arrays must be on the CPU."""
    view = View()
    with runtime.checking() as record, profiler.recording(draws=True) as recorder:
        try:
            with _following_unwritten():
                yield view
        finally:
            view.html = pages.render("Check", profiler.summarise(recorder), list(record.findings))


@contextmanager
def explain(target: str | None = None) -> Iterator[View]:
    """Shows what each kernel was compiled to, or what it would be for `target`."""
    view, targets = View(), [target_named(target)] if target else []
    request = Request((), targets, True, False, True, every_variant=True)
    with profiler.recording(draws=True) as recorder:
        try:
            yield view
        finally:
            view.html = pages.render_explained("Explanation", recorder, request)
