"""Takes a submission through a problem's cases, smallest first, to a verdict."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self, cast

import numpy as np

from anytile.judge import Misuse, custom, faults
from anytile.judge.cases import Array, Case
from anytile.judge.catalog import Problem
from anytile.judge.messages import (
    Call,
    Draw,
    Fault,
    KernelPage,
    Load,
    Measure,
    Outcome,
    Patience,
    Profile,
    Reason,
    Request,
    Speed,
)
from anytile.judge.process import Child, Limits, Stopped
from anytile.judge.trials import Trial

# Timing takes several calls, and the judge's own arrays and libraries, so its limits are wider.
_MEASURING_TIME, _MEASURING_MEMORY = 10, 2
# On so few elements, a launch that runs for this share of the time limit will never end.
_SMALL_CASE, _BUSY_SHARE = 4096, 0.1
_GRACE_SECONDS = 3  # in which a child that has stopped itself finds the loop

OnStep = Callable[[int, int, str], None]  # It is told how many are done, of how many, and the next.


@dataclass
class Result:
    """Of one case. There is no trial where the file could not be loaded."""

    trial: Trial | None
    outcome: Outcome
    faults: list[Fault] = field(default_factory=list)
    gpu: str | None = None  # the one that it ran on
    sample: Array | None = None


class Bound(NamedTuple):
    """Memory or arithmetic: what the timed case needs, and what the machine does in a second."""

    kind: str
    unit: str
    work: float
    peak: float

    @property
    def milliseconds(self) -> float:
        return 1e3 * self.work / self.peak


@dataclass
class Verdict:
    last: Result  # the one that failed, or else the benchmark
    passed: int
    total: int
    speed: Speed | None = None

    @property
    def accepted(self) -> bool:
        return not self.last.faults

    @property
    def device(self) -> str:
        return self.last.gpu or "CPU"

    @property
    def bound(self) -> Bound:
        """Whichever an accepted solution comes closer to exhausting."""
        trial, speed = self.last.trial, self.speed
        assert trial and speed
        moved = sum(array.bits.nbytes for array in (trial.inputs | trial.outputs).values())
        bounds = [Bound("memory", "GB/s", moved, speed.machine_bytes)]
        if speed.machine_operations:
            operations = trial.problem.code.operations(**trial.case.sizes)
            bounds.append(Bound("arithmetic", "GFLOP/s", operations, speed.machine_operations))
        bound = max(bounds, key=lambda x: x.milliseconds)
        # The machine can also do whatever it has just been seen to do.
        best = min(speed.submission, speed.pytorch, speed.solution)
        return bound._replace(peak=max(bound.peak, 1e3 * bound.work / best))


def _size(problem: Problem, case: Case) -> int:
    return sum(math.prod(case.shape(axes)) for axes in problem.inputs.values())


def cases_of(problem: Problem) -> list[Case]:
    cases = [*custom.examples(problem), *problem.code.cases()]
    return sorted(cases, key=lambda case: _size(problem, case))


class Judge:
    """Owns the children. The checker runs on the CPU, so a machine with a GPU needs two.

    Another thread may set `cancelled`. Until that is cleared, judging raises `Cancelled`.
    """

    def __init__(self, limits: Limits = Limits()) -> None:  # noqa: B008
        self.limits = limits
        self.random = np.random.default_rng()
        self.cancelled = threading.Event()
        self._children: dict[bool, Child] = {}  # by whether the GPU is hidden from them
        self._child()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_running(self) -> bool:
        return all(child.is_alive for child in self._children.values())

    def close(self) -> None:
        """Ends the children. Whatever is judged next gets new ones."""
        for child in self._children.values():
            child.close()

    def run(self, problem: Problem, path: Path, case: Case) -> Result:
        return self.run_each(problem, path, [case])[0]

    def run_each(self, problem: Problem, path: Path, cases: Sequence[Case]) -> list[Result]:
        """It goes on past a wrong result, but not past an error, which the others would repeat."""
        results: list[Result] = []
        for hides_gpu in self._rounds():
            results.clear()
            for result in self._round(hides_gpu, problem, path, cases):
                _refuse_overflow(result)
                results.append(result)
                if result.outcome.fault:
                    break
            if any(result.faults for result in results):
                break
        return results

    def submit(self, problem: Problem, path: Path, on_step: OnStep | None = None) -> Verdict:
        cases, tell = cases_of(problem), on_step or (lambda *_: None)
        total = len(cases) + 1
        for hides_gpu in self._rounds():
            for count, result in enumerate(self._round(hides_gpu, problem, path, cases)):
                if result.faults:
                    return Verdict(result, count, total)
                if count + 1 < len(cases):
                    tell(count + 1, total, cases[count + 1].about)
        child = self._child()
        benchmark = problem.code.benchmark(bool(child.ready().gpu))
        tell(total - 1, total, benchmark.about)
        trial = Trial.of(problem, benchmark, self.random)
        result = self._try(child, trial, checked=False, sample=trial.sample(self.random))
        speed = None if result.faults else self._ask(child, Measure(problem.folder))
        if isinstance(speed, Fault):
            outcome = Outcome(speed, printed=child.printed())
            return Verdict(Result(trial, outcome, [speed], result.gpu), total - 1, total)
        return Verdict(
            result, total - 1 if result.faults else total, total, cast(Speed | None, speed)
        )

    def pictures(self, result: Result) -> list[KernelPage]:
        """Which program touched what, in a case of the latest file. The case is run again."""
        trial = result.trial
        if not trial or result.outcome.fault or not result.outcome.launches:
            return []
        call = Call(trial.inputs, trial.outputs, trial.case.tile_size, checked=True)
        return self._pages(self._child(self._rounds()[0]), Draw(call))

    def profile(self) -> list[KernelPage]:
        """The lines of the solution that has just been accepted, on the timed case."""
        return self._pages(self._child(), Profile())

    def _pages(self, child: Child, request: Draw | Profile) -> list[KernelPage]:
        if isinstance(answer := self._ask(child, request), Fault):
            raise Misuse(f"it failed when it was run again: {answer.text}")
        child.printed()
        return cast(list[KernelPage], answer)

    def _child(self, hides_gpu: bool = False) -> Child:
        if not (hides_gpu in self._children and self._children[hides_gpu].is_alive):
            self._children[hides_gpu] = Child(hides_gpu, self.cancelled)
        return self._children[hides_gpu]

    def _rounds(self) -> tuple[bool, ...]:
        """All cases under the checker, and then on the GPU, which nothing unsafe then reaches."""
        return (True, False) if self._child().ready().gpu else (False,)

    def _round(
        self, hides_gpu: bool, problem: Problem, path: Path, cases: Sequence[Case]
    ) -> Iterator[Result]:
        child = self._child(hides_gpu)
        checked, tile_sizes = not child.ready().gpu, faults.TileSizes()
        child.user_folder = path.parent
        if isinstance(fault := self._ask(child, Load(path, problem.parameters)), Fault):
            yield Result(None, Outcome(fault, printed=child.printed()), [fault])
            return
        for case in cases:
            result = self._try(child, trial := Trial.of(problem, case, self.random), checked)
            if checked and not result.faults:
                result.faults += faults.of_launches(trial, result.outcome)
                result.faults += tile_sizes.faults(case, result.outcome)
            yield result

    def _try(
        self, child: Child, trial: Trial, checked: bool, sample: Array | None = None
    ) -> Result:
        case, seconds = trial.case, self.limits.seconds
        share = _BUSY_SHARE if _size(trial.problem, case) <= _SMALL_CASE else 1
        patience = Patience(seconds, seconds * share) if checked else None
        # A launcher may make a transposed input contiguous, which reorders it.
        keeps_order = trial.problem.reorders and case.layout != "transposed"
        call = Call(trial.inputs, trial.outputs, case.tile_size, checked)
        call = call._replace(
            counts_reads=bool(case.passes), patience=patience, keeps_order=keeps_order
        )
        answer = self._ask(child, call)
        outcome = answer if isinstance(answer, Outcome) else Outcome(cast(Fault, answer))
        outcome.printed = child.printed()
        found = [*faults.of_results(trial, outcome, sample)] or [*faults.of_pytorch(trial, outcome)]
        return Result(trial, outcome, found, child.ready().gpu, sample)

    def _ask(self, child: Child, request: Request) -> object:
        limits = self.limits
        if isinstance(request, Measure | Profile):
            limits = Limits(limits.seconds * _MEASURING_TIME, limits.memory * _MEASURING_MEMORY)
        elif isinstance(request, Call) and request.patience:
            limits = limits._replace(seconds=limits.seconds + _GRACE_SECONDS)
        try:
            answer = child.ask(request, limits)
        except Stopped as stopped:
            return stopped.fault
        fault = getattr(answer, "fault", answer)
        # A GPU's error lasts as long as its process, and so may what was interrupted.
        if isinstance(fault, Fault) and (child.ready().gpu or fault.reason is Reason.TIME):
            child.close()
        return answer


def _refuse_overflow(result: Result) -> None:
    """A user's own input may be beyond what any solution can do in float32."""
    reasons = {fault.reason for fault in result.faults}
    if result.trial and Reason.WRONG in reasons and result.trial.overflows():
        raise Misuse(
            "this input cannot be judged, as a step towards its answer is too large for float32; "
            "use smaller values"
        )
