"""The device's compute capability. Without a GPU, the CPU stands in for one of 9.0."""

__all__ = ["get_target_compute_version", "parse_compute_version"]


def get_target_compute_version(target: object = None) -> str:
    """Such as "9.0"."""
    import torch

    major, minor = torch.cuda.get_device_capability() if torch.cuda.is_available() else (9, 0)
    return f"{major}.{minor}"


def parse_compute_version(compute_version: str) -> tuple[int, int]:
    """The major and the minor number."""
    major, minor = compute_version.split(".")[:2]
    return int(major), int(minor)
