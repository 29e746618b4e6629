"""Private. Practice problems, and the judge of their solutions.

The judge's own process has NumPy and holds the answers. A submission runs in `child`, with PyTorch.
"""


class Misuse(Exception):
    """The command was wrong, so there is no verdict."""


class Cancelled(Exception):
    """The user stopped the judging, so there is no verdict."""
