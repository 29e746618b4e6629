"""Runs recorded launches under today's compiler, checks their results, and searches their plans."""

import hashlib
import itertools
import json
import pickle
import statistics
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from anytile.cuda import Overrides
from benchmarks.libraries import overrides, samples, scores, trials
from benchmarks.libraries.launches import Kernel, Launch
from benchmarks.libraries.scores import figure, ratio
from benchmarks.libraries.trials import Built
from benchmarks.libraries.workers import Failure, Pool, Worker
from benchmarks.plans import LEAST_GAIN, neighbours

_TOLERANCE = 1e-2
_NOISE_FACTOR = 3  # for a kernel whose results vary from run to run, through its atomics
_SECONDS_TO_COMPILE, _SECONDS_TO_RUN = 120, 30

Expected = dict[str, list[samples.Sample]]


@dataclass
class Trial:
    overrides: Overrides
    built: Built | None = None
    time: float | None = None  # microseconds, for all the repeats in a call
    difference: float | None = None  # from the default plan's results, or from those expected
    error: str = ""

    def as_json(self) -> dict[str, object]:
        facts = {"time": self.time, "difference": self.difference, "error": self.error}
        if built := self.built:
            facts |= {"plan": overrides.plan_text(built.plan), **built.resources._asdict()}
        return {"overrides": overrides.text_of(self.overrides), **facts}


@dataclass
class Search:
    """The plans that were tried for one kernel. The first is the default."""

    kernel: Kernel
    trials: list[Trial]
    results: list[samples.Sample] = field(default_factory=list)
    noise: float = 0  # the difference between two runs of the default plan

    @property
    def default(self) -> Trial:
        return self.trials[0]

    def differs(self, trial: Trial) -> bool:
        return (trial.difference or 0) > max(_TOLERANCE, _NOISE_FACTOR * self.noise)

    @property
    def best(self) -> Trial:
        timed = [x for x in self.trials[1:] if x.time and not self.differs(x)]
        best = min(timed, key=lambda x: x.time, default=self.default)
        return best if (ratio(self.default.time, best.time) or 0) > LEAST_GAIN else self.default

    @property
    def faults(self) -> list[Trial]:
        """A neighbour that does not compile is none, as a kernel need not allow every plan."""
        failed = (x for x in self.trials if x.error and (x.built or x is self.default))
        return [*failed, *filter(self.differs, self.trials)]

    @property
    def key(self) -> str:
        """It changes with the inputs, so that a new record raises no false alarm."""
        launch: Launch = pickle.loads(self.kernel.data)
        inputs = repr((launch.grid, launch.arguments, launch.storages, sorted(launch.written)))
        return f"{self.kernel.title} {hashlib.sha256(inputs.encode()).hexdigest()[:12]}"

    def widen(self) -> list[Trial]:
        """Adds the untried neighbours of the best plan so far, and gives them."""
        best, tried = self.best, {x.overrides for x in self.trials}
        if not best.built or best.error:
            return []
        changed = (best.overrides._replace(**x) for x in neighbours(best.built.plan))
        new = [Trial(x) for x in dict.fromkeys(changed) if x not in tried]
        self.trials += new
        return new


def _build(pool: Pool, pending: Sequence[tuple[Search, Trial]]) -> None:
    pending = sorted(pending, key=lambda pair: -len(pair[0].kernel.data))
    jobs = [(search.kernel.data, trial.overrides) for search, trial in pending]
    for (search, trial), built in zip(pending, pool.map(trials.build, jobs), strict=True):
        if isinstance(built, Failure):
            trial.error = str(built)
        elif all(built.code != x.built.code for x in search.trials if x.built):
            trial.built = built


def _run(
    worker: Worker, search: Search, fresh: Sequence[Trial], expected: Expected, is_cold: bool
) -> None:
    data = search.kernel.data
    for trial in fresh:
        try:
            results = worker.call(trials.results, data, trial.built)
            if trial is search.default:
                again = worker.call(trials.results, data, trial.built)
                search.noise = max(samples.differences(again, results), default=0)
                search.results, wanted = results, expected.get(search.key)
            else:
                wanted = search.results
            if wanted:
                trial.difference = max(samples.differences(results, wanted))
        except Failure as failure:
            trial.error = str(failure)
    if trials.is_simulated() or not (sound := [x for x in fresh if not x.error]):
        return
    try:
        times = worker.call(trials.times, data, [x.built for x in sound], is_cold)
    except Failure as failure:
        for trial in sound:
            trial.error = str(failure)
        return
    for trial, time in zip(sound, times, strict=True):
        trial.time = time * search.kernel.count


