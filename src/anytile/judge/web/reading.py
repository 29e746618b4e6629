"""Code that can be read but not edited: the user's earlier submissions, and our solution."""

from functools import partial

from nicegui import events, ui

from anytile.judge import Misuse, practice, progress
from anytile.judge.catalog import Problem
from anytile.judge.progress import Submission
from anytile.judge.web import parts
from anytile.judge.web.editor import Editor


def submissions(problem: Problem, editor: Editor) -> None:
    def unfold(submission: Submission, event: events.ValueChangeEventArguments[bool]) -> None:
        event.sender.clear()
        with event.sender:
            try:
                _code(progress.source_of(submission), editor)
            except Misuse as error:
                parts.note(str(error))

    record = progress.record_of(problem.name)
    parts.heading("Your submissions", 1)
    if not record.submissions:
        parts.note("You have submitted nothing yet.")
    with parts.box("rows"):
        for number, submission in reversed(record.numbered.items()):
            is_accepted = submission.verdict == practice.ACCEPTED
            details = filter(None, [practice.time_of(submission), practice.speed_of(submission)])
            ui.expansion(
                f"Submission {number}: {submission.verdict}",
                caption=", ".join(details),
                icon="check_circle" if is_accepted else "cancel",
                on_value_change=partial(unfold, submission),
            ).classes("passed" if is_accepted else "failed")
    if earlier := record.submissions - len(record.history):
        parts.note(f"Submissions from before the judge kept a history: {earlier}")


def solution(problem: Problem, editor: Editor) -> None:
    parts.heading("Our solution", 1)
    try:
        texts = {x: practice.our_solution(problem, x) for x in problem.languages}
    except Misuse:
        parts.note("You can read it once yours is accepted.")
        return
    with parts.box("rows"):
        for language, text in texts.items():
            with ui.expansion(parts.LANGUAGES[language], value=language == editor.language):
                _code(text, editor)


def _code(text: str, editor: Editor) -> None:
    code = ui.codemirror(text, language="Python", theme=editor.theme, line_wrapping=True)
    code.classes("read-only").disable()
