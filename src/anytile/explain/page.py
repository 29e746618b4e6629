"""Lays text out for a terminal of any width, and as plain text for a pipe.

Everything goes out as styled segments, so nothing in a user's text is read as markup.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import IO, NamedTuple

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

from anytile.errors import printable

_NARROWEST = 40


class Cell(NamedTuple):
    text: str
    style: str = "none"
    hang: int = 0  # how much further than its first line the others are indented


def wrapped(text: str, width: int, hang: int = 0) -> list[str]:
    """Breaks at spaces where it can, and keeps the text's own indentation."""
    text = printable(text).replace("\n", " ").expandtabs(4).rstrip()
    indent = min(len(text) - len(text.lstrip()), max(width // 2, 4))
    lines, later = [" " * indent], " " * min(indent + hang, width // 2)
    for word in re.findall(r"\s*\S+", text.lstrip()):
        if cell_len(lines[-1]) + cell_len(word) <= width:
            lines[-1] += word
            continue
        first, *rest = chop_cells(word.lstrip(), width - len(later))
        lines += [(later if lines[-1].strip() else lines.pop()) + first, *(later + x for x in rest)]
    return lines


class Page:
    def __init__(self, file: IO[str]) -> None:
        self._console = Console(file=file)
        self.width = max(self._console.width, _NARROWEST)
        bar, self._rule = ("|", "-") if self._console.options.ascii_only else ("│", "─")
        self.bar = Cell(bar, "dim")  # as a column, it runs down the whole row

    def _write(self, cells: Iterable[Cell]) -> None:
        encoding = self._console.encoding
        segments = [
            Segment(
                x.text.encode(encoding, "backslashreplace").decode(encoding), Style.parse(x.style)
            )
            for x in cells
        ]
        self._console.print(Segments([*segments, Segment.line()]), crop=False, end="")

    def row(self, widths: Sequence[int], *columns: Cell | Sequence[Cell]) -> None:
        """Columns side by side, each of one cell or of several, one under another.

        `widths` are those of all but the last, which takes the rest of the line.
        """
        text_widths = [*(width - 1 for width in widths), self.width - sum(widths)]
        widths = [*widths, text_widths[-1]]
        stacks = [
            [
                Cell(line, cell.style)
                for cell in ([column] if isinstance(column, Cell) else column)
                for line in wrapped(cell.text, width, cell.hang)
            ]
            for column, width in zip(columns, text_widths, strict=True)
        ]
        for found in zip_longest(*stacks, fillvalue=Cell("")):
            cells = [self.bar if c is self.bar else x for x, c in zip(found, columns, strict=True)]
            while cells and not cells[-1].text:
                cells.pop()
            padded = (
                Cell(x.text + " " * (width - cell_len(x.text)), x.style)
                for x, width in zip(cells[:-1], widths, strict=False)
            )
            self._write([*padded, *cells[-1:]])

    def line(self, text: str = "", style: str = "none", hang: int = 0) -> None:
        self.row([], Cell(text, style, hang))

    def hanging(self, head: str, text: str, style: str = "none") -> None:
        """`head` keeps its spaces, and `text` wraps beside it."""
        head, room = printable(head), max(self.width - cell_len(head), _NARROWEST // 2)
        for line in wrapped(text, room) if cell_len(text.rstrip()) > room else [printable(text)]:
            self._write([Cell((head + line).rstrip(), style)])
            head = " " * cell_len(head)

    def title(self, text: str) -> None:
        self.line()
        self.line(
            f"{self._rule * 2} {text} {self._rule * (self.width - cell_len(text) - 4)}", "bold"
        )

    def heading(self, text: str) -> None:
        self.line()
        self.line(text, "bold")

    def verbatim(self, text: str) -> None:
        """Unwrapped, so that another tool can take it."""
        self._write([Cell(printable(text))])
