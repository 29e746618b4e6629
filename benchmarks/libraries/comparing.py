"""Runs both sides of many cases at once, the longest first, and times them one at a time."""

import itertools
import json
import os
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.libraries import card, catalogue, launches, measuring, samples, scores
from benchmarks.libraries.case import Setup, Side, file_name
from benchmarks.libraries.measuring import Measured
from benchmarks.libraries.tuning import MOST_CONFIGS
from benchmarks.libraries.workers import CORES, Failure, Worker

_BATCH = max(CORES // 2, 1)  # of processes that are timed in a row
_CACHES = {
    "TRITON_CACHE_DIR": "triton",
    "CUDA_TILE_CACHE_DIR": "cutile",
    "TILELANG_CACHE_DIR": "tilelang",
}


@dataclass(frozen=True)
class Options:
    setup: Setup
    sides: Sequence[Side]
    cache: Path  # the originals'
    record: Path | None
    json_file: Path
    timeout: float  # for each step of a case


def _row(name: str, outcomes: dict[Side, Measured | Failure]) -> scores.Row:
    row = scores.Row(name)
    row.errors = {side: str(x) for side, x in outcomes.items() if isinstance(x, Failure)}
    done = {side: x for side, x in outcomes.items() if isinstance(x, Measured)}
    row.first_call = {side: round(x.first_call, 1) for side, x in done.items()}
    ours, theirs = (done[side].times if side in done else [] for side in Side)
    if ours and theirs:
        row.differences = samples.differences(*(done[side].results for side in Side))
    row.ours, row.original = (sum(time for _, time in x) or None for x in (ours, theirs))
    # The compilers name their kernels differently, but launch them in the same order.
    names = launches.numbered(name for name, _ in ours or theirs)
    columns = [
        [time for _, time in x] if len(x) == len(names) else [None] * len(names)
        for x in (ours, theirs)
    ]
    row.kernels = list(map(scores.Kernel, names, *columns))
    return row


class _Comparison:
    def __init__(self, names: Sequence[str], options: Options, locks: Path) -> None:
        self._options, self._locks = options, locks
        self._turns = card.Turns(locks, _BATCH)
        self._cores = threading.Semaphore(CORES + 2)  # as some wait for the card
        self._reporting = threading.Lock()
        self._outcomes: dict[str, dict[Side, Measured | Failure]] = {x: {} for x in names}
        self._start = time.monotonic()
        self.rows: dict[str, scores.Row] = {}

    def run(self) -> None:
        def length(job: tuple[str, Side]) -> float:
            case = catalogue.CASES[job[0]]
            return case.seconds * (1 + case.is_tuned) + (job[1] is Side.original)

        jobs = sorted(itertools.product(self._outcomes, self._options.sides), key=length)
        with ThreadPoolExecutor(CORES + _BATCH) as threads:
            futures = []
            for name, side in reversed(jobs):
                if catalogue.CASES[name].is_tuned and not self._mark(name, side).exists():
                    left = iter(range(MOST_CONFIGS - 1, -1, -1))
                    for only in range(MOST_CONFIGS):
                        futures.append(threads.submit(self._warm, name, side, only, left))
                else:
                    futures.append(threads.submit(self._measure, name, side))
        for future in futures:
            future.result()

    def _mark(self, name: str, side: Side) -> Path:
        """It says that the case is in the cache. Ours is not kept, as our compiler changes."""
        folder = self._options.cache if side is Side.original else self._locks
        return folder / f"{file_name(name)}.{self._options.setup.shrink}"

    def _prepare(self, worker: Worker, name: str, side: Side, only: int | None = None) -> None:
        records = bool(self._options.record) and side is Side.anytile and only is None
        job = name, side, self._options.setup, self._locks, records, only
        with self._turns.preparing(), self._cores:
            worker.call(measuring.prepare, *job)

    def _warm(self, name: str, side: Side, only: int, left: Iterator[int]) -> None:
        """Compiles one configuration of each kernel. The last to finish goes on to the case."""
        with Worker(self._options.timeout) as worker:
            try:
                self._prepare(worker, name, side, only)
            except Failure as failure:  # The case itself will meet it, if it matters.
                self._say(f"{name}: configuration {only} of {side}: {failure.summary}")
        if not next(left):
            self._measure(name, side)

    def _measure(self, name: str, side: Side, may_retry: bool = True) -> None:
        folder = self._options.record
        with Worker(self._options.timeout) as worker:
            try:
                self._prepare(worker, name, side)
                with self._turns.timing():
                    outcome: Measured | Failure = worker.call(measuring.measure)
            except Failure as failure:
                if may_retry and "out of memory" in str(failure):  # which other cases were using
                    return self._measure(name, side, may_retry=False)
                outcome = failure
            if isinstance(outcome, Measured) and folder and side is Side.anytile:
                try:
                    launches.save(folder, name, worker.call(measuring.record))
                except Failure as failure:
                    self._say(f"{name} was not recorded:\n{failure}")
        with self._reporting:
            self._report(name, side, outcome)

    def _report(self, name: str, side: Side, outcome: Measured | Failure) -> None:
        options, outcomes = self._options, self._outcomes[name]
        outcomes[side] = outcome
        if isinstance(outcome, Failure):
            self._say(f"{name}: {side} FAILED: {outcome.summary}")
        else:
            self._mark(name, side).touch()
            if options.record:
                launches.save_times(options.record, name, side, outcome.times)
        row = self.rows[name] = _row(name, outcomes)
        options.json_file.write_text(json.dumps([*map(asdict, self.rows.values())], indent=1))
        if row.speed:
            self._say(f"{name}: {row.speed:.2f}")

    def _say(self, text: str) -> None:
        print(f"{time.monotonic() - self._start:3.0f} s  {text}", flush=True)


def compare(names: Sequence[str], options: Options) -> list[scores.Row]:
    for folder in (options.cache, options.json_file.parent):
        folder.mkdir(parents=True, exist_ok=True)
    os.environ.update({key: str(options.cache / name) for key, name in _CACHES.items()})
    os.environ["TRITON_STORE_BINARY_ONLY"] = "1"  # Its IR would make the cache ten times as large.
    with tempfile.TemporaryDirectory() as locks:
        comparison = _Comparison(names, options, Path(locks))
        comparison.run()
    return [comparison.rows[name] for name in names]
