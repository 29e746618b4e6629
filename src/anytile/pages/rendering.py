"""Fills the template in, and keeps a page within its limit of size."""

import html
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import jinja2

from anytile import cuda
from anytile.check import Finding
from anytile.errors import printable
from anytile.explain.listing import callers, short_path
from anytile.explain.report import Request, explanation_of
from anytile.explain.targets import target_that_ran
from anytile.pages.roofline import roofline
from anytile.pages.sections import Section, section_of
from anytile.profiler import Kernel, Profile, Recorder, text
from anytile.profiler.results import Place
from anytile.profiler.summary import heaviest, summary_of

MOST_BYTES = 4_900_000
_MOST_PICTURE_BYTES = 2_500_000  # before base64
_MOST_SECTIONS, _MOST_FINDINGS = 60, 200


def render(title: str, profile: Profile, findings: Sequence[Finding] | None = None) -> str:
    """With `findings`, even none, it is the checker's page, which gives no advice on speed."""
    advice = profile.advice if findings is None else []
    own_advice, own_findings = defaultdict(list), defaultdict(list)
    for item in advice:
        for kernel in _kernels_at(profile, item.kernel, {(item.file, item.line)}):
            own_advice[id(kernel)].append(item)
    for finding in findings or ():
        outermost = {(x.file, x.line) for x in callers(finding.location)[-1:]}
        for kernel in _kernels_at(profile, finding.kernel, outermost):
            own_findings[id(kernel)].append(finding)
    kernels = sorted(profile.kernels, key=lambda x: not own_findings[id(x)])
    sections = [
        section_of(x, own_advice[id(x)], None if findings is None else own_findings[id(x)])
        for x in kernels[:_MOST_SECTIONS]
    ]
    shown = None if findings is None else findings[:_MOST_FINDINGS]
    return _page(title, sections, len(kernels), advice=advice, findings=shown, found=findings)


def _kernels_at(profile: Profile, name: str | None, places: set[Place]) -> list[Kernel]:
    """A name is not enough, as most TileLang kernels are called `main`."""

    def places_of(x: Kernel) -> set[Place]:
        definition = {(x.file, x.line + i) for i in range(len(x.source))}
        return definition | {(line.file, line.line) for line in x.lines}

    named = [x for x in profile.kernels if x.name == name]
    return [x for x in named if places & places_of(x)] or named


def render_explained(title: str, recorder: Recorder, request: Request) -> str:
    gpus = [x for x in request.targets if isinstance(x, cuda.Target)]
    gpu, sections = gpus[0] if len(gpus) == len(request.targets) == 1 else None, []
    for watched in list(recorder.watched.values())[:_MOST_SECTIONS]:
        variant, sizes = watched.variant, heaviest(watched).sizes
        targets = request.targets or [target_that_ran(variant.target)]
        explanations = [explanation_of(variant, sizes, x, request) for x in targets]
        sections.append(section_of(summary_of(watched, gpu), explanations=explanations))
    return _page(title, sections, len(recorder.watched))


def render_lines(kernel: Kernel, findings: Sequence[Finding] | None = None) -> str:
    """Only a kernel's source, with its figures."""
    section = section_of(kernel, findings=findings)
    section.pictures = []
    return _page(kernel.name, [section], 1, only="lines")


def render_pictures(kernel: Kernel, findings: Sequence[Finding] | None = None) -> str:
    """Only the pictures of a kernel's arrays."""
    return _page(kernel.name, [section_of(kernel, findings=findings)], 1, only="pictures")


def embedded(page: str, height: int = 720) -> str:
    """A frame that shows `page`, and keeps its styles and script apart from those around it."""
    style = f"width: 100%; height: {height}px; border: 0; resize: vertical"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def _as_text(value: object) -> object:
    """For what the template shows. A file's name may hold bytes that are no text."""
    if type(value) is not str:
        return value
    return printable(value).encode(errors="backslashreplace").decode()


@cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("anytile.pages", ".")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, finalize=_as_text, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals.update(figures=text.figures, headings=text.HEADINGS, path=short_path)
    return environment.get_template("page.html")


def _page(title: str, sections: list[Section], count: int, only: str = "", **more: object) -> str:
    """`count` is that of the kernels, of which the last may have no section."""
    while sum(x.picture_bytes for x in sections) > _MOST_PICTURE_BYTES:
        largest = max(sections, key=lambda x: x.picture_bytes)
        if largest.pictures[0].groups.total == 1:
            break
        largest.pictures = [x.coarser() for x in largest.pictures]
    chart = None if only else roofline([x.kernel for x in sections])
    while True:
        left_out = count - len(sections)
        page = _template().render(
            more, title=title, sections=sections, left_out=left_out, roofline=chart, only=only
        )
        if len(page.encode()) <= MOST_BYTES or not sections:
            return page
        sections = sections[: len(sections) * 2 // 3]
