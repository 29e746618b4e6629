"""`anytile judge`: its subcommands. Each imports what it needs as it runs."""

import importlib.util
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
_FILE_HELP = "A Python file that defines `solve`. By default, the one that `start` wrote."
_File = Annotated[str | None, typer.Argument(metavar="[FILE]", help=_FILE_HELP)]
_Language = Annotated[str, typer.Option("--language", "-l", help="triton, cutile or tilelang.")]
_Seconds = Annotated[
    float, typer.Option("--time-limit", min=0.1, help="The seconds allowed for each case.")
]
_SECONDS = 20
_STARTER = Path("solution.py")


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


def _submission(name: str, file: str | None) -> Path:
    from anytile.judge import practice

    path = practice.submission_at(Path(file) if file else practice.default_file(name, _STARTER))
    if not file:
        _show([f"Judging {path}\n"])
    return path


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
    from anytile.judge import catalog, pages, practice

    problem = catalog.find(name)
    _show(pages.hint(problem, practice.reveal_hint(problem, number)))


@app.command("start")
@_refusing_misuse()
def _start(
    name: _Name,
    file: Annotated[Path, typer.Argument(help="Where to write it.")] = _STARTER,
    language: _Language = "triton",
) -> None:
    """Write a starter, with a working launcher and an empty kernel. It never overwrites."""
    from anytile.judge import catalog, practice

    starter = catalog.find(name).starter(language.lower())
    try:
        with open(file, "x", encoding="utf-8") as opened:
            opened.write(starter)
    except FileExistsError:
        advice = f"name another, as in: anytile judge start {name} FILE"
        raise Misuse(f"{file} exists already, and was left as it is; {advice}") from None
    except OSError as error:
        raise Misuse(f"cannot write {file}: {error.strerror}") from None
    practice.note_start(name, file)
    steps = [f"  anytile judge {command} {name}" for command in ("run", "submit")]
    _show([f"Wrote {file}. Fill in the kernel's body, try the examples, and then submit:", *steps])


@app.command("run", context_settings={"ignore_unknown_options": True})
@_refusing_misuse()
def _run(
    name: _Name,
    file: _File = None,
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

    problem, given = catalog.find(name), given or []
    if file and not os.path.isfile(file) and custom.is_value(" ".join([file, *given])):
        given, file = [file, *given], None
    path = _submission(name, file)
    cases = [custom.parse(problem, given)] if given else custom.examples(problem)
    with Judge(Limits(seconds)) as judge:
        results = judge.run_each(problem, path, cases)
    explained: set[str] = set()
    for result in results:
        new = [fault for fault in result.faults if fault.reason not in explained]
        explained.update(fault.reason for fault in new)
        _show([*report.case(result, new), ""])
    _show([report.tally(results, len(cases)), *report.refusals(results[-1])])
    if any(result.faults for result in results):
        raise typer.Exit(1)
    operands = shlex.join([name, file] if file else [name])
    _show([f"For all the cases: anytile judge submit {operands}"])


@app.command("submit")
@_refusing_misuse()
def _submit(name: _Name, file: _File = None, seconds: _Seconds = _SECONDS) -> None:
    """Judge a solution. The exit status is 0 if it is accepted, 1 if rejected and 2 on misuse."""
    from anytile.judge import catalog, pages, practice, progress, report
    from anytile.judge.judging import Judge
    from anytile.judge.process import Limits

    problem, path = catalog.find(name), _submission(name, file)
    with Judge(Limits(seconds)) as judge:
        verdict = practice.submit(judge, problem, path)
    _show(report.verdict(verdict))
    if not verdict.accepted:
        raise typer.Exit(1)
    ours = f"Read our solution: anytile judge solution {name}"
    _show(["", ours, pages.what_is_next(progress.load())])


@app.command("serve")
@_refusing_misuse()
def _serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="By default, any free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Whether to open the page.")] = True,
    seconds: _Seconds = _SECONDS,
) -> None:
    """Open the judge in a browser. It works offline, and shares the terminal's progress."""
    if not all(map(importlib.util.find_spec, ("nicegui", "latex2mathml", "matplotlib"))):
        raise Misuse("the judge's page is an extra; install it with: pip install 'anytile[serve]'")
    from anytile.judge.process import Limits
    from anytile.judge.web.server import serve

    serve(port, browser, Limits(seconds))


@app.command("history")
@_refusing_misuse()
def _history(
    name: Annotated[
        str | None, typer.Argument(metavar="[PROBLEM]", help="By default, all.")
    ] = None,
    number: Annotated[int | None, typer.Argument(metavar="[N]", help="The one to print.")] = None,
) -> None:
    """List your submissions, or print the text of one."""
    from anytile.judge import catalog, pages, progress

    problem = catalog.find(name) if name else None
    if not problem or number is None:
        _show(pages.history(progress.load(), problem))
    elif submission := progress.record_of(problem.name).numbered.get(number):
        _show([progress.source_of(submission).removesuffix("\n")])
    else:
        raise Misuse(f"the history of {name} has no submission {number}")


@app.command("solution")
@_refusing_misuse()
def _solution(name: _Name, language: _Language = "triton") -> None:
    """Print our solution, once yours is accepted."""
    from anytile.judge import catalog, practice

    _show([practice.our_solution(catalog.find(name), language.lower()).rstrip()])
