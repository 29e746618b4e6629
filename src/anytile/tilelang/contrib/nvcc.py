"""The compute capability of the GPU, or of the card that is stood in for."""

from anytile.tilelang._host.devices import capability

__all__ = [
    "get_target_arch",
    "get_target_compute_version",
    "have_bf16",
    "have_fp8",
    "have_tma",
    "is_hopper",
    "parse_compute_version",
]


def get_target_compute_version(target: object = None) -> str:
    """Such as "9.0"."""
    major, minor = capability()
    return f"{major}.{minor}"


def parse_compute_version(compute_version: str) -> tuple[int, int]:
    """The major and the minor number."""
    major, minor = compute_version.split(".")[:2]
    return int(major), int(minor)


def get_target_arch(compute_version: str) -> str:
    """Such as "80", or "90a" for an architecture with instructions of its own."""
    major, minor = parse_compute_version(compute_version)
    return f"{major}{minor}{'a' if major >= 9 else ''}"


def have_bf16(compute_version: str) -> bool:
    return parse_compute_version(compute_version) >= (8, 0)


def have_fp8(compute_version: str) -> bool:
    return parse_compute_version(compute_version) >= (8, 9)


def have_tma(target: object = None) -> bool:
    return capability() >= (9, 0)


def is_hopper(target: object = None) -> bool:
    return capability() == (9, 0)
