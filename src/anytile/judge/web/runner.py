"""Lends one warm judge to the pages in turn, and keeps its waits off the event loop."""

import asyncio
import linecache
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TypeVar

from anytile.judge import Cancelled, Misuse, catalog, custom, practice
from anytile.judge.judging import Judge
from anytile.judge.process import Limits

_T = TypeVar("_T")


class Runner:
    def __init__(self, folder: Path, limits: Limits) -> None:
        self.folder, self.judge = folder, Judge(limits)
        self._thread = ThreadPoolExecutor(1)
        self._turn = asyncio.Lock()
        self._is_fresh = True  # No user's code has run in the children.

    def warm_up(self) -> None:
        """Has the child load the compiler and the profiler, before the user waits for them."""

        def try_our_solutions() -> None:
            problem = catalog.problems()[0]
            for language in problem.languages:
                path, case = problem.solution(language), custom.examples(problem)[0]
                result = self.judge.run(problem, path, case)
            self.judge.pictures(result)

        self._is_fresh = True
        self._thread.submit(try_our_solutions)  # If it fails, so does the next job, which says why.

    @asynccontextmanager
    async def turn(self, source: str, fresh: bool = False) -> AsyncIterator[Path]:
        """Gives the source's file. With `fresh`, nothing that an earlier run did can matter."""
        text = source.encode(errors="replace")
        if len(text) > practice.MOST_SOURCE_BYTES:
            raise Misuse(practice.TOO_LONG)
        async with self._turn:
            # A new name each time, as Python remembers a file's lines by its name.
            path = Path(tempfile.mkdtemp(dir=self.folder), "solution.py")
            path.write_bytes(text)
            try:
                if fresh and not self._is_fresh:
                    await self.call(self.judge.close)
                self._is_fresh = False
                yield path
            finally:
                shutil.rmtree(path.parent, ignore_errors=True)
                linecache.checkcache()
                if not (self.judge.is_running or self.judge.cancelled.is_set()):
                    self._thread.submit(self.judge.close)  # With a GPU, one child may be left.
                    self.warm_up()

    async def call(self, work: Callable[[], _T]) -> _T:
        """Cancelling the task that waits here stops the judge."""
        future = asyncio.wrap_future(self._thread.submit(work))
        try:
            return await asyncio.shield(future)
        except asyncio.CancelledError:
            self.judge.cancelled.set()
            while not future.done():
                with suppress(Cancelled, Misuse, asyncio.CancelledError):
                    await asyncio.shield(future)
            self.judge.cancelled.clear()
            raise

    def close(self) -> None:
        self.judge.cancelled.set()
        self._thread.shutdown()
        self.judge.close()
