"""Keeps compiled kernels on disk, in ANYTILE_CACHE_DIR or the user's cache folder.

The cache is disposable: an entry that cannot be read or written costs a compilation.

Entries are spread over 256 folders, each with its share of the limit. So a writer keeps the whole
cache within that limit by looking at one small folder.
"""

import hashlib
import os
import pickle
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

import llvmlite

import anytile

T = TypeVar("T")

_FOLDER_BYTES = (1 << 30) // 256
_DISK_BLOCK = 4096
_ABANDONED_SECONDS = 3600  # a draft this old has lost its writer
_OWN_NAME = re.compile(r"[0-9a-f]{64}(?P<draft>\.[0-9a-f]{16})?")
_DIGEST_SIZE = hashlib.sha256().digest_size
# Those that shape the code made from an IR. The interpreter evaluates the GPU's static indices.
_COMPILER_PACKAGES = (
    "ir",
    "interpreter",
    "numerics",
    "passes",
    "compiler",
    "llvm",
    "cpu",
    "gpu",
    "cuda",
    "check",
    "profiler",
)


def _root() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(os.environ.get("ANYTILE_CACHE_DIR") or Path(home, "anytile")))


@cache
def compiler_identity() -> str:
    """Holds the source files' times and sizes too, as a checkout changes without a new version."""
    root = Path(anytile.__file__).parent
    files = [path.stat() for name in _COMPILER_PACKAGES for path in (root / name).rglob("*.py")]
    stamps = sorted((file.st_mtime_ns, file.st_size) for file in files)
    return f"{anytile.__version__} {llvmlite.__version__} {stamps}"


def remembered(key: str, make: Callable[[], T]) -> T:
    text = (compiler_identity() + key).encode(errors="backslashreplace")
    name, root = hashlib.sha256(text).hexdigest(), _root()
    path = root / name[:2] / name
    with suppress(OSError):
        entry = path.read_bytes()
        if _seal(name, data := entry[_DIGEST_SIZE:]) == entry[:_DIGEST_SIZE]:
            with suppress(OSError):
                os.utime(path)  # the entries that were used longest ago go first
            return pickle.loads(data)
    made = make()
    data = pickle.dumps(made)
    with suppress(OSError):
        for folder in (root, path.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _make_room(path.parent, _DIGEST_SIZE + len(data))
        _write_atomically(path, _seal(name, data) + data)
    return made


def _seal(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + data).digest()


def _write_atomically(path: Path, contents: bytes) -> None:
    draft = path.with_suffix(f".{os.urandom(8).hex()}")
    try:
        draft.write_bytes(contents)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _make_room(folder: Path, size: int) -> None:
    """Other processes may be doing the same. Files that are not the cache's are left alone."""
    files = []
    for path in folder.iterdir():
        if name := _OWN_NAME.fullmatch(path.name):
            with suppress(OSError):
                status = path.stat()
                files.append((status.st_mtime, status.st_size, bool(name["draft"]), path))
    for last_used, file_size, is_draft, path in sorted(files, reverse=True):
        size += file_size + -file_size % _DISK_BLOCK
        if size > _FOLDER_BYTES or (is_draft and time.time() - last_used > _ABANDONED_SECONDS):
            with suppress(OSError):
                path.unlink()
