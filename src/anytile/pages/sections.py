"""Arranges what a page says of one kernel: its facts, its source and its pictures."""

import base64
import linecache
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from anytile.check import Finding
from anytile.explain.listing import short_path
from anytile.explain.report import Explanation
from anytile.profiler import Advice, Kernel, Picture, text
from anytile.profiler.results import Place
from anytile.profiler.survey import place_of

_MOST_ROWS, _LONGEST_LINE, _LONGEST_LISTING = 2000, 400, 200_000


class Note(NamedTuple):
    kind: str  # "finding", "advice" or "remark"
    label: str
    text: str


class Row(NamedTuple):
    """A line of source."""

    file: str  # where it does not follow from the row before
    number: int
    text: str
    figures: list[str]
    share: float
    notes: list[Note]


@dataclass
class Section:
    kernel: Kernel
    facts: dict[str, str]
    headings: list[str]
    rows: list[Row]
    pictures: list[Picture]
    listings: dict[str, str] = field(default_factory=dict)

    @property
    def picture_bytes(self) -> int:
        return sum(len(bits) for x in self.pictures for bits in x.layers.values())

    def picture_data(self) -> dict[str, object]:
        """What the page's script draws."""
        arrays = [
            {
                "name": x.array,
                "shape": x.layout.shape,
                **x.canvas._asdict(),
                "layers": {k: base64.b64encode(bits).decode() for k, bits in x.layers.items()},
            }
            for x in self.pictures
        ]
        first = self.pictures[0]
        return {"grid": first.grid, "groups": first.groups._asdict(), "arrays": arrays}


def section_of(
    kernel: Kernel,
    advice: Sequence[Advice] = (),
    findings: Sequence[Finding] | None = None,
    explanations: Sequence[Explanation] = (),
) -> Section:
    """`findings` is None where the checker did not run."""
    own = None if findings is None else [x for x in findings if x.kernel == kernel.name]
    notes: defaultdict[Place, list[Note]] = defaultdict(list)
    for finding in own or ():
        related = {place_of(finding.related): finding.related_message or ""}
        for place, message in (related | {place_of(finding.location): finding.message}).items():
            if place:
                notes[place].append(Note("finding", finding.kind, message))
    for x in advice:
        if x.kernel == kernel.name:
            notes[x.file, x.line].append(Note("advice", "change", x.text))
    facts, listings = text.facts(kernel), dict[str, str]()
    for explanation in explanations:
        where = f" on {explanation.target}" if len(explanations) > 1 else ""
        facts |= {label + where: fact for label, fact in explanation.facts.items() if fact}
        listings |= {name + where: _cut(x, _LONGEST_LISTING) for name, x in explanation.listings}
        for location, kind, remark in explanation.remarks:
            if place := place_of(location):
                notes[place].append(Note("remark", kind + where, remark))
    headings, pictures = [*text.line_figures(kernel, None)], _with_known_races(kernel, own)
    return Section(kernel, facts, headings, _rows(kernel, notes), pictures, listings)


def _cut(content: str, most: int) -> str:
    return content if len(content) <= most else f"{content[:most]} ... (the rest is left out)"


def _rows(kernel: Kernel, notes: dict[Place, list[Note]]) -> list[Row]:
    """The kernel's definition, and then the lines that matter of the functions that it calls."""
    lines = {(x.file, x.line): x for x in kernel.lines}
    definition = textwrap.dedent("\n".join(kernel.source)).split("\n") if kernel.source else []
    texts = {(kernel.file, n): x for n, x in enumerate(definition, kernel.line)}
    for place in sorted((lines.keys() | notes.keys()) - texts.keys()):
        texts[place] = lines[place].source if place in lines else linecache.getline(*place).strip()
    rows, expected = [], (kernel.file, kernel.line)
    for place, source in list(texts.items())[:_MOST_ROWS]:
        line, file = lines.get(place), "" if place == expected else short_path(place[0])
        figures, share = [*text.line_figures(kernel, line).values()], line and line.time_share
        shown = _cut(source, _LONGEST_LINE)
        rows.append(Row(file, place[1], shown, figures, share or 0, notes.get(place, [])))
        expected = place[0], place[1] + 1
    return rows


def _with_known_races(kernel: Kernel, findings: Sequence[Finding] | None) -> list[Picture]:
    """Where programs synchronise, only the checker can tell a race from a hand-over."""
    raced = {x.argument for x in findings or () if x.kind == "race"}
    return [
        x
        if (not x.may_be_ordered if findings is None else x.array in raced)
        else replace(x, layers={name: bits for name, bits in x.layers.items() if name != "racing"})
        for x in kernel.pictures
    ]
