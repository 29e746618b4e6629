"""Writes quantities for people, to three digits. What was not measured is a dash."""

from collections.abc import Sequence

_PREFIXES = "", "k", "M", "G", "T", "P"


def _scaled(value: float | None, units: Sequence[str]) -> str:
    if value is None:
        return "-"
    power = 0
    while value >= 999.5 * 1000**power and power < len(units) - 1:
        power += 1
    value /= 1000**power
    return f"{f'{value:.3g}' if value < 999.5 else f'{value:,.0f}'} {units[power]}".rstrip()


def in_bytes(count: float | None) -> str:
    return _scaled(count, [f"{x}B" for x in _PREFIXES])


def in_count(count: float | None) -> str:
    return _scaled(count, _PREFIXES)


def in_seconds(seconds: float | None) -> str:
    return _scaled(seconds and seconds * 1e6, ("us", "ms", "s"))


def percent(share: float | None) -> str:
    if share is None:
        return "-"
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"
