"""`python -m benchmarks`: the command line."""

import dataclasses
import importlib.util
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from benchmarks import report, runner
from benchmarks.results import Job, Run, Suite

_HERE = Path(__file__).resolve().parent


class Device(StrEnum):
    cpu = "cpu"
    cuda = "cuda"


def _default_device() -> Device:
    import torch  # takes seconds, which `--device` saves

    return Device.cuda if torch.cuda.is_available() else Device.cpu


def main(
    suite: Annotated[
        list[Suite] | None,
        typer.Option("--suite", "-s", case_sensitive=False, help="By default, all."),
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
    chart: Annotated[bool, typer.Option(help="Draw the chart, beside the raw results.")] = True,
    timeout: Annotated[float, typer.Option(min=1, help="Seconds allowed for a case.")] = 120,
    workloads: Annotated[
        Path, typer.Option(exists=True, file_okay=False, help="The folder with cases.py.")
    ] = _HERE / "workloads",
    json_file: Annotated[
        Path, typer.Option("--json", dir_okay=False, help="Write the raw results here.")
    ] = Path("build/benchmarks/results.json"),
) -> None:
    """Check each case, then time it beside PyTorch, a plain copy and real Triton."""
    run = Run(device or _default_device(), shrink)
    suites = tuple(x for x in Suite if not suite or x in suite)
    job = Job("speed", "anytile", suites, str(workloads), run.device, filter, shrink, timeout)
    if timed:
        has_triton = triton and importlib.util.find_spec("triton") is not None
        steps = runner.plan(job, ["anytile", "triton"] if has_triton else ["anytile"])
    else:
        steps = [[dataclasses.replace(job, measure="correctness")]]
    runner.carry_out(steps, run, json_file)
    if not run.results:
        raise typer.BadParameter(f"no case's name contains {filter!r}")
    report.show(run)
    if timed and chart:
        from benchmarks.chart import draw  # only this needs matplotlib

        draw([run], picture := json_file.with_suffix(".svg"))
        print(f"The chart is {picture}.")
    raise typer.Exit(1 if any(result.error for result in run.results) else 0)


if __name__ == "__main__":
    typer.run(main)
