"""Shows what a run or a submission came to."""

import os
import re
import textwrap
from pathlib import Path

from nicegui import ui

from anytile.errors import printable
from anytile.judge import faults, report
from anytile.judge.judging import Result, Verdict
from anytile.judge.messages import KernelPage
from anytile.judge.web import parts

_PICTURE_HEIGHT, _LEGEND_HEIGHT = 130, 220
_CARETS = re.compile(r"\n +\^+$", re.MULTILINE)  # which mislead where a line is wrapped


def banner(title: str, text: str, kind: str) -> None:
    with parts.box(f"card banner {kind}").props("role=status"):
        parts.heading(title, 1)
        if text:
            ui.label(_as_text(text))


def of_run(results: list[Result], total: int, path: Path) -> None:
    failed = next((x for x in results if x.faults), None)
    tally = report.tally(results, total) if total > 1 else ""
    if failed:
        banner(f"Failed: {failed.faults[0].reason}", tally, "bad")
    else:
        banner("Passed", f"{tally} Submit it to try every case.", "good")
    _refusals(results[-1], path)
    if len(results) == 1:
        _details(results[0], path)
        return
    with parts.box("rows"):
        for result in results:
            is_open = result is (failed or results[0])
            icon = "cancel" if result.faults else "check_circle"
            fold = ui.expansion(report.headline(result), icon=icon, value=is_open).props("dense")
            with fold.classes("failed" if result.faults else "passed"):
                _details(result, path)


def of_verdict(verdict: Verdict, path: Path) -> None:
    result = verdict.last
    if verdict.accepted:
        banner("Accepted", f"It passed all {verdict.total} cases under the checker.", "good")
        _refusals(result, path)
        return
    standing = report.standing(verdict) if result.trial else ""
    banner(f"Rejected: {result.faults[0].reason}", standing, "bad")
    _details(result, path)
    _refusals(result, path)


def pictures(pages: list[KernelPage], result: Result) -> None:
    for page in pages:
        assert result.trial
        parts.heading("Which program touched what")
        parts.note(f"The kernel {page.kernel}, on {result.trial.case.about}.")
        parts.frame(page, "Pictures", _LEGEND_HEIGHT + _PICTURE_HEIGHT * page.rows)


def _as_text(text: str) -> str:
    return printable(text).encode(errors="backslashreplace").decode()


def _listing(text: str, path: Path) -> None:
    parts.listing(_as_text(_CARETS.sub("", text).replace(f"{path.parent}{os.sep}", "")))


def _refusals(result: Result, path: Path) -> None:
    if result.outcome.refusals:
        with parts.box("card warning stack"):
            parts.heading(report.REFUSALS, 3)
            for finding in result.outcome.refusals:
                _listing(report.refusal(finding), path)


def _details(result: Result, path: Path) -> None:
    for fault in result.faults:
        parts.heading(report.heading(fault), 3)
        _listing(fault.text, path)
    if trial := result.trial:
        where = f", on the {result.gpu}" if result.gpu else ""
        parts.heading(f"Input: {trial.case.about}{where}", 3)
        lines = [f"  {report.summary(trial)}", *report.inputs(trial)]
        parts.listing(textwrap.dedent("\n".join(lines)))
        if result.outcome.storages:
            for name, found in faults.compare(trial, result.outcome, result.sample).items():
                _comparison(name, found, result)
    if printed := result.outcome.printed.rstrip():
        parts.heading("It printed", 3)
        _listing(printed, path)


def _comparison(name: str, found: faults.Comparison, result: Result) -> None:
    if not (shown := report.elements(name, found, result.sample)):
        parts.note(f"{name} has no elements.")
        return
    with parts.box("table comparison"):
        with parts.box("dim"):
            for title in ("", "expected", "actual", ""):
                ui.label(title)
        for element in shown:
            with parts.box("code wrong" if element.is_wrong else "code"):
                for text in (*element[:3], "wrong" if element.is_wrong else ""):
                    ui.label(text)
    if hidden := found.errors.size - len(shown):
        parts.note(f"and {hidden:,} more")
