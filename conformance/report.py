"""Prints a suite's figures, and writes out what became of each case."""

import json
from collections import Counter, defaultdict
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from anytile.errors import printable
from conformance.outcomes import Outcome, Verdict, Verdicts, file_of
from conformance.suite import Suite

FAULTS = (Outcome.FAILED, Outcome.CRASHED)
_COLUMNS = (Outcome.PASSED, *FAULTS, Outcome.SKIPPED, Outcome.EXCLUDED)
_COMMONEST_FAULTS = 15
_WIDTH = 160


def _table(verdicts: Verdicts, columns: tuple[Outcome, ...]) -> Table:
    by_file: dict[str, Counter[Outcome]] = defaultdict(Counter)
    for case, verdict in sorted(verdicts.items()):
        by_file[file_of(case)][verdict.outcome] += 1
    table = Table("file", *(Column(it, justify="right") for it in columns), box=box.SIMPLE_HEAD)
    for file, counts in [*by_file.items(), ("all", sum(by_file.values(), Counter()))]:
        table.add_row(Text(printable(file)), *(str(counts[outcome]) for outcome in columns))
    return table


def _list_reasons(title: str, reasons: list[str], most: int | None = None) -> None:
    if reasons:
        print(title)
    gists = Counter(reason.partition("\n")[0][:_WIDTH] for reason in reasons)
    for gist, count in gists.most_common(most):
        print(f"{count:>7}  {printable(gist)}")


def _share(part: int, whole: int) -> str:
    # Rounded down, so that a figure just short of a bar does not seem to reach it.
    return f"{part} of {whole} ({1000 * part // max(whole, 1) / 10}%)"


def show(suite: Suite, verdicts: Verdicts) -> None:
    """The figure is the passes over the cases that were collected, less excluded and idle."""

    def reasons(*outcomes: Outcome) -> list[str]:
        return [verdict.reason for verdict in verdicts.values() if verdict.outcome in outcomes]

    columns = (*_COLUMNS, Outcome.IDLE) if suite.needs_launch else _COLUMNS
    Console(width=_WIDTH).print(_table(verdicts, columns))
    _list_reasons("The commonest faults:", reasons(*FAULTS), _COMMONEST_FAULTS)
    _list_reasons("Skipped, and counted as not passed:", reasons(Outcome.SKIPPED))
    _list_reasons("Excluded:", reasons(Outcome.EXCLUDED))

    collected = len(verdicts)
    excluded, passed = len(reasons(Outcome.EXCLUDED)), len(reasons(Outcome.PASSED))
    idle = len(reasons(Outcome.IDLE))
    share = _share(passed, collected - excluded - idle)
    print(f"\n{suite.source}: collected {collected}, excluded {excluded}, passed {share}")
    if idle:
        print(f"Cases that passed without launching a kernel, and are not counted: {idle}")
    if unreached := reasons(Outcome.PENDING):
        print(f"The run was interrupted. Cases that it did not finish: {len(unreached)}")
    if unlisted := [case for case in verdicts if case == file_of(case)]:
        print(f"Files that could not be collected, each standing as one case: {len(unlisted)}")


def read(folder: Path) -> Verdicts:
    summary = json.loads((folder / "results.json").read_text())
    return {case: Verdict(Outcome(outcome), reason) for case, (outcome, reason) in summary.items()}


def write(verdicts: Verdicts, folder: Path) -> None:
    cases = sorted(verdicts.items())
    faults = (f"=== {case}\n{it.reason}\n\n" for case, it in cases if it.outcome in FAULTS)
    (folder / "failures.txt").write_text(printable("".join(faults)), "utf-8", "backslashreplace")
    summary = {case: [it.outcome, it.reason.partition("\n")[0]] for case, it in cases}
    (folder / "results.json").write_text(json.dumps(summary, indent=0))
    print(printable(f"Each failure's reason is in {folder / 'failures.txt'}"))
