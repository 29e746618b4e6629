"""Tunes, checks and times each problem, on a GPU."""

import contextlib
import json
import math
import multiprocessing
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import torch
import typer

from anytile import compat
from benchmarks.case import Call
from benchmarks.timing import host_seconds

if TYPE_CHECKING:
    from benchmarks.peak.cases import Problem, Problems, Step

_ROUNDS = 5
_REST_SECONDS, _BURST_SECONDS = 0.05, 0.01
_COMPILING_PROCESSES = 12


class Row(NamedTuple):
    group: str
    name: str
    choice: str  # the method and tiles that won
    is_right: bool
    flops: int
    seconds: float
    rivals: dict[str, float]

    @property
    def speed(self) -> float:
        return min(self.rivals.values()) / self.seconds

    def __str__(self) -> str:
        rival = min(self.rivals, key=self.rivals.__getitem__)
        ours, theirs = (self.flops / x / 1e12 for x in (self.seconds, self.rivals[rival]))
        rates = f"{ours:5.0f} TFLOP/s, {self.speed:.3f} x {rival}'s {theirs:.0f}"
        return f"{self.name:44} {rates}  {self.choice}{'' if self.is_right else '  WRONG'}"


def _problems(filters: list[str], is_original: bool) -> "Problems":
    """The kernels are imported only once `triton` means the right compiler."""
    if not is_original:
        compat.install_aliases()
    from benchmarks.peak import cases

    found = cases.problems("cuda", languages=["triton"] if is_original else cases.LANGUAGES)
    return (x for x in found if not filters or any(text in x[1] for text in filters))


def _that_compile(step: "Step") -> Iterator[tuple[str, Call]]:
    """A tuner skips the tiles that are too large for the card."""
    from triton.runtime import OutOfResources

    for name, call in step.items():
        with contextlib.suppress(OutOfResources):
            call()
            yield name, call


def _compile(filters: list[str], is_original: bool, shard: int) -> None:
    for _, _, make in islice(_problems(filters, is_original), shard, None, _COMPILING_PROCESSES):
        for step in (step for steps in make().methods.values() for step in steps):
            list(_that_compile(step))


def _burst(call: Call) -> float:
    """A launch's time in a short burst. In a long one, the card's clock swings by a tenth."""
    count = math.ceil(_BURST_SECONDS / host_seconds(call, "cuda"))
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    time.sleep(_REST_SECONDS)
    call()  # The GPU is busy with this one while the timed launches are queued.
    start.record()
    _in_turn([call] * count)
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3 / count


def _in_turn(calls: list[Call]) -> None:
    for call in calls:
        call()


def _tuned(problem: "Problem") -> tuple[str, Call]:
    def fastest(choices: list[tuple[str, Call]]) -> tuple[str, Call]:
        return min(choices, key=lambda x: _burst(x[1])) if len(choices) > 1 else choices[0]

    def tuned(method: str, steps: list["Step"]) -> tuple[str, Call]:
        names, calls = zip(*(fastest(list(_that_compile(x))) for x in steps), strict=True)
        return " ".join(filter(None, (method, *names))), partial(_in_turn, list(calls))

    return fastest([tuned(*x) for x in problem.methods.items()])


def _measure(group: str, name: str, problem: "Problem") -> Row:
    choice, call = _tuned(problem)
    _in_turn(list(problem.rivals.values()))  # A first call makes their plans.
    rivals = {who: _burst(x) for who, x in problem.rivals.items()}
    best = min(rivals, key=rivals.__getitem__)
    rounds = [(_burst(call), _burst(problem.rivals[best])) for _ in range(_ROUNDS)]
    seconds, rivals[best] = map(statistics.median, zip(*rounds, strict=True))
    return Row(group, name, choice, problem.check(call)(), problem.flops, seconds, rivals)


def main(
    filters: Annotated[
        list[str] | None, typer.Option("--filter", "-k", help="Only names that contain this.")
    ] = None,
    triton: Annotated[bool, typer.Option(help="Run the kernels under real Triton.")] = False,
    json_file: Annotated[Path, typer.Option("--json", dir_okay=False)] = Path(
        "build/benchmarks/peak.json"
    ),
) -> None:
    """Time plain matmuls and attention beside cuBLAS and PyTorch's fastest attention."""
    if not (problems := list(_problems(filters or [], triton))):
        raise typer.BadParameter("no problem has such a name")
    with ProcessPoolExecutor(_COMPILING_PROCESSES, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(partial(_compile, filters or [], triton), range(_COMPILING_PROCESSES)))
    rows: list[Row] = []
    json_file.parent.mkdir(parents=True, exist_ok=True)
    for group, name, make in problems:
        rows.append(_measure(group, name, make()))
        print(rows[-1], flush=True)
        json_file.write_text(json.dumps([row._asdict() for row in rows], indent=1))
    for group, members in groupby(rows, lambda row: row.group):
        speeds = [row.speed for row in members]
        mean = statistics.geometric_mean(speeds)
        print(
            f"{group}: geometric mean {mean:.3f} of {len(speeds)}, and the worst {min(speeds):.3f}"
        )
    raise typer.Exit(int(not all(row.is_right for row in rows)))
