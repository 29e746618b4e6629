"""`anytile judge`: its subcommands. Each imports what it needs as it runs."""

import os
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from anytile.cli.program import refuse
from anytile.errors import printable
from anytile.judge import Misuse

app = typer.Typer(
    no_args_is_help=True, help="Practise tile programming: problems, starters and a judge."
)

_Name = Annotated[str, typer.Argument(metavar="PROBLEM", help="Its name, as `list` gives it.")]
_File = Annotated[Path, typer.Argument(metavar="FILE", help="A Python file that defines `solve`.")]
_Seconds = Annotated[
    float, typer.Option("--time-limit", min=0.1, help="The seconds allowed for each case.")
]
_SECONDS = 20


def _show(lines: Iterable[str]) -> None:
    # What a submission prints or raises may be any text.
    text = printable("\n".join(lines))
    print(text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))


@contextmanager
def _refusing_misuse() -> Iterator[None]:
    try:
        yield
    except Misuse as error:
        refuse(str(error))


def _submission(file: Path) -> Path:
    if not (os.path.isfile(file) and os.access(file, os.R_OK)):
        raise Misuse(f"there is no file to read at {file}; `anytile judge start` writes one")
    return file.resolve()


@app.command("list")
def _list() -> None:
    """List the problems, with their difficulty and your status."""
    from anytile.judge import pages, progress

    _show(pages.listing(progress.load()))


@app.command("plan")
def _plan() -> None:
    """Show the study plan, your progress and what comes next."""
    from anytile.judge import pages, progress

    _show(pages.plan(progress.load()))


@app.command("show")
@_refusing_misuse()
def _statement(name: _Name) -> None:
    """Show a problem's statement, its examples and similar problems."""
    from anytile.judge import catalog, pages, progress

    _show(pages.statement(catalog.find(name), progress.load()))


@app.command("hint")
@_refusing_misuse()
def _hint(
    name: _Name,
    number: Annotated[int | None, typer.Argument(help="By default, the first unseen.")] = None,
) -> None:
    """Show one hint."""
    from anytile.judge import catalog, pages, progress

    problem = catalog.find(name)
    count = len(problem.hints)
    if number is not None and not 1 <= number <= count:
        raise Misuse(f"{name} has hints 1 to {count}")

    def reveal(record: progress.Record) -> None:
        record.hints = min(max(record.hints, number or record.hints + 1), count)

    seen = progress.update(name, reveal).hints
    _show(pages.hint(problem, number or seen))


@app.command("start")
@_refusing_misuse()
def _start(
    name: _Name,
    file: Annotated[Path, typer.Argument(help="Where to write it.")] = Path("solution.py"),
    language: Annotated[
        str, typer.Option("--language", "-l", help="triton, cutile or tilelang.")
    ] = "triton",
) -> None:
    """Write a starter, with a working launcher and an empty kernel. It never overwrites."""
    from anytile.judge import catalog, progress

    starter = catalog.find(name).starter(language.lower())
    try:
        with open(file, "x", encoding="utf-8") as opened:
            opened.write(starter)
    except FileExistsError:
        advice = f"name another, as in: anytile judge start {name} FILE"
        raise Misuse(f"{file} exists already, and was left as it is; {advice}") from None
    except OSError as error:
        raise Misuse(f"cannot write {file}: {error.strerror}") from None
    progress.update(name, lambda record: setattr(record, "started", True))
    operands = f"{name} {shlex.quote(str(file))}"
    steps = [f"  anytile judge {command} {operands}" for command in ("run", "submit")]
    _show([f"Wrote {file}. Fill in the kernel's body, try the examples, and then submit:", *steps])


@app.command("run", context_settings={"ignore_unknown_options": True})
@_refusing_misuse()
def _run(
    name: _Name,
    file: _File,
    given: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME=VALUE]...",
            help="An input of your own, such as x='[[1, 2], [3, 4]]' dtype=float16 tile_size=64.",
        ),
    ] = None,
    seconds: _Seconds = _SECONDS,
) -> None:
    """Run a solution on the examples, or on your own input, beside the expected output."""
    from anytile.judge import catalog, custom, report
    from anytile.judge.judging import Judge
    from anytile.judge.process import Limits

    problem, path = catalog.find(name), _submission(file)
    cases = [custom.parse(problem, given)] if given else custom.examples(problem)
    passed = 0
    explained: set[str] = set()
    with Judge(Limits(seconds)) as judge:
        for case in cases:
            result = judge.run(problem, path, case)
            new = [fault for fault in result.faults if fault.reason not in explained]
            explained.update(fault.reason for fault in new)
            _show([*report.case(result, new), ""])
            passed += not result.faults
            if result.outcome.fault:  # The other cases would say the same.
                break
    _show([f"Passed {passed} of {len(cases)}."])
    if passed < len(cases):
        raise typer.Exit(1)
    _show([f"For all the cases: anytile judge submit {name} {shlex.quote(str(file))}"])


@app.command("submit")
@_refusing_misuse()
def _submit(name: _Name, file: _File, seconds: _Seconds = _SECONDS) -> None:
    """Judge a solution. The exit status is 0 if it is accepted, 1 if rejected and 2 on misuse."""
    from anytile.judge import catalog, pages, progress, report
    from anytile.judge.judging import Judge
    from anytile.judge.process import Limits

    problem, path = catalog.find(name), _submission(file)
    with Judge(Limits(seconds)) as judge:
        verdict = judge.submit(problem, path)

    def note(record: progress.Record) -> None:
        record.submissions += 1
        record.solved |= verdict.accepted

    progress.update(name, note)
    _show(report.verdict(verdict))
    if not verdict.accepted:
        raise typer.Exit(1)
    _show(["", pages.what_is_next(progress.load())])
