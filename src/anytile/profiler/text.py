"""Writes a profile for a terminal. The page in HTML says the same facts."""

from collections.abc import Sequence

from rich.cells import cell_len

from anytile.explain.listing import short_path
from anytile.explain.page import Cell, Page
from anytile.profiler.results import Kernel, Line, Profile
from anytile.profiler.units import in_bytes, in_count, in_seconds, percent

_KERNELS_LISTED, _KERNELS_SHOWN, _LINES_SHOWN = 20, 5, 8
_LABEL, _FIGURES, _LEAST_NAME = 14, 66, 20  # columns
HEADINGS = "calls", "time", "a call", "bytes", "operations", "memory", "arithmetic"


def figures(kernel: Kernel) -> list[str]:
    """Under `HEADINGS`."""
    return [
        f"{kernel.calls:,}",
        *map(in_seconds, (kernel.seconds, kernel.seconds_per_call)),
        in_bytes(kernel.bytes),
        in_count(kernel.operations),
        *map(percent, (kernel.memory_share, kernel.arithmetic_share)),
    ]


def facts(kernel: Kernel) -> dict[str, str]:
    found = {
        "source": kernel.file and f"{short_path(kernel.file)}:{kernel.line}",
        "grid": " x ".join(f"{x:,}" for x in kernel.grid),
        "constants": ", ".join(f"{name}={x}" for name, x in kernel.constants.items()),
    }
    if kernel.bytes is not None:
        found["memory"] = f"{in_bytes(kernel.bytes)} a call"
        if (kernel.bytes_accessed or 0) > 1.05 * kernel.bytes:
            found["memory"] += f" ({in_bytes(kernel.bytes_accessed)} with repeats)"
        found["arithmetic"] = f"{in_count(kernel.operations)} operations a call"
    if (share := kernel.memory_share) and (peak := kernel.peak_bytes_per_second):
        found["memory"] += f", at {in_bytes(share * peak)}/s: {percent(share)} of "
        found["memory"] += f"this machine's {in_bytes(peak)}/s"
    if (share := kernel.arithmetic_share) and (peak := kernel.peak_operations_per_second):
        found["arithmetic"] += f", at {in_count(share * peak)}/s: {percent(share)} of "
        found["arithmetic"] += f"this machine's {in_count(peak)}/s"
    if x := kernel.occupancy:
        found["occupancy"] = f"{percent(x.share)}: an SM holds {x.blocks_per_sm} x {x.threads} "
        found["occupancy"] += f"threads, limited by {x.limited_by}"
        spills = f"{x.spill_bytes:,} bytes spilled" if x.spill_bytes else "no spills"
        registers = f"{x.registers} a thread, {spills}"
        found["registers"] = registers if x.registers else "unknown without ptxas"
        found["shared"] = f"{x.shared_bytes:,} bytes a block"
    found["samples"] = f"{kernel.samples:,}" if kernel.samples else ""
    found["missing"] = "; ".join(kernel.gaps)
    return {label: text for label, text in found.items() if text}


def line_figures(kernel: Kernel, line: Line | None) -> dict[str, str]:
    """By their headings. With no `line`, they are blank."""
    x = line or Line("", 0, "")
    found = {"time": percent(x.time_share) if x.time_share else ""} if kernel.samples else {}
    found["bytes"] = in_bytes(x.bytes) if x.bytes else ""
    if kernel.occupancy:
        moved = sum(y.bytes / (y.use or 1) for y in x.accesses)
        wasted = (
            x.sectors_wasted and f"{in_count(x.sectors_wasted)} ({percent(1 - x.bytes / moved)})"
        )
        found |= {"width": x.access_width or "", "sectors wasted": wasted or ("0" if moved else "")}
    return found | {"operations": in_count(x.operations) if x.operations else ""}


def write_profile(page: Page, profile: Profile, shows_all: bool) -> None:
    kernels = profile.kernels
    listed = kernels if shows_all else kernels[:_KERNELS_LISTED]
    page.title("Kernels")
    rows = [[_shortened(x.name, page.width - _FIGURES), *figures(x)] for x in listed]
    _write_table(page, ["kernel", *HEADINGS], rows, left=0)
    for kernel in kernels if shows_all else kernels[:_KERNELS_SHOWN]:
        _write_kernel(page, kernel, len(kernel.lines) if shows_all else _LINES_SHOWN)
    if len(kernels) > _KERNELS_SHOWN and not shows_all:
        page.line()
        page.line(f"These are {_KERNELS_SHOWN} of {len(kernels)} kernels; --all shows each.", "dim")
    if profile.advice:
        page.title("What to change")
    for number, advice in enumerate(profile.advice, 1):
        place = Cell(f"{short_path(advice.file)}:{advice.line}, in {advice.kernel}", "bold")
        page.row([5], Cell(f"  {number}."), [place, Cell(advice.text)])


def _shortened(name: str, room: int) -> str:
    """A library's kernels differ at the ends of their names."""
    room = max(room, _LEAST_NAME)
    return name if len(name) <= room else f"{name[: room // 3]}..{name[room // 3 + 2 - room :]}"


def _write_kernel(page: Page, kernel: Kernel, most_lines: int) -> None:
    page.title(f"{kernel.name} on {kernel.target}")
    for label, text in facts(kernel).items():
        page.row([_LABEL], Cell(f"  {label}", "dim"), Cell(text))
    rows = []
    for line in kernel.lines[:most_lines]:
        file = "" if line.file == kernel.file else f"  ({short_path(line.file)})"
        rows.append([*line_figures(kernel, line).values(), str(line.line), line.source + file])
    if rows:
        page.line()
        headings = [*line_figures(kernel, None), "line", "source"]
        _write_table(page, headings, rows, left=len(headings) - 1)


def _write_table(page: Page, headings: list[str], rows: Sequence[list[str]], left: int) -> None:
    """All columns but the one at `left` are aligned to the right. Only the last one wraps."""
    widths = [max(map(cell_len, column)) for column in zip(headings, *rows, strict=True)]
    for row in (headings, *rows):
        padding = [" " * (width - cell_len(text)) for text, width in zip(row, widths, strict=True)]
        cells = [x + padding[i] if i == left else padding[i] + x for i, x in enumerate(row)]
        page.hanging(
            f"  {'  '.join(cells[:-1])}  ", cells[-1], "dim" if row is headings else "none"
        )
