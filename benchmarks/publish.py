"""`python -m benchmarks.publish RESULTS...`: puts saved runs into the documentation."""

import re
from pathlib import Path
from typing import Annotated

import typer

from benchmarks import chart, tables
from benchmarks.results import Run

_PAGE = Path(__file__).resolve().parents[1] / "docs" / "benchmarks.md"
_RESULTS = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)


def _by_machine(runs: list[Run]) -> list[Run]:
    """A later run on the same machine replaces the cases that it repeats."""
    machines: dict[tuple[str, int], Run] = {}
    for run in runs:
        first = machines.setdefault((run.machine, run.shrink), run)
        first.results = list({r.key: r for r in [*first.results, *run.results]}.values())
    return list(machines.values())


def _markdown(run: Run) -> list[str]:
    blocks = [f"## {run.title}"]
    for table in tables.tables_of(run, whole_sweep=False):
        rule = ["---", *["---:"] * (len(table.headings) - 1)]
        lines = (f"| {' | '.join(row)} |" for row in [table.headings, rule, *table.rows])
        blocks += [f"### {table.title}", "\n".join(lines)]
    return blocks + [failure.splitlines()[0] for failure in tables.failures(run)]


def main(
    results: Annotated[
        list[Path], typer.Argument(exists=True, dir_okay=False, help="Files from `--json`.")
    ],
    page: Annotated[Path, typer.Option(exists=True, dir_okay=False)] = _PAGE,
) -> None:
    """Rewrite the tables between the page's markers, and the chart beside the page."""
    text = page.read_text()
    if not _RESULTS.search(text):
        raise typer.BadParameter(f"{page} lacks <!-- results --> and <!-- end of results -->")
    runs = _by_machine([Run.load(path) for path in results])
    written = "".join(f"\n{block}\n" for run in runs for block in _markdown(run)) + "\n"
    chart.draw(runs, page.with_suffix(".svg"))
    page.write_text(_RESULTS.sub(lambda _: written, text))


if __name__ == "__main__":
    typer.run(main)
