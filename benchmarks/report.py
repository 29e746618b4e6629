"""Prints a run in the terminal."""

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from anytile.errors import printable
from benchmarks import tables
from benchmarks.results import Run

_WIDTH = 160


def show(run: Run) -> None:
    console = Console(width=_WIDTH, highlight=False)
    console.print(Text(run.title + "\n"))
    for table in tables.tables_of(run, whole_sweep=True):
        first, *rest = table.headings
        columns = (Column(heading, justify="right") for heading in rest)
        shown = Table(first, *columns, box=box.SIMPLE_HEAD, show_edge=False)
        for row in table.rows:
            shown.add_row(*map(Text, row), style="red" if "FAILED" in row else None)
        console.print(Text(table.title, "bold"), shown, "")
    for failure in tables.failures(run):
        print(printable(failure))
