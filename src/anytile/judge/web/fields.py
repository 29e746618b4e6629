"""The fields for an input of the user's own."""

import json
import tempfile
from pathlib import Path

from nicegui import events, ui

from anytile.judge import catalog, custom
from anytile.judge.cases import Case
from anytile.judge.catalog import Problem
from anytile.judge.web import parts
from anytile.judge.web.guard import MOST_BODY_BYTES

_MOST_FILE_BYTES = MOST_BODY_BYTES - 4096  # the rest is for the form that carries it


class Fields:
    """They start as example 1. Uploads are kept in `folder`."""

    def __init__(self, problem: Problem, folder: Path) -> None:
        self._problem, self._folder = problem, folder
        self._uploads: dict[tuple[str, str], Path] = {}  # by the field, and the name it shows
        self._fields: dict[str, ui.input | ui.select] = {}
        example = problem.examples[0]
        with parts.box("line"):
            for name in problem.inputs:
                self._add_array(name, json.dumps(example[name]))
            for name, options in ("dtype", catalog.DTYPES), ("tile_size", problem.tile_sizes):
                if options:
                    choice = ui.select([*options], label=name, value=example[name])
                    self._fields[name] = choice.props("dense outlined").classes("choice")
        parts.note(f"Write an array like {custom.ARRAY_FORMS}.").classes("small")

    def case(self) -> Case:
        typed = {name: str(field.value) for name, field in self._fields.items()}
        given = {name: str(self._uploads.get((name, text), text)) for name, text in typed.items()}
        return custom.of_fields(self._problem, given)

    def _add_array(self, name: str, text: str) -> None:
        async def keep(event: events.UploadEventArguments) -> None:
            path = Path(tempfile.mkdtemp(dir=self._folder), f"{name}.npy")
            await event.file.save(path)
            self._uploads[name, event.file.name] = path
            field.set_value(event.file.name)
            upload.reset()

        def refuse() -> None:
            ui.notify(f"Choose a .npy file of at most {custom.MOST_ELEMENTS:,} elements.")

        upload = ui.upload(
            auto_upload=True, max_file_size=_MOST_FILE_BYTES, on_upload=keep, on_rejected=refuse
        )
        upload.props("accept=.npy").style("display: none")  # NiceGUI ignores one that it hides.
        field = ui.input(name, value=text).props("dense outlined spellcheck=false").classes("array")
        with field.add_slot("append"):
            # A browser opens its file chooser only from the click itself.
            choose = f"() => getHtmlElement({upload.id}).querySelector('input').click()"
            parts.quiet_button(".npy", "upload_file").on("click.stop.prevent", js_handler=choose)
        self._fields[name] = field
