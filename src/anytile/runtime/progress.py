"""Shows how far a long search has got, on a terminal."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from anytile import forks
from anytile.errors import printable

_QUIET_SECONDS = 2.0


@contextmanager
def progress(name: str, steps: int) -> Iterator[Callable[[], None]]:
    """Gives the function to call after each step. The bar is gone afterwards."""
    start, done = time.monotonic(), 0
    is_seen = sys.stderr is not None and sys.stderr.isatty()
    show: Callable[[int], None] | None = None

    def advance() -> None:
        nonlocal done, show
        done += 1
        if is_seen and time.monotonic() - start > _QUIET_SECONDS:
            show = show or stack.enter_context(_bar(f"Tuning {printable(name)}", steps))
            show(done)

    with ExitStack() as stack:
        yield advance


@contextmanager
def _bar(title: str, steps: int) -> Iterator[Callable[[int], None]]:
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
        task = bar.add_task(title, total=steps)
        yield lambda done: bar.update(task, completed=done, refresh=True)
