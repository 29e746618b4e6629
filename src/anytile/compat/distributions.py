"""What `importlib.metadata` finds under the name of an alias."""

from importlib.metadata import Distribution
from os import PathLike
from pathlib import Path

from anytile import triton


class TritonDistribution(Distribution):
    def read_text(self, filename: str) -> str | None:
        return f"Name: triton\nVersion: {triton.__version__}\n" if filename == "METADATA" else None

    def locate_file(self, path: str | PathLike[str]) -> Path:
        return Path(triton.__file__).parents[1] / path
