"""`python -m fuzz`: the command line, and its log."""

import signal
import time
from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from fuzz.campaign import Campaign
from fuzz.generator import generate, language_of
from fuzz.printers import source_of
from fuzz.trials import mutant_of, ways_for
from fuzz.worker import Failure

_SEEDS_IN_A_LINE = 100


class Device(StrEnum):
    cpu = "cpu"
    cuda = "cuda"
    simulator = "simulator"


def main(
    first: Annotated[int, typer.Option(min=0, help="The first seed.")] = 0,
    count: Annotated[int, typer.Option(min=1, help="How many seeds.")] = 1000,
    device: Annotated[
        Device,
        typer.Option(help="cuda is the card, and Triton. simulator adds ptxas."),
    ] = Device.cpu,
    mutate: Annotated[bool, typer.Option("--mutate", help="Try damaged kernels.")] = False,
    workers: Annotated[int, typer.Option("--workers", "-n", min=1)] = 1,
    timeout: Annotated[float, typer.Option(min=1, help="Processor seconds for one way.")] = 60,
    shrink: Annotated[float, typer.Option(min=0, help="Seconds to shrink a failure for.")] = 60,
    output: Annotated[Path, typer.Option(file_okay=False, help="For scripts.")] = Path(
        "build/fuzz"
    ),
    show: Annotated[bool, typer.Option("--show", help="Only print the first kernel.")] = False,
) -> None:
    """Run generated kernels in every way, against NumPy. The status is 1 if any fails."""
    if show:
        print(mutant_of(first)[1] if mutate else source_of(generate(first, device == "cuda")[0]))
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    seeds, began, outcomes = range(first, first + count), time.monotonic(), Counter[str]()
    if not mutate:
        used = Counter(way for seed in seeds for way in ways_for(seed, device))
        print(f"kernels for each way: {_counted(used)}", flush=True)
    campaign = Campaign(output, device.value, mutate, timeout, shrink)
    for seed, outcome, script in campaign.run(seeds, workers):
        outcomes["failed" if isinstance(outcome, Failure) else outcome] += 1
        if isinstance(outcome, Failure):
            print(
                f"seed {seed} ({language_of(seed)}), {outcome.way}: {outcome.kind}; see {script}",
                flush=True,
            )
        if outcomes.total() % _SEEDS_IN_A_LINE == 0 or seed == seeds[-1]:
            seconds = time.monotonic() - began
            print(f"seeds {first} to {seed}: {_counted(outcomes)}, in {seconds:.0f} s", flush=True)
    raise typer.Exit(int("failed" in outcomes))


def _counted(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())


if __name__ == "__main__":
    typer.run(main)
