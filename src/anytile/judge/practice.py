"""What the terminal and the page both do to a user's progress. It loads nothing heavy."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

from anytile.judge import Misuse, catalog, progress
from anytile.judge.catalog import Problem
from anytile.judge.progress import Record, Submission

if TYPE_CHECKING:
    from anytile.judge.judging import Judge, OnStep, Verdict

MOST_SOURCE_BYTES = 256 << 10
TOO_LONG = f"a submission may have at most {MOST_SOURCE_BYTES >> 10} KiB"
ACCEPTED = "accepted"


def note_start(name: str, file: Path) -> None:
    def note(record: Record) -> None:
        record.started, record.file = True, str(file.absolute())

    def forget(record: Record) -> None:
        record.file = ""

    if earlier := _started_in(file):  # whose file has been deleted or renamed since
        progress.update(earlier, forget)
    progress.update(name, note)


def default_file(name: str, usual: Path) -> Path:
    """What `start` wrote for it, or else `usual`, unless that is another problem's."""
    if file := progress.record_of(name).file:
        return Path(file)
    if other := _started_in(usual):
        advice = f"name a file, or write one with: anytile judge start {name} FILE"
        raise Misuse(f"{usual} was written for {other}; {advice}")
    return usual


def _started_in(file: Path) -> str | None:
    return next(
        (name for name, x in progress.load().items() if x.file == str(file.absolute())), None
    )


def submission_at(file: Path) -> Path:
    if not (os.path.isfile(file) and os.access(file, os.R_OK)):
        raise Misuse(f"there is no file to read at {file}; `anytile judge start` writes one")
    if file.stat().st_size > MOST_SOURCE_BYTES:
        raise Misuse(f"{file} is too long: {TOO_LONG}")
    return file.resolve()


def submit(judge: Judge, problem: Problem, path: Path, on_step: OnStep | None = None) -> Verdict:
    """Judges the file, and records that."""
    text = path.read_bytes()
    verdict = judge.submit(problem, path, on_step)
    word = ACCEPTED if verdict.accepted else verdict.last.faults[0].reason.value
    entry = Submission(int(time.time()), word, progress.keep_source(text))
    if verdict.speed:
        entry.device, entry.milliseconds = verdict.device, float(verdict.speed.submission)

    def note(record: Record) -> None:
        record.submissions += 1
        record.solved |= verdict.accepted
        record.history.append(entry)

    progress.update(problem.name, note)
    return verdict


def reveal_hint(problem: Problem, number: int | None = None) -> int:
    """Gives its number, which by default is that of the first that has not been seen."""
    count = len(problem.hints)
    if number is not None and not 1 <= number <= count:
        raise Misuse(f"{problem.name} has hints 1 to {count}")

    def reveal(record: Record) -> None:
        record.hints = min(max(record.hints, number or record.hints + 1), count)

    seen = progress.update(problem.name, reveal).hints
    return number or seen


def our_solution(problem: Problem, language: str) -> str:
    path = problem.solution(language)
    if not progress.record_of(problem.name).solved:
        raise Misuse(f"our solution of {problem.name} can be read once yours is accepted")
    return path.read_text(encoding="utf-8")


def next_problem(records: dict[str, Record]) -> Problem | None:
    return next((x for x in catalog.problems() if not records.get(x.name, Record()).solved), None)


def time_of(submission: Submission) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(submission.time))


def speed_of(submission: Submission) -> str:
    has_one = submission.milliseconds
    return f"{submission.milliseconds:.3g} ms on the {submission.device}" if has_one else ""
