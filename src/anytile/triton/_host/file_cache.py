"""Triton's cache of files, in which libraries keep what they have tuned. No kernel is kept here."""

import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from anytile.triton import knobs


class FileCacheManager:
    def __init__(self, key: str, override: bool = False, dump: bool = False) -> None:
        self.key = key
        self.cache_dir = os.path.join(str(knobs.cache.dir), key)

    def has_file(self, filename: str) -> bool:
        return os.path.exists(os.path.join(self.cache_dir, filename))

    def get_file(self, filename: str) -> str | None:
        return os.path.join(self.cache_dir, filename) if self.has_file(filename) else None

    def put(self, data: object, filename: str, binary: bool = True) -> str:
        """No reader sees half of the file."""
        os.makedirs(self.cache_dir, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self.cache_dir, delete=False) as file:
            file.write(data if isinstance(data, bytes) else str(data).encode())
        os.replace(file.name, path := os.path.join(self.cache_dir, filename))
        return path

    def get_group(self, filename: str) -> dict[str, str] | None:
        if (listing := self.get_file(f"__grp__{filename}")) is None:
            return None
        paths = json.loads(Path(listing).read_text())["child_paths"]
        return {name: path for name, path in paths.items() if os.path.exists(path)}

    def put_group(self, filename: str, group: Mapping[str, str]) -> str:
        return self.put(json.dumps({"child_paths": group}), f"__grp__{filename}")


def get_cache_manager(key: str) -> FileCacheManager:
    return FileCacheManager(f"anytile-{quote(key, safe='')}")
