"""The editor, with a draft for each language that is saved at every change."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal

from nicegui import ui

from anytile.errors import Location
from anytile.judge import practice, progress
from anytile.judge.catalog import Problem
from anytile.judge.progress import Record
from anytile.judge.web import parts

_WIDE = 900  # as in style.css
_CONFLICT = "this draft was changed in another tab"


class Editor:
    def __init__(self, problem: Problem, keys: Mapping[str, Callable[[], object]]) -> None:
        self._problem, self._keys, self._is_dark = problem, keys, False
        language = progress.record_of(problem.name).language
        self.language = language if language in problem.languages else problem.languages[0]
        self._unsaved: dict[str, str] = {}  # by language
        self._known: dict[str, str | None] = {}  # each draft, as this page last saw it saved
        with parts.box("line tools"):
            options = {x: parts.LANGUAGES[x] for x in problem.languages}
            choice = ui.toggle(options, value=self.language).props("no-caps unelevated dense")
            choice.on_value_change(lambda event: self._choose(event.value))
            self._status = parts.note("").classes("grows")
            parts.quiet_button("Reset", "restart_alt").on_click(self._reset)
            parts.quiet_button("Download", "download").on_click(self._download)
        with parts.box("line card warning") as self._trouble:
            self._reason = ui.label().classes("grows")
            parts.quiet_button("Save this one").on_click(lambda: self._save(overwrites=True))
        self._trouble.set_visibility(False)
        self._holder = parts.box("editor")
        self._open()

    @property
    def source(self) -> str:
        return self._code.value

    @property
    def theme(self) -> Literal["githubDark", "githubLight"]:
        return "githubDark" if self._is_dark else "githubLight"

    def set_dark(self, is_dark: bool) -> None:
        self._is_dark = is_dark
        self._code.set_theme(self.theme)

    def mark(self, path: Path, marks: list[tuple[Location | None, str, str]]) -> None:
        """Each mark has a place, a class and a few words. `path` holds the text that was judged."""
        if self.source.encode(errors="replace") != path.read_bytes():
            return
        lines = self.source.split("\n")
        found = {_line_in(path, where): rest for where, *rest in reversed(marks)}
        decorations: list[dict[str, object]] = []
        for number, (kind, words) in found.items():
            if 0 < number <= len(lines):
                end = len("\n".join(lines[:number]))
                decorations += [
                    {"kind": "line", "line": number, "class": f"marked {kind}"},
                    {"kind": "widget", "position": end, "text": words, "class": f"flag {kind}"},
                ]
        self._code.decorations = decorations
        if decorations:  # On a narrow page, this would scroll the result out of sight.
            reveal = f"getElement({self._code.id}).revealLine({decorations[-2]['line']})"
            self._code.client.run_javascript(f"if (innerWidth >= {_WIDE}) {reveal}")

    def unmark(self) -> None:
        self._code.decorations = []

    def _open(self) -> None:
        """A new editor each time, so that undoing cannot bring in another language's text."""
        language = self.language
        if language not in self._unsaved:
            self._known[language] = progress.record_of(self._problem.name).drafts.get(language)
        text = self._unsaved.get(language, self._known[language])
        self._holder.clear()
        with self._holder:
            self._code = ui.codemirror(
                self._problem.starter(language) if text is None else text,
                language="Python",
                theme=self.theme,
                line_wrapping=True,
                keymap=dict(self._keys),
                on_change=lambda: self._save(),
            )
        self._status.set_text("")
        self._trouble.set_visibility(language in self._unsaved)

    def _choose(self, language: str) -> None:
        def note(record: Record) -> None:
            record.language = language

        self.language = language
        progress.update(self._problem.name, note)
        self._open()

    def _save(self, overwrites: bool = False) -> None:
        language, source, troubles = self.language, self.source, list[str]()

        def note(record: Record) -> None:
            if overwrites or record.drafts.get(language) == self._known[language]:
                record.started, record.drafts[language] = True, source
            else:
                troubles.append(_CONFLICT)

        if len(source.encode(errors="replace")) > practice.MOST_SOURCE_BYTES:
            troubles.append(practice.TOO_LONG)
        else:
            progress.update(self._problem.name, note, troubles.append)
        if troubles:
            self._unsaved[language] = source
            self._reason.set_text(f"Not saved: {troubles[-1]}.")
        else:
            self._unsaved.pop(language, None)
            self._known[language] = source
        self._status.set_text("" if troubles else "Saved")
        self._trouble.set_visibility(bool(troubles))

    async def _reset(self) -> None:
        with ui.dialog() as dialog, ui.card():
            ui.label("Replace your draft with the starter? Undo in the editor brings it back.")
            with parts.box("line"):
                ui.button("Replace", on_click=lambda: dialog.submit(True)).props("no-caps")
                parts.quiet_button("Keep my draft").on_click(dialog.close)
        if await dialog:
            self._code.set_value(self._problem.starter(self.language))
            self.unmark()
        dialog.delete()

    def _download(self) -> None:
        name = f"{self._problem.name.replace('-', '_')}_{self.language}.py"
        ui.download.content(self.source.encode(errors="replace"), name, "text/x-python")


def _line_in(path: Path, where: Location | None) -> int:
    """A fault inside a library's function is marked at the call. Zero is for no line."""
    while where and Path(where.file) != path:
        where = where.caller
    return where.line if where else 0