def _read(file: Path | None) -> Expected:
    return pickle.loads(file.read_bytes()) if file and file.exists() else {}


def _add_to(file: Path, searches: Sequence[Search]) -> None:
    new = {x.key: [part.astype(np.float32) for part in x.results] for x in searches if x.results}
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(pickle.dumps(new | _read(file)))


def _write(file: Path, searches: Sequence[Search]) -> None:
    rows = [
        {
            "case": x.kernel.case,
            "kernel": x.kernel.name,
            "ours": x.default.time,
            "recorded": x.kernel.ours,
            "original": x.kernel.original,
            "best": x.best.as_json(),
            "noise": x.noise,
            "trials": [trial.as_json() for trial in x.trials if trial.built or trial.error],
        }
        for x in searches
    ]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(rows, indent=1))


def replay(
    kernels: Sequence[Kernel],
    given: Overrides,
    rounds: int,
    expect: Path | None,
    json_file: Path,
    is_cold: bool = False,
) -> list[Search]:
    """Each of the `rounds` tries the neighbours of the best plan so far."""
    searches = [Search(x, [Trial(given)]) for x in kernels]
    expected = {key: [x.astype(np.float64) for x in it] for key, it in _read(expect).items()}
    with Pool(_SECONDS_TO_COMPILE) as pool, Worker(_SECONDS_TO_RUN) as worker:
        with ThreadPoolExecutor() as thread:
            thread.submit(worker.call, trials.start)
            _build(pool, [(x, x.default) for x in searches])
        for turn in range(rounds + 1):
            new = [x.widen() if turn else [x.default] for x in searches]
            if turn:
                _build(pool, [(x, y) for x, own in zip(searches, new, strict=True) for y in own])
            for search, own in zip(searches, new, strict=True):
                if fresh := [x for x in own if x.built]:
                    # The default is timed again beside its rivals, so that their ratio is fair.
                    _run(worker, search, [search.default] * bool(turn) + fresh, expected, is_cold)
            _write(json_file, searches)
            if expect and not turn:
                _add_to(expect, searches)
    return searches


def _line(name: str, ours: float | None, was: float | None, original: float | None) -> str:
    times = " ".join(f"{figure(x):>8}" for x in (ours, was, original))
    return f"{name[:44]:44} {times} {figure(ratio(original, ours), '.2f'):>5}"


def notes(search: Search) -> Iterator[str]:
    if (best := search.best) is not search.default:
        speed = figure(ratio(search.kernel.original, best.time), ".2f")
        yield f"best {best.time:.1f} ({speed}) {overrides.text_of(best.overrides)}"
    if search.noise > _TOLERANCE:
        yield "varies"
    for x in search.faults:
        fault = f"FAILED {Failure(x.error).summary}" if x.error else f"DIFFERS {x.difference:.0e}"
        yield f"{fault} {overrides.text_of(x.overrides)}".rstrip()


def _total(times: Sequence[float | None]) -> float | None:
    return None if None in times else sum(times)


def report(searches: Sequence[Search]) -> Iterator[str]:
    yield f"{'case, and its kernels':44} ours, us recorded original speed"
    rows, best_rows = [], []
    for case, group in itertools.groupby(searches, lambda x: x.kernel.case):
        own = list(group)
        figures = [(x.default.time, x.kernel.ours, x.kernel.original, x.best.time) for x in own]
        ours, was, original, best = map(_total, zip(*figures, strict=True))
        kernels = [scores.Kernel(x.kernel.name, x.default.time, x.kernel.original) for x in own]
        rows.append(scores.Row(case, ours, original, kernels))
        best_rows.append(scores.Row(case, best, original))
        if len(own) > 1:
            yield _line(case, ours, was, original)
        for x, (*times, _) in zip(own, figures, strict=True):
            name = f"  {x.kernel.name}" if len(own) > 1 else case
            yield f"{_line(name, *times)}  {'; '.join(notes(x))}".rstrip()
    yield from scores.summary(rows)
    gains = [gain for x in searches if (gain := ratio(x.best.time, x.default.time))]
    if gains and any(len(x.trials) > 1 for x in searches):
        yield f"The default plans have {statistics.geometric_mean(gains):.3f} of the best's speed."
        yield from (f"With the best plans, {line}" for line in scores.summary(best_rows))
    known = sum(x.default.difference is not None for x in searches)
    faulty = sum(bool(x.faults) for x in searches)
    yield f"{len(searches)} kernels: {known} had expected results, and {faulty} failed or differ."
