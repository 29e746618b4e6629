"""A problem's page: the statement and the results on one side, and the editor on the other."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from nicegui import events, ui

from anytile.judge import Cancelled, Misuse, custom, practice, progress
from anytile.judge.catalog import Problem
from anytile.judge.judging import Result
from anytile.judge.messages import KernelPage
from anytile.judge.web import parts, performance, reading, results, statement
from anytile.judge.web.editor import Editor
from anytile.judge.web.fields import Fields
from anytile.judge.web.runner import Runner

_TABS = _PROBLEM, _RESULT, _SUBMISSIONS, _SOLUTION = "Problem", "Result", "Submissions", "Solution"
_EXAMPLES, _OWN_INPUT = "Examples", "My input"

_FOLLOW_SCHEME = """
const scheme = matchMedia("(prefers-color-scheme: dark)");
(scheme.onchange = () => emitEvent("scheme", scheme.matches))();
"""
# The socket drops a very long message, after which the server's text would not be the editor's.
_REFUSE_LONG_TEXT = f"""
for (const kind of ["paste", "drop"]) addEventListener(kind, (event) => {{
  const data = event.clipboardData ?? event.dataTransfer;
  const size = [...data.files].reduce((sum, x) => sum + x.size, data.getData("text").length);
  if (size <= {practice.MOST_SOURCE_BYTES}) return;
  event.preventDefault();
  event.stopPropagation();
  Quasar.Notify.create({json.dumps(f"That is over {practice.MOST_SOURCE_BYTES >> 10} KiB.")});
}}, true);
"""
# Only the server saves, so what was typed without it would be lost. Copying still works.
_REFUSE_EDITS_WITHOUT_SERVER = """
for (const kind of ["beforeinput", "keydown", "paste", "cut", "drop"]) {
  addEventListener(kind, (event) => {
    if (!window.did_handshake || socket.connected || !event.target.closest(".editor")) return;
    event.stopPropagation();
    if (kind === "keydown") return;
    event.preventDefault();
    Quasar.Notify.create("The judge is not running, so an edit could not be saved.");
  }, true);
}
"""


class Workspace:
    def __init__(self, problem: Problem, runner: Runner) -> None:
        self._problem, self._runner = problem, runner
        self._task: asyncio.Task[object] | None = None  # which is waiting for its result
        ui.page_title(problem.title)
        ui.add_body_html(f"<script>{_REFUSE_LONG_TEXT}{_REFUSE_EDITS_WITHOUT_SERVER}</script>")
        parts.top_bar()
        with parts.box("workspace"):
            with parts.box("side"):
                self._add_tabs()
            with parts.box("side"):
                keys = {"Mod-Enter": self._run, "Mod-Shift-Enter": self._submit}
                self._editor = Editor(problem, keys)
                self._add_controls()

    async def follow_colour_scheme(self) -> None:
        def follow(event: events.GenericEventArguments) -> None:
            self._editor.set_dark(bool(event.args))
            self._show_tab()

        ui.on("scheme", follow)
        await ui.context.client.connected()
        ui.run_javascript(_FOLLOW_SCHEME)

    def _add_tabs(self) -> None:
        with ui.tabs(value=_PROBLEM).props("no-caps dense align=left") as self._tabs:
            for name in _TABS:
                ui.tab(name)
        self._panels = {name: parts.box("panel stack") for name in _TABS}
        with self._panels[_PROBLEM]:
            statement.show(self._problem)
        with self._panels[_RESULT]:
            parts.note("Run tries the examples, or your own input, and records nothing.")
            parts.note("Submit tries every case, and then measures your kernel's performance.")
        self._tabs.on_value_change(self._show_tab)
        self._show_tab()

    def _show_tab(self) -> None:
        chosen = str(self._tabs.value)
        for name, panel in self._panels.items():
            panel.set_visibility(name == chosen)
        # These are made afresh, as a terminal or another tab may have submitted.
        if show := {_SUBMISSIONS: reading.submissions, _SOLUTION: reading.solution}.get(chosen):
            with self._panels[chosen].clear():
                show(self._problem, self._editor)

    def _add_controls(self) -> None:
        with parts.box("stack tools") as holder:
            self._fields = Fields(self._problem, self._runner.folder)
        holder.set_visibility(False)
        with parts.box("line tools"):
            self._input = ui.toggle([_EXAMPLES, _OWN_INPUT], value=_EXAMPLES)
            self._input.props("no-caps unelevated dense")
            self._input.on_value_change(lambda x: holder.set_visibility(x.value == _OWN_INPUT))
            parts.box("grows")
            self._buttons = [
                ui.button("Run", on_click=self._run).props("outline title=Ctrl+Enter"),
                ui.button("Submit", on_click=self._submit).props("title=Ctrl+Shift+Enter"),
            ]
        for button in self._buttons:
            button.props("no-caps unelevated")

    async def _run(self) -> None:
        await self._start("Running", self._judge_some)

    async def _submit(self) -> None:
        await self._start("Judging", self._judge_all)

    async def _start(self, doing: str, job: Callable[[], Awaitable[None]]) -> None:
        if self._task:
            return
        self._set_task(task := asyncio.current_task())
        assert task
        self._editor.unmark()
        self._tabs.set_value(_RESULT)
        with (panel := self._panels[_RESULT].clear()):
            ui.run_javascript(
                f"getHtmlElement({self._tabs.id}).scrollIntoView({{block: 'nearest'}})"
            )
            with parts.box("line"):
                self._step = ui.label(f"{doing}...").classes("grows")
                parts.quiet_button("Cancel", "close").on_click(lambda: task.cancel())
            self._bar = ui.linear_progress(show_value=False, size="8px")
            self._bar.props("rounded indeterminate instant-feedback")
        try:
            await job()
        except Misuse as error:
            with panel.clear():
                results.banner("Not judged", str(error), "warning")
        except (asyncio.CancelledError, Cancelled):
            with panel.clear():
                results.banner("Cancelled", "", "warning")
        finally:
            if self._task is task:
                self._set_task(None)

    def _set_task(self, task: asyncio.Task[object] | None) -> None:
        self._task = task
        for button in self._buttons:
            button.set_enabled(not task)

    def _note_step(self, done: int, total: int, about: str) -> None:
        self._step.set_text(f"Case {done + 1} of {total}: {about}")
        self._bar.props(remove="indeterminate").set_value(done / total)

    async def _judge_some(self) -> None:
        problem, runner = self._problem, self._runner
        cases = (
            [self._fields.case()] if self._input.value == _OWN_INPUT else custom.examples(problem)
        )
        async with runner.turn(self._editor.source) as path:
            found = await runner.call(partial(runner.judge.run_each, problem, path, cases))
            shown = next((x for x in found if x.faults), found[0])
            with self._panels[_RESULT].clear():
                results.of_run(found, len(cases), path)
            self._finish(path, shown, found[-1])
            await self._add_pictures(shown)

    async def _judge_all(self) -> None:
        problem, runner = self._problem, self._runner
        loop = asyncio.get_running_loop()

        def on_step(done: int, total: int, about: str) -> None:
            loop.call_soon_threadsafe(self._note_step, done, total, about)

        async with runner.turn(self._editor.source, fresh=True) as path:
            before = progress.record_of(problem.name)
            work = partial(practice.submit, runner.judge, problem, path, on_step)
            verdict = await runner.call(work)
            with self._panels[_RESULT].clear():
                results.of_verdict(verdict, path)
                if verdict.accepted:
                    self._add_next_steps()
                    performance.chart(verdict, before)
            self._finish(path, verdict.last, verdict.last)
            if verdict.accepted:
                await self._add_pages(
                    "Profiling its lines", runner.judge.profile, performance.lines
                )
            else:
                await self._add_pictures(verdict.last)

    def _finish(self, path: Path, shown: Result, last: Result) -> None:
        marks = [(x.location, "fault", str(x.reason)) for x in shown.faults]
        marks += [(x.location, "refusal", "not portable") for x in last.outcome.refusals]
        self._editor.mark(path, marks)
        self._set_task(None)
        self._show_tab()

    def _add_next_steps(self) -> None:
        with parts.box("line"):
            button = parts.quiet_button("Read our solution", "menu_book")
            button.on_click(lambda: self._tabs.set_value(_SOLUTION))
            parts.box("grows")
            if problem := practice.next_problem(progress.load()):
                parts.link_to(problem, f"Next: {problem.title}")

    async def _add_pictures(self, result: Result) -> None:
        make = partial(self._runner.judge.pictures, result)
        await self._add_pages("Drawing", make, partial(results.pictures, result=result))

    async def _add_pages(
        self,
        doing: str,
        make: Callable[[], list[KernelPage]],
        show: Callable[[list[KernelPage]], None],
    ) -> None:
        """They come after the result, which the user may have replaced by then."""
        with self._panels[_RESULT], parts.box("stack") as holder:
            parts.note(f"{doing}...")
        with suppress(Cancelled):
            try:
                fill = partial(show, await self._runner.call(make))
            except Misuse as error:
                fill = partial(results.banner, "Not shown", str(error), "warning")
            if not holder.is_deleted:
                with holder.clear():
                    fill()
