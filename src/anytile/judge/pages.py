"""The text of `list`, `plan`, `show` and `hint`."""

import itertools
import json
import shutil
import textwrap
from collections.abc import Iterator

from anytile.judge import catalog, practice
from anytile.judge.catalog import Problem
from anytile.judge.progress import Record

Records = dict[str, Record]

_WIDEST = 100
_GLUE = "\N{NO-BREAK SPACE}"


def wrapped(text: str, first: str = "", rest: str = "") -> str:
    width = max(min(shutil.get_terminal_size().columns, _WIDEST), 40)
    glued = text.replace(" = ", f"{_GLUE}={_GLUE}")
    return textwrap.fill(
        glued, width, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    ).replace(_GLUE, " ")


def columns(rows: list[list[str]], indent: str = "") -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield (indent + "  ".join(map(str.ljust, row, widths))).rstrip()


def _status(problem: Problem, records: Records) -> str:
    return records.get(problem.name, Record()).status


def _row(problem: Problem, records: Records) -> list[str]:
    return [problem.name, problem.difficulty, _status(problem, records), problem.title]


def listing(records: Records) -> Iterator[str]:
    rows = [_row(problem, records) for problem in catalog.problems()]
    yield from columns([["PROBLEM", "DIFFICULTY", "STATUS", "TITLE"], *rows])
    yield "\nRead one with: anytile judge show PROBLEM"


def what_is_next(records: Records) -> str:
    if problem := practice.next_problem(records):
        return f"Next: {problem.title} (anytile judge show {problem.name})"
    return "You have solved every problem."


def plan(records: Records) -> Iterator[str]:
    problems = catalog.problems()
    solved = {x.name for x in problems if _status(x, records) == "solved"}
    rows = [["[x]" if x.name in solved else "[ ]", *_row(x, records)] for x in problems]
    lines = columns(rows, "  ")
    yield f"Study plan: {len(solved)} of {len(problems)} solved"
    for stage, group in itertools.groupby(problems, lambda problem: problem.stage):
        names = [problem.name for problem in group]
        yield f"\n{stage} ({len(solved.intersection(names))} of {len(names)})"
        yield from itertools.islice(lines, len(names))
    yield f"\n{what_is_next(records)}"


def statement(problem: Problem, records: Records) -> Iterator[str]:
    yield f"{problem.title} ({problem.name}): {problem.difficulty}, {_status(problem, records)}"
    for paragraph in problem.statement.strip().split("\n\n"):
        yield "\n" + (paragraph if paragraph.startswith(" ") else wrapped(paragraph))
    yield f"\nYour file defines {problem.signature}, on PyTorch tensors."
    for number, example in enumerate(problem.examples, 1):
        yield f"\nExample {number}"
        for label, text in example_parts(problem, example).items():
            yield wrapped(text, f"  {label}:".ljust(10), " " * 10)
    for heading, items in (
        ("Requirements", problem.requirements),
        ("Constraints", problem.constraints),
    ):
        yield f"\n{heading}"
        yield from (wrapped(item, "  - ", "    ") for item in items)
    yield "\nSimilar problems"
    yield from columns([_row(catalog.find(name), records) for name in problem.similar], "  ")
    yield f"\nHints ({len(problem.hints)}): anytile judge hint {problem.name}"
    languages = "|".join(problem.languages)
    yield f"Begin:     anytile judge start {problem.name} [FILE] [--language {languages}]"


def example_parts(problem: Problem, example: dict[str, object]) -> dict[str, str]:
    def spelled(name: str) -> str:
        if isinstance(value := example[name], dict):
            return f"{name} = {' x '.join(map(str, value['shape']))} elements, all {value['fill']}"
        return f"{name} = {value if isinstance(value, str) else json.dumps(value)}"

    given = [name for name in (*problem.inputs, "dtype", "tile_size") if name in example]
    parts = {"Input": given, "Output": [*problem.outputs]}
    texts = {label: ", ".join(map(spelled, names)) for label, names in parts.items()}
    return texts | ({"Why": str(example["why"])} if "why" in example else {})


def history(records: Records, only: Problem | None) -> Iterator[str]:
    chosen = {name: x for name, x in records.items() if not only or name == only.name}
    entries = [(x, name, n) for name, record in chosen.items() for n, x in record.numbered.items()]
    rows = [
        [name, str(number), practice.time_of(x), x.verdict, practice.speed_of(x)]
        for x, name, number in sorted(entries, key=lambda entry: entry[0].time)
    ]
    if rows:
        yield from columns([["PROBLEM", "N", "WHEN", "VERDICT", "SPEED"], *rows])
        yield "\nRead one with: anytile judge history PROBLEM N"
    if earlier := sum(x.submissions - len(x.history) for x in chosen.values()):
        yield f"Submissions from before the judge kept a history: {earlier}"
    elif not rows:
        yield "You have submitted nothing yet."


def hint(problem: Problem, number: int) -> Iterator[str]:
    yield wrapped(f"Hint {number} of {len(problem.hints)}: {problem.hints[number - 1]}")
    if number < len(problem.hints):
        yield f"\nFor the next one: anytile judge hint {problem.name} {number + 1}"
