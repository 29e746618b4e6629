"""`python -m benchmarks.plans`: how far each case's default plan is from the best on this GPU.

It changes one field of the plan at a time, keeps a change that is faster and still right, and goes
round the fields until none helps.
"""

import importlib
import statistics
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from anytile import compat, runtime
from anytile.cuda import Loader, Overrides, Plan
from anytile.cuda.arch import REGISTERS_PER_SM
from anytile.errors import CompileError
from benchmarks.case import Case, Cases
from benchmarks.results import WORKLOADS, Suite
from benchmarks.timing import gpu_median

LEAST_GAIN = 1.02  # a smaller one is noise
_REGISTER_CAPS = 168, 128, 80
_WORKLOADS = str(Path(__file__).resolve().parent / "workloads")


class Trial(NamedTuple):
    overrides: Overrides
    plan: Plan  # of the case's last launch
    seconds: float


def neighbours(plan: Plan) -> Iterator[dict[str, Any]]:
    """The changes of one field that are worth trying."""
    mapping = plan.mapping
    if mapping.blocks == 1:
        for threads in filter(
            None, (mapping.threads // 4, mapping.threads // 2, mapping.threads * 2)
        ):
            programs = mapping.block_threads // threads if mapping.programs > 1 else 1
            yield {"mapping": replace(mapping, threads=threads, programs=max(programs, 1))}
    yield from ({"prefetch": x} for x in (0, 8, 32) if x != plan.prefetch)
    yield from ({"parts": x} for x in (plan.parts // 2, plan.parts * 2) if x and plan.stages > 1)
    if plan.stages > 1 or plan.stagger:
        yield from ({"stages": x} for x in {1, 2, 3, 4, plan.stages + 2} - {plan.stages})
        yield from ({"stagger": True, "stages": x} for x in (1, 2))
        switches = ["spare_stage", "overlap", "producer", "register_operands", "longest_first"]
        switches += ["ping_pong"] if plan.producer else []
        switches += ["multicast"] if plan.persistent_blocks else []
        yield from ({name: not getattr(plan, name)} for name in switches)
        sizes = "persistent_blocks", "store_bytes", "operand_stages"
        yield from ({name: 0} for name in sizes if getattr(plan, name))
        yield {"loader": Loader.CP_ASYNC if plan.loader is Loader.TMA else Loader.TMA}
    else:
        yield {"prefetch_l2": not plan.prefetch_l2}
        yield from ({"unroll": x} for x in (plan.unroll // 2, plan.unroll * 2) if x)
    blocks = (REGISTERS_PER_SM // (cap * plan.block_threads) for cap in _REGISTER_CAPS)
    yield from (
        {"min_blocks_per_sm": x} for x in {0, 1, *blocks} - {plan.min_blocks_per_sm} if x <= 32
    )


def search(case: Case, time: Any = gpu_median) -> tuple[Trial, Trial]:
    """Gives the default plan's trial and the best one. A plan that gives a wrong result raises."""
    seen: set[tuple[str, ...]] = set()

    def attempt(overrides: Overrides) -> Trial | None:
        binaries = []

        def note(variant: Any, sizes: Any, make: Any) -> Any:
            bind = make()
            binaries.append(variant.artifact.binary)
            return bind

        with runtime.overriding(overrides), runtime.watching(note):
            case.kernel()
            if (code := tuple(x.text for x in binaries)) in seen:
                return None
            seen.add(code)
            if not case.agrees():
                raise AssertionError(f"a wrong result with {overrides}")
            return Trial(overrides, binaries[-1].plan, time(case.kernel, bool(case.flops)))

    default = best = attempt(Overrides())
    assert default and best
    pending = list(neighbours(best.plan))
    while pending:
        try:
            trial = attempt(best.overrides._replace(**pending.pop(0)))
        except CompileError:  # the kernel does not allow it
            continue
        if trial and trial.seconds * LEAST_GAIN < best.seconds:
            best, pending = trial, list(neighbours(trial.plan))
    return default, best


def _cases(suite: Suite) -> Cases:
    if suite in WORKLOADS:
        return importlib.import_module("benchmarks.suites.workloads").cases(
            "cuda", 1, _WORKLOADS, suite
        )
    return importlib.import_module(f"benchmarks.suites.{suite}").cases("cuda", 1)


def main(
    suite: Annotated[list[Suite], typer.Option("--suite", "-s", case_sensitive=False)],
    filter: Annotated[
        str, typer.Option("--filter", "-k", help="Only the cases whose name contains this.")
    ] = "",
) -> None:
    """Search each case's plans on the GPU, and print the default's speed over the best's."""
    compat.install_aliases()
    ratios = []
    for name, make in (case for each in suite for case in _cases(each)):
        if filter.lower() in name.lower():
            default, best = search(make())
            ratios.append(best.seconds / default.seconds)
            changes = (f"{key}={x}" for key, x in best.overrides._asdict().items() if x is not None)
            print(f"{ratios[-1]:.2f}  {name}  {', '.join(changes)}".rstrip(), flush=True)
    if not ratios:
        raise typer.BadParameter(f"no case's name contains {filter!r}")
    print(f"{statistics.geometric_mean(ratios):.2f}  geometric mean of {len(ratios)}")


if __name__ == "__main__":
    typer.run(main)
