"""`python -m benchmarks`: starts the workers, outlives their crashes, and gathers the results."""

import dataclasses
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from benchmarks import report
from benchmarks.results import Job, Result, Run

_HERE = Path(__file__).resolve().parent


class Language(StrEnum):
    triton = "triton"
    cutile = "cutile"
    tilelang = "tilelang"


class Device(StrEnum):
    cpu = "cpu"
    cuda = "cuda"


def _gather(job: Job, run: Run) -> list[Result]:
    """Runs a job to its end, in a new worker after each one that dies."""
    results: dict[str, Result] = {}
    while True:
        job = dataclasses.replace(job, done=tuple(results))
        with tempfile.TemporaryDirectory() as folder:
            journal = Path(folder, "journal")
            journal.touch()
            cold_caches = {
                "ANYTILE_CACHE_DIR": f"{folder}/anytile",
                "TRITON_CACHE_DIR": f"{folder}/triton",
                "CUDA_CACHE_PATH": f"{folder}/driver",
            }
            request = json.dumps(dataclasses.asdict(job))
            status = subprocess.call(
                [sys.executable, "-m", "benchmarks.worker", request, journal],
                env=os.environ | cold_caches,
            )
            entries = [json.loads(line) for line in journal.read_text().splitlines()]
        for entry in entries:
            if "machine" in entry:
                run.device, run.machine = entry["device"], entry["machine"]
            else:
                results[entry["name"]] = Result(**entry)
        if status == 0:
            return list(results.values())
        if len(results) == len(job.done):
            error = f"the worker stopped between cases, with status {status}"
            return [*results.values(), Result(job.language, "the remaining cases", error=error)]


def _add_real_triton(job: Job, run: Run, ours: list[Result]) -> None:
    by_name = {result.name: result for result in ours}
    for theirs in _gather(dataclasses.replace(job, compiler="triton"), run):
        if theirs.error:
            print(f"real Triton failed on {theirs.name}: {theirs.error}", file=sys.stderr)
        elif result := by_name.get(theirs.name):
            result.seconds |= theirs.seconds
            result.first_call |= theirs.first_call


def main(
    language: Annotated[
        list[Language] | None,
        typer.Option("--language", "-l", case_sensitive=False, help="By default, all we have."),
    ] = None,
    filter: Annotated[
        str, typer.Option("--filter", "-k", help="Only the cases whose name contains this.")
    ] = "",
    device: Annotated[
        Device | None, typer.Option(case_sensitive=False, help="By default, the GPU if any.")
    ] = None,
    shrink: Annotated[int, typer.Option(min=1, max=128, help="Divide each size by this.")] = 1,
    timed: Annotated[bool, typer.Option("--time/--no-time", help="Time, or only check.")] = True,
    triton: Annotated[bool, typer.Option(help="On a GPU, time real Triton if installed.")] = True,
    timeout: Annotated[float, typer.Option(min=1, help="Seconds allowed for a case.")] = 120,
    workloads: Annotated[
        Path, typer.Option(exists=True, file_okay=False, help="The folder with cases.py.")
    ] = _HERE / "workloads",
    json_file: Annotated[
        typer.FileTextWrite | None, typer.Option("--json", help="Write the raw results here.")
    ] = None,
) -> None:
    """Check each workload, then time it beside PyTorch, a plain copy and real Triton."""
    run = Run(shrink, device)
    for name in language or [it for it in Language if importlib.util.find_spec(f"anytile.{it}")]:
        job = Job("anytile", name, str(workloads), run.device, filter, shrink, timed, timeout)
        results = _gather(job, run)
        comparable = name == Language.triton and run.device == Device.cuda and timed
        if results and comparable and triton and importlib.util.find_spec("triton"):
            _add_real_triton(job, run, results)
        run.results += results
    if not run.results:
        raise typer.BadParameter(f"no case's name contains {filter!r}")
    report.show(run)
    if json_file:
        json.dump(dataclasses.asdict(run), json_file, indent=1)
    raise typer.Exit(1 if any(result.error for result in run.results) else 0)


if __name__ == "__main__":
    typer.run(main)
