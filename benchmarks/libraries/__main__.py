"""`python -m benchmarks.libraries`: the command line."""

import os
import pickle
from pathlib import Path
from typing import Annotated

import typer

from anytile.cuda import Overrides
from benchmarks.libraries import (
    catalogue,
    comparing,
    launches,
    measuring,
    overrides,
    replaying,
    scores,
    showing,
)
from benchmarks.libraries.case import Language, Setup, Side
from benchmarks.libraries.workers import Failure, Worker

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)

_BUILD = Path("build/benchmarks")
_FOLDER = {"exists": True, "file_okay": False, "resolve_path": True}
_SECONDS_TO_RECORD = 600

Languages = Annotated[
    list[Language] | None, typer.Option("--language", "-l", help="Only this set. Repeatable.")
]
Filters = Annotated[
    list[str] | None, typer.Option("--filter", "-k", help="Only names that contain one of these.")
]
Extras = Annotated[bool, typer.Option(help="Take the cases that are marked as extra too.")]
Paths = Annotated[
    list[Path] | None, typer.Option("--path", help="A folder to import libraries from.", **_FOLDER)
]
Examples = Annotated[Path | None, typer.Option(help="TileLang's folder of examples.", **_FOLDER)]
Shrink = Annotated[int, typer.Option(min=1, help="Divide sizes by this, except TileLang's.")]
Record = Annotated[Path, typer.Argument(help="A folder of recorded launches.", **_FOLDER)]
Settings = Annotated[
    list[str] | None, typer.Option("--set", help="Override a field of the plan, as in stages=3.")
]
JsonFile = Annotated[Path, typer.Option("--json", dir_okay=False, help="Write the figures here.")]


def _cases(languages: Languages, filters: Filters, extras: bool, setup: Setup) -> list[str]:
    if not (names := catalogue.chosen(languages or (), filters or (), extras)):
        raise typer.BadParameter("no case has such a name")
    if not setup.examples and any(catalogue.LANGUAGES[x] is Language.tilelang for x in names):
        raise typer.BadParameter("TileLang's cases need --examples")
    return names


def _kernels(
    folder: Path, languages: Languages, filters: Filters, extras: bool
) -> list[launches.Kernel]:
    recorded = launches.kernels(folder, catalogue.chosen(languages or (), (), extras))
    if not (kernels := [x for x in recorded if catalogue.matches(x.title, filters or ())]):
        raise typer.BadParameter(f"{folder} has no kernel of such a name")
    return kernels


def _overrides(settings: Settings) -> Overrides:
    try:
        return overrides.parse(settings or ())
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


@app.callback()
def main() -> None:
    """Other people's kernels, under anytile and under their own compilers."""
    # Processes hand assembled code to each other through the driver's cache.
    os.environ.setdefault("CUDA_CACHE_MAXSIZE", str(4 << 30))
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # There is a process for each core.


@app.command()
def compare(
    language: Languages = None,
    filter: Filters = None,
    extras: Extras = False,
    path: Paths = None,
    examples: Examples = None,
    shrink: Shrink = 1,
    side: Annotated[Side | None, typer.Option(help="Run only this side.")] = None,
    record: Annotated[Path | None, typer.Option(help="Save the launches in this folder.")] = None,
    cache: Annotated[Path, typer.Option(help="For the originals' code.")] = _BUILD / "originals",
    timeout: Annotated[float, typer.Option(min=1, help="Seconds allowed for a step.")] = 200,
    json_file: JsonFile = _BUILD / "libraries.json",
) -> None:
    """Time each case under both compilers, on a GPU, and compare the results."""
    setup, sides = Setup(tuple(path or ()), examples, shrink), [side] if side else list(Side)
    options = comparing.Options(setup, sides, cache.resolve(), record, json_file, timeout)
    rows = comparing.compare(_cases(language, filter, extras, setup), options)
    print("", *scores.table(rows), "", *scores.summary(rows), sep="\n")
    raise typer.Exit(int(any(x.errors or x.differs for x in rows)))


@app.command()
def record(
    folder: Annotated[Path, typer.Argument(file_okay=False, help="Save the launches here.")],
    language: Languages = None,
    filter: Filters = None,
    extras: Extras = True,
    path: Paths = None,
    examples: Examples = None,
    shrink: Shrink = 1,
) -> None:
    """Record launches without running them. It keeps the folder's times and arrays' contents."""
    setup, has_failed = Setup(tuple(path or ()), examples, shrink), False
    for name in _cases(language, filter, extras, setup):
        try:
            with Worker(_SECONDS_TO_RECORD) as worker:
                new = pickle.loads(worker.call(measuring.record_without_running, name, setup))
        except Failure as failure:
            has_failed = True
            print(f"{name} FAILED:\n{failure}", flush=True)
            continue
        new = launches.with_contents_of(launches.load(folder, name), new)
        launches.save(folder, name, launches.dumps(new))
        print(f"{name}: {', '.join(x.function.name for x in new)}", flush=True)
    raise typer.Exit(int(has_failed))


@app.command()
def show(
    folder: Record,
    language: Languages = None,
    filter: Filters = None,
    extras: Extras = True,
    settings: Settings = None,
    ir: Annotated[bool, typer.Option("--ir", help="Print the tile IR.")] = False,
    block: Annotated[bool, typer.Option("--block", help="Print the block IR.")] = False,
    layouts: Annotated[bool, typer.Option("--layouts", help="Print it with layouts.")] = False,
    ptx: Annotated[bool, typer.Option("--ptx", help="Print the PTX.")] = False,
) -> None:
    """Compile recorded launches for an H100, and print their plans and resources."""
    levels = [x for x, on in zip(showing.Level, (ir, block, layouts, ptx), strict=True) if on]
    if len(levels) > 1:
        raise typer.BadParameter("choose one level")
    given, kernels = _overrides(settings), _kernels(folder, language, filter, extras)
    raise typer.Exit(int(not showing.show(kernels, given, levels[0] if levels else None)))


@app.command()
def replay(
    folder: Record,
    language: Languages = None,
    filter: Filters = None,
    extras: Extras = True,
    settings: Settings = None,
    search: Annotated[bool, typer.Option("--search", help="Try neighbouring plans.")] = False,
    rounds: Annotated[int, typer.Option(min=1, help="The most steps of a search.")] = 1,
    expect: Annotated[
        Path | None, typer.Option(help="Check results against this file, and add those it lacks.")
    ] = None,
    json_file: JsonFile = _BUILD / "replay.json",
) -> None:
    """Compile, check and time recorded launches, on a GPU."""
    given, kernels = _overrides(settings), _kernels(folder, language, filter, extras)
    searches = replaying.replay(kernels, given, rounds * search, expect, json_file)
    print(*replaying.report(searches), sep="\n")
    raise typer.Exit(int(any(x.faults for x in searches)))


if __name__ == "__main__":
    app()
