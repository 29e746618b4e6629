"""Shows how far a long search has got, on a terminal."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from anytile import forks
from anytile.errors import printable

_QUIET_SECONDS = 2.0


# Takes what is being done, such as "timing", and how many of how many steps are done.
Report = Callable[[str, int, int], None]


@contextmanager
def progress(name: str) -> Iterator[Report]:
    """The bar is gone afterwards."""
    start, is_seen = time.monotonic(), sys.stderr is not None and sys.stderr.isatty()
    show: Report | None = None

    def report(stage: str, done: int, steps: int) -> None:
        nonlocal show
        if is_seen and time.monotonic() - start > _QUIET_SECONDS:
            show = show or stack.enter_context(_bar())
            show(f"Tuning {printable(name)}: {stage}", done, steps)

    with ExitStack() as stack:
        yield report


@contextmanager
def _bar() -> Iterator[Report]:
    with forks.delayed():
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    with Progress(
        *columns,
        console=Console(stderr=True),
        auto_refresh=False,  # a thread of its own would disturb the timings
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        task = bar.add_task("")
        yield lambda title, done, steps: bar.update(
            task, description=title, completed=done, total=steps, refresh=True
        )
