"""Finds the line of host code that a finding belongs to."""

import sys
from types import FrameType

from anytile.errors import Location


def users_line() -> Location | None:
    """The innermost line of Python that is neither ours, PyTorch's nor generated."""
    frame: FrameType | None = sys._getframe()
    while frame:
        package, file = frame.f_globals.get("__name__", "anytile"), frame.f_code.co_filename
        is_plumbing = package.partition(".")[0] in ("anytile", "torch", "contextlib")
        if not is_plumbing and not file.startswith("<anytile"):
            return Location(file, frame.f_lineno)
        frame = frame.f_back
    return None
