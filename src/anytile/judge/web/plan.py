"""The study plan."""

import itertools

from nicegui import ui

from anytile.judge import catalog, practice, progress
from anytile.judge.web import parts


def page() -> None:
    problems, records = catalog.problems(), progress.load()
    solved = {x.name for x in problems if x.name in records and records[x.name].solved}
    parts.top_bar()
    with parts.box("plan stack"):
        parts.heading("Study plan", 1)
        parts.note(f"{len(solved)} of {len(problems)} solved")
        ui.linear_progress(len(solved) / len(problems), show_value=False, size="8px").props(
            "rounded"
        )
        if problem := practice.next_problem(records):
            parts.link_to(problem, f"Next: {problem.title}").classes("next")
        for stage, group in itertools.groupby(problems, lambda problem: problem.stage):
            members = list(group)
            parts.heading(f"{stage} ({sum(x.name in solved for x in members)} of {len(members)})")
            with parts.box("rows"):
                for member in members:
                    parts.problem_row(member, records)
