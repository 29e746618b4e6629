"""`python -m benchmarks.inductor`: the command line."""

import compileall
import os
import pickle
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import anytile
from benchmarks.inductor import scores, steps
from benchmarks.inductor.models import MODELS
from benchmarks.libraries import catalogue, launches, overrides, replaying, showing
from benchmarks.libraries.case import Side
from benchmarks.libraries.scores import TOLERANCE
from benchmarks.libraries.workers import CORES, Failure, Worker

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)

_ROUNDS = 6  # in which the sides take turns, as the speed of a step that the host bounds drifts

Record = Annotated[Path, typer.Argument(file_okay=False, help="A folder of recorded launches.")]
Filters = Annotated[
    list[str] | None, typer.Option("--filter", "-k", help="Only names that contain one of these.")
]
Settings = Annotated[
    list[str] | None, typer.Option("--set", help="Override a field of the plan, as in stages=3.")
]


def _kernels(folder: Path, filters: Filters) -> list[launches.Kernel]:
    recorded = launches.kernels(folder, MODELS)
    return [x for x in recorded if catalogue.matches(x.title, filters or ())]


def _record(folder: Path, model: str, data: bytes) -> list[str]:
    """Gives a line for each kernel that failed or differs."""
    twins, recorded = pickle.loads(data), []
    times: dict[Side, list[tuple[str, float]]] = {side: [] for side in Side}
    for twin in (x for x in twins if not x.error):
        first = len(times[Side.anytile])
        recorded.append(twin.launch._replace(positions=(*range(first, first + twin.calls),)))
        times[Side.anytile] += [(twin.name, twin.ours)] * twin.calls
        times[Side.original] += [(twin.name, twin.original)] * twin.calls
    launches.save(folder, model, launches.dumps(recorded))
    for side in Side:
        launches.save_times(folder, model, side, times[side])
    (folder / f"{model}.txt").write_text("\n\n".join(x.source for x in twins))
    faulty = (x for x in twins if x.error or x.difference > TOLERANCE)
    return [f"{model}: {x.name}: {x.error or f'DIFFERS {x.difference:.0e}'}" for x in faulty]


@app.command()
def compare(
    folder: Record,
    filter: Filters = None,
    kernels: Annotated[bool, typer.Option(help="Time each kernel, and record it.")] = True,
    whole: Annotated[bool, typer.Option(help="Run the whole step under anytile too.")] = True,
    cores: Annotated[int, typer.Option(min=1, help="Cores for each compilation.")] = 4,
    timeout: Annotated[float, typer.Option(min=1, help="Seconds allowed to compile.")] = 600,
) -> None:
    """Time each model's kernels and its training step under both compilers, on a GPU."""
    models = [x for x in MODELS if catalogue.matches(x, filter or ())]
    jobs = [(x, side) for x in models for side in (Side if whole else [Side.original])]
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(cores)
    compileall.compile_dir(Path(anytile.__file__).parent, quiet=1)  # as pip has done for Triton
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    measured: dict[str, dict[Side, steps.Measured]] = {x: {} for x in models}
    faults: list[str] = []
    workers = {job: Worker(timeout) for job in jobs}

    def prepare(model: str, side: Side) -> None:
        workers[model, side].call(steps.prepare, model, side, Path(shared))

    def compile_step(model: str, side: Side) -> None:
        measured[model][side] = first = workers[model, side].call(steps.first_step)
        print(f"{model} has compiled under {side} in {first.first_step:.1f} s.", flush=True)

    def time_step(model: str, side: Side) -> None:
        known, time = measured[model][side], workers[model, side].call(steps.milliseconds)
        measured[model][side] = known._replace(milliseconds=min(known.milliseconds, time))

    def time_kernels(model: str, side: Side) -> None:
        if kernels and side is Side.original:
            twins = workers[model, side].call(steps.twins)
            faults.extend(saver.submit(_record, folder, model, twins).result())

    def attempt(stage: Callable[[str, Side], None], job: tuple[str, Side]) -> None:
        try:
            stage(*job)
        except Failure as failure:
            faults.append(f"{job[0]} FAILED under {job[1]}:\n{failure}")
            del workers[job]

    with ExitStack() as stack:
        shared = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        saver = stack.enter_context(ThreadPoolExecutor(1))  # The models share one file of times.
        for worker in workers.values():
            stack.enter_context(worker)
        # A step is timed alone, as another process's first step would take the card and the cores.
        first = (prepare, len(jobs)), (compile_step, max(CORES // cores, 1))
        for stage, at_once in *first, *[(time_step, 1)] * _ROUNDS, (time_kernels, len(jobs)):
            with ThreadPoolExecutor(at_once) as threads:
                list(threads.map(partial(attempt, stage), list(workers)))
    print(*scores.kernel_table(launches.kernels(folder, models if kernels else ())), sep="\n")
    print(*(scores.step_table(measured) if whole else ()), *faults, sep="\n")
    raise typer.Exit(int(bool(faults)))


@app.command()
def show(folder: Record, filter: Filters = None, settings: Settings = None) -> None:
    """Compile recorded launches for an H100, and print their plans and resources."""
    given = overrides.parse(settings or ())
    raise typer.Exit(int(not showing.show(_kernels(folder, filter), given, None)))


@app.command()
def replay(
    folder: Record,
    filter: Filters = None,
    settings: Settings = None,
    rounds: Annotated[int, typer.Option(min=0, help="Steps of a search for better plans.")] = 0,
    expect: Annotated[
        Path | None, typer.Option(help="Check results against this file, and add those it lacks.")
    ] = None,
    json_file: Annotated[Path, typer.Option("--json")] = Path("build/benchmarks/inductor.json"),
) -> None:
    """Compile, check and time recorded launches, on a GPU, against Triton's recorded times."""
    given, kernels = overrides.parse(settings or ()), _kernels(folder, filter)
    searches = replaying.replay(kernels, given, rounds, expect, json_file, is_cold=True)
    print(
        *scores.kernel_table([x.kernel._replace(ours=x.default.time) for x in searches]), sep="\n"
    )
    for x in (faulty := [x for x in searches if x.faults]):
        print(f"{x.kernel.title}: {'; '.join(replaying.notes(x))}")
    raise typer.Exit(int(bool(faulty)))


if __name__ == "__main__":
    app()
