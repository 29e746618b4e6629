"""What the checker reports: a finding, as text and as JSON, and a list that counts repeats."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

from anytile.errors import Location, printable

_NOWHERE = dict.fromkeys([*Location._fields, "source"])


@dataclass(frozen=True)
class Finding:
    """The details are those of its first occurrence."""

    kind: str  # such as "out-of-bounds" or "race"
    message: str
    location: Location | None
    hint: str | None = None
    kernel: str | None = None
    program: tuple[int, ...] | None = None
    lane: tuple[int, ...] | None = None
    argument: str | None = None
    index: tuple[int, ...] | None = None
    related: Location | None = None  # the other access of a race, or where a bad value began
    related_message: str | None = None
    rule: str | None = None  # tells apart findings of one kind at one place
    count: int = 1

    @property
    def identity(self) -> Hashable:
        """Equal for the findings that are printed as one. A race is the same from either side."""
        places: set[Hashable] = {self.location, self.related}
        if self.kind == "race":  # `x = x + 1` is one fault
            places = {x and x[:2] for x in (self.location, self.related)}
        if self.kind == "nan":  # wherever it goes
            return self.kind, self.location
        return self.kind, self.rule, self.argument, frozenset(places)

    def __str__(self) -> str:
        lines = [f"{self.location or self.kernel}: {self.kind}: {self.message}"]
        lines += self.location.excerpts() if self.location else []
        if self.related:
            lines.append(f"  {self.related}: {self.related_message}")
            lines += self.related.excerpts() if self.related != self.location else []
        details = [
            f"kernel `{self.kernel}`" if self.kernel else "",
            f"program {listed(self.program)}" if self.program else "",
            f"lane {listed(self.lane)}" if self.lane else "",
            f"{self.count:,} times" if self.count > 1 else "",
        ]
        if any(details):
            lines.append(f"  in {', '.join(filter(None, details))}")
        if self.hint:
            lines.append(f"  hint: {self.hint}")
        return printable("\n".join(lines))

    def as_json(self) -> dict[str, Any]:
        """Its own place is spread over the top level, as `file`, `line`, `source` and so on."""
        data = {field.name: getattr(self, field.name) for field in fields(self)}
        data["related"] = self.related and _place(self.related)
        place = _place(location) if (location := data.pop("location")) else _NOWHERE
        return {"kind": self.kind, **place, **data}

    @staticmethod
    def from_json(data: dict[str, Any]) -> Finding:
        given = {field.name: data.get(field.name) for field in fields(Finding)}
        values: Any = {name: tuple(x) if type(x) is list else x for name, x in given.items()}
        return Finding(
            **values | {"location": _located(data), "related": _located(data["related"])}
        )


def listed(numbers: tuple[int, ...]) -> str:
    return f"({', '.join(map(str, numbers))})" if len(numbers) > 1 else str(numbers[0])


def _place(location: Location) -> dict[str, Any]:
    source = "".join(location.excerpt()[:1]).strip()
    caller = location.caller and _place(location.caller)
    return location._asdict() | {"source": source, "caller": caller}


def _located(place: dict[str, Any] | None) -> Location | None:
    if not (place and place["file"]):
        return None
    span = place["line"], place["column"], place["end_column"]
    return Location(place["file"], *span, _located(place["caller"]))


class Findings:
    """In the order in which they were first made. A repeat adds to the first one's count."""

    def __init__(self, findings: Iterable[Finding] = ()) -> None:
        self._by_identity: dict[Hashable, Finding] = {}
        for finding in findings:
            self.add(finding)

    def add(self, finding: Finding) -> None:
        if first := self._by_identity.get(finding.identity):
            finding = replace(first, count=first.count + finding.count)
        self._by_identity[finding.identity] = finding

    def __iter__(self) -> Iterator[Finding]:
        return iter(self._by_identity.values())

    def __len__(self) -> int:
        return len(self._by_identity)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self))
