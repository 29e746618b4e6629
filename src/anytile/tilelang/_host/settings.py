"""Switches of the original that scripts set, and that have no effect here."""

from typing import Any


def enable_cache() -> None:
    """Has no effect: the cache is keyed by a kernel's IR, so it is never stale."""


def disable_cache() -> None:
    """Has no effect: the cache is keyed by a kernel's IR, so it is never stale."""


def set_log_level(level: Any) -> None:
    """Has no effect, as nothing is logged."""
