"""`anytile check`: runs a program with the checker on, and then shows what it found."""

import json
import os
import pickle
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from anytile.check import JOURNAL, PROFILE, Record, read_journal
from anytile.cli.pages import Html, prepare_page, write_page
from anytile.cli.program import (
    Arguments,
    Card,
    IsModule,
    Script,
    choose_card,
    prepare_script,
    python_command,
    refuse,
    warn_of_late_options,
)
from anytile.compat import children
from anytile.errors import say
from anytile.system import processes

_GPU_DRIVER = "/dev/nvidiactl"
_RECORDER = "anytile.cli.recorded"
_OPTIONS = {"--json", "--for", "--html"}


def check(
    script: Script,
    args: Arguments = None,
    module: IsModule = False,
    card: Card = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON. The program's own output goes to stderr.")
    ] = False,
    profiles: Annotated[
        list[str] | None,
        typer.Option("--for", metavar="PROFILE", help="Also report what this platform refuses."),
    ] = None,
    html: Html = None,
) -> None:
    """Run a Python program on the CPU, and report its kernels' bugs.

    It finds out-of-bounds accesses, races, undefined values, unwritten memory, NaNs and overflow.
    """
    choose_card(card)
    prepare_script(script, module)
    profile = _one_profile(profiles) if profiles else ""
    html = prepare_page(html, script)
    warn_of_late_options(_OPTIONS, args)
    if os.path.exists(_GPU_DRIVER):
        say("the checker runs on the CPU, so the GPU is hidden from the program")
    children.inherit()
    command = python_command(script, args, module)
    with tempfile.TemporaryDirectory(prefix="anytile-check-", ignore_cleanup_errors=True) as folder:
        journal, recorded = Path(folder, "journal"), Path(folder, "recorded")
        journal.touch()
        recorded.touch()
        if html:
            how = "--module" if module else "--script"
            command = python_command(_RECORDER, [str(recorded), how, script, *(args or [])], True)
        settings = {JOURNAL: str(journal), PROFILE: profile, "CUDA_VISIBLE_DEVICES": ""}
        # This process outlives the program, to show what it had found.
        status = processes.run(
            command, os.environ | settings, sys.stderr.fileno() if as_json else None
        )
        record, pickled = read_journal(journal), recorded.read_bytes()
    if as_json:
        findings = [finding.as_json() for finding in record.findings]
        report = {"findings": findings, "launches": record.launches, "status": status}
        print(json.dumps(report, indent=2))
    elif record.findings:
        print(f"\n{record.findings}\n", file=sys.stderr)
    if html:
        write_page(html, _page(script, record, pickled))
    say(_summary(record, status))
    raise typer.Exit(1 if record.findings else status)


def _page(script: str, record: Record, pickled: bytes) -> str:
    """A program that was killed has left its findings, but no profile."""
    from anytile import pages, profiler

    profile = pickle.loads(pickled) if pickled else profiler.Profile([], [])
    return pages.render(f"Check of {script}", profile, list(record.findings))


def _one_profile(names: list[str]) -> str:
    from anytile.check.portability import NAMES

    if len(set(names)) > 1:
        refuse(f"--for takes one profile, not {' and '.join(names)}; check each in turn")
    if names[0] not in NAMES:
        refuse(f"there is no profile {names[0]!r}; choose from {', '.join(NAMES)}")
    return names[0]


def _counted(count: int, noun: str, plural: str) -> str:
    return f"{count or 'no':{',' if count else ''}} {noun if count == 1 else plural}"


def _summary(record: Record, status: int) -> str:
    kinds = Counter(finding.kind for finding in record.findings)
    text = _counted(len(record.findings), "finding", "findings")
    if kinds:
        text += f" ({', '.join(f'{count} {kind}' for kind, count in kinds.items())})"
    text += f" in {_counted(record.launches, 'launch', 'launches')}"
    if not record.launches and not kinds:
        text = "no kernel was launched, so nothing was checked"
    return f"{text}; the program's status was {status}" if status else text
