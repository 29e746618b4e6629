"""A problem's statement, examples, hints and similar problems."""

from latex2mathml.converter import convert
from nicegui import ui

from anytile.judge import catalog, pages, practice, progress
from anytile.judge.catalog import Problem
from anytile.judge.web import parts


def show(problem: Problem) -> None:
    with parts.box("line"):
        parts.heading(problem.title, 1)
        parts.difficulty(problem)
    for paragraph in problem.statement.strip().split("\n\n"):
        if not paragraph.startswith(" "):
            ui.label(paragraph)
            continue
        for formula in problem.formulas:
            ui.html(convert(formula, display="block"), sanitize=False).classes("formula")
    ui.label(f"Your file defines {problem.signature}, on PyTorch tensors.")
    parts.heading("Examples")
    for example in problem.examples:
        with parts.box("example"):
            for label, text in pages.example_parts(problem, example).items():
                parts.note(label)
                ui.label(text).classes("" if label == "Why" else "code")
    for title, items in (
        ("Requirements", problem.requirements),
        ("Constraints", problem.constraints),
    ):
        parts.heading(title)
        for item in items:
            ui.label(item).classes("bullet")
    parts.heading("Hints")
    _hints(problem)
    parts.heading("Similar problems")
    with parts.box("rows"):
        records = progress.load()
        for name in problem.similar:
            parts.problem_row(catalog.find(name), records)


def _hints(problem: Problem) -> None:
    """One that has not been asked for is not sent."""
    count, shown = len(problem.hints), 0

    def unfold(last: int, is_open: bool) -> None:
        nonlocal shown
        for number in range(shown + 1, last + 1):
            with holder, ui.expansion(f"Hint {number}", value=is_open).props("dense"):
                ui.label(problem.hints[number - 1])
        shown = last
        button.set_text(f"Show hint {shown + 1} of {count}")
        button.set_visibility(shown < count)

    def reveal() -> None:
        unfold(practice.reveal_hint(problem, min(shown + 1, count)), is_open=True)

    holder = parts.box("rows")
    button = parts.quiet_button("", "lightbulb").on_click(reveal)
    unfold(min(progress.record_of(problem.name).hints, count), is_open=False)
