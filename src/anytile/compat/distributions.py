"""What `importlib.metadata` finds under the name of an alias."""

from importlib.metadata import Distribution
from pathlib import Path
from typing import Any

from anytile import triton


class TritonDistribution(Distribution):
    def read_text(self, filename: str) -> str | None:
        return f"Name: triton\nVersion: {triton.__version__}\n" if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Path:
        return Path(triton.__file__).parents[1] / path
