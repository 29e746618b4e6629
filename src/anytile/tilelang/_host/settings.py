"""Switches of the original that scripts set, and that have no effect here."""


def enable_cache() -> None:
    """Has no effect: the cache is keyed by all that a kernel reads, so it is never stale."""


def disable_cache() -> None:
    """Has no effect: the cache is keyed by all that a kernel reads, so it is never stale."""


def set_log_level(level: object) -> None:
    """Has no effect, as nothing is logged."""
