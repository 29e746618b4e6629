"""Small pieces that several views use. Users' text reaches the page only as a label's text."""

from nicegui import ui

from anytile.judge.catalog import Problem
from anytile.judge.messages import KernelPage
from anytile.judge.progress import Record

LANGUAGES = {"triton": "Triton", "cutile": "cuTile", "tilelang": "TileLang"}

_ICONS = {"solved": "check_circle", "attempted": "timelapse", "started": "edit"}


def box(classes: str) -> ui.element:
    return ui.element().classes(classes)


def heading(text: str, level: int = 2) -> None:
    ui.label(text).classes(f"heading{level}").props(f"role=heading aria-level={level}")


def note(text: str) -> ui.label:
    return ui.label(text).classes("dim")


def listing(text: str) -> ui.label:
    return ui.label(text).classes("listing")


def quiet_button(text: str, icon: str | None = None) -> ui.button:
    return ui.button(text, icon=icon, color=None).props("flat dense no-caps").classes("quiet")


def top_bar() -> ui.element:
    with box("top") as bar:
        ui.label("anytile judge").classes("brand")
        ui.link("Study plan", "/")
    return bar


def link_to(problem: Problem, text: str = "") -> ui.link:
    return ui.link(text, f"/problems/{problem.name}")


def difficulty(problem: Problem) -> None:
    ui.label(problem.difficulty).classes(f"tag {problem.difficulty}")


def problem_row(problem: Problem, records: dict[str, Record]) -> None:
    status = records.get(problem.name, Record()).status
    with link_to(problem).classes(f"problem {status}"):
        ui.icon(_ICONS.get(status, "radio_button_unchecked"))
        ui.label(problem.title).classes("grows")
        if status != "new":
            note(status)
        difficulty(problem)


def frame(page: KernelPage, title: str, height: int) -> None:
    """The page comes from the submission's process, so it is kept from this one and its token."""
    properties = {"sandbox": "allow-scripts", "srcdoc": page.html, "title": title}
    with box("frame").style(f"height: {height}px"):
        ui.element("iframe").props.update(properties)
