"""Takes a submission through a problem's cases, smallest first, to a verdict."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from anytile.judge import custom, faults
from anytile.judge.cases import Array, Case
from anytile.judge.catalog import Problem
from anytile.judge.messages import Call, Fault, Load, Measure, Outcome, Speed
from anytile.judge.process import Child, Limits, Stopped
from anytile.judge.trials import Trial

# Timing takes several calls, and the judge's own arrays and libraries, so its limits are wider.
_MEASURING_TIME, _MEASURING_MEMORY = 10, 2


@dataclass
class Result:
    """Of one case. There is no trial where the file could not be loaded."""

    trial: Trial | None
    outcome: Outcome
    faults: list[Fault] = field(default_factory=list)
    gpu: str | None = None  # the one that it ran on
    sample: Array | None = None


@dataclass
class Verdict:
    last: Result  # the one that failed, or else the benchmark
    passed: int
    total: int
    speed: Speed | None = None

    @property
    def accepted(self) -> bool:
        return not self.last.faults


def cases_of(problem: Problem) -> list[Case]:
    def size(case: Case) -> int:
        return sum(math.prod(case.shape(axes)) for axes in problem.inputs.values())

    return sorted([*custom.examples(problem), *problem.code.cases()], key=size)


class Judge:
    """Owns the children. The checker runs on the CPU, so a machine with a GPU needs two."""

    def __init__(self, limits: Limits = Limits()) -> None:  # noqa: B008
        self.limits = limits
        self.random = np.random.default_rng()
        self._children = {False: Child()}  # by whether the GPU is hidden from them

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for child in self._children.values():
            child.close()

    def run(self, problem: Problem, path: Path, case: Case) -> Result:
        *_, last = self._until_a_fault(problem, path, [case])
        return last

    def submit(self, problem: Problem, path: Path) -> Verdict:
        cases = cases_of(problem)
        total = len(cases) + 1
        for count, result in enumerate(self._until_a_fault(problem, path, cases)):
            if result.faults:  # With a GPU, the cases come round twice.
                return Verdict(result, count % len(cases), total)
        child = self._child()
        trial = Trial.of(problem, problem.code.benchmark(bool(child.ready().gpu)), self.random)
        result = self._try(child, trial, checked=False, sample=trial.sample(self.random))
        speed = None if result.faults else self._ask(child, Measure(problem.folder))
        if isinstance(speed, Fault):
            outcome = Outcome(speed, printed=child.printed())
            return Verdict(Result(trial, outcome, [speed], result.gpu), total - 1, total)
        return Verdict(result, total - 1 if result.faults else total, total, speed)

    def _child(self, hides_gpu: bool = False) -> Child:
        if not (hides_gpu in self._children and self._children[hides_gpu].is_alive):
            self._children[hides_gpu] = Child(hides_gpu)
        return self._children[hides_gpu]

    def _until_a_fault(
        self, problem: Problem, path: Path, cases: Sequence[Case]
    ) -> Iterator[Result]:
        """All cases under the checker, and then on the GPU, which nothing unsafe then reaches."""
        for hides_gpu in (True, False) if self._child().ready().gpu else (False,):
            child = self._child(hides_gpu)
            checked, tile_sizes = not child.ready().gpu, faults.TileSizes()
            child.user_folder = path.parent
            if fault := self._ask(child, Load(path, problem.parameters)):
                yield Result(None, Outcome(fault, printed=child.printed()), [fault])
                return
            for case in cases:
                result = self._try(child, trial := Trial.of(problem, case, self.random), checked)
                if checked and not result.faults:
                    result.faults += faults.of_launches(trial, result.outcome)
                    result.faults += tile_sizes.faults(case, result.outcome)
                yield result
                if result.faults:
                    return

    def _try(
        self, child: Child, trial: Trial, checked: bool, sample: Array | None = None
    ) -> Result:
        case = trial.case
        call = Call(trial.inputs, trial.outputs, case.tile_size, checked, bool(case.passes))
        outcome = self._ask(child, call)
        outcome = outcome if isinstance(outcome, Outcome) else Outcome(outcome)
        outcome.printed = child.printed()
        found = [*faults.of_results(trial, outcome, sample)] or [*faults.of_pytorch(trial, outcome)]
        return Result(trial, outcome, found, child.ready().gpu, sample)

    def _ask(self, child: Child, request: Load | Call | Measure) -> Any:
        limits = self.limits
        if isinstance(request, Measure):
            limits = Limits(limits.seconds * _MEASURING_TIME, limits.memory * _MEASURING_MEMORY)
        try:
            answer = child.ask(request, limits)
        except Stopped as stopped:
            return stopped.fault
        if child.ready().gpu and isinstance(getattr(answer, "fault", answer), Fault):
            child.close()  # A GPU's error lasts as long as its process.
        return answer
