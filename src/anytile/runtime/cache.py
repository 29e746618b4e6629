"""Keeps traces, binaries and timings on disk, in ANYTILE_CACHE_DIR or the user's cache folder.

The cache is disposable: an entry that cannot be read or written costs a compilation.

Entries are spread over 256 folders, each with its share of the limit. So a writer keeps the whole
cache within that limit by looking at one small folder.
"""

import hashlib
import os
import pickle
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar, cast

import llvmlite

import anytile
from anytile import system

T = TypeVar("T")

LIMIT_BYTES = 1 << 30
_FOLDER_BYTES = LIMIT_BYTES // 256
_DISK_BLOCK = 4096
_ABANDONED_SECONDS = 3600  # a draft this old has lost its writer
_OWN_NAME = re.compile(r"[0-9a-f]{64}(?P<draft>\.[0-9a-f]{16})?")
_DIGEST_SIZE = hashlib.sha256().digest_size
_IMPORT_TIME = time.time_ns()


def folder() -> Path:
    named = os.environ.get("ANYTILE_CACHE_DIR")
    return Path(os.path.expanduser(named)) if named else system.cache_home() / "anytile"


def _sources_in(package: str) -> Iterator[os.stat_result]:
    for entry in os.scandir(package):  # in a third of the time of `rglob`
        if entry.name.endswith(".py"):
            yield entry.stat()
        elif entry.name != "__pycache__" and entry.is_dir(follow_symlinks=False):
            yield from _sources_in(entry.path)


@cache
def compiler_identity() -> str:
    """Holds the source files' times and sizes too, as a checkout changes without a new version."""
    files = list(_sources_in(os.path.dirname(anytile.__file__)))
    stamps = sorted((file.st_mtime_ns, file.st_size) for file in files)
    if any(_IMPORT_TIME <= file.st_mtime_ns <= time.time_ns() for file in files):
        return os.urandom(_DIGEST_SIZE).hex()  # the code that is running is not in those files
    versions = anytile.__version__, llvmlite.__version__
    return hashlib.sha256(repr((versions, stamps)).encode()).hexdigest()


def _path_of(key: str) -> Path:
    text = (compiler_identity() + key).encode(errors="backslashreplace")
    name = hashlib.sha256(text).hexdigest()
    return folder() / name[:2] / name


def read(key: str) -> object:
    """None if there is no such entry, or it is damaged."""
    path = _path_of(key)
    with suppress(OSError):
        entry = path.read_bytes()
        if _seal(path.name, data := entry[_DIGEST_SIZE:]) == entry[:_DIGEST_SIZE]:
            with suppress(OSError):
                os.utime(path)  # the entries that were used longest ago go first
            return pickle.loads(data)
    return None


def write(key: str, value: object) -> None:
    path, data = _path_of(key), pickle.dumps(value)
    with suppress(OSError):
        for parent in (path.parent.parent, path.parent):
            parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _make_room(path.parent, _DIGEST_SIZE + len(data))
        _write_atomically(path, _seal(path.name, data) + data)


def remembered(key: str, make: Callable[[], T]) -> T:
    if (value := read(key)) is None:
        write(key, value := make())
    return cast(T, value)


def entries() -> list[Path]:
    """The cache's own files, and no others that are in its folder."""
    paths = folder().glob("[0-9a-f][0-9a-f]/*")
    return [x for x in paths if _OWN_NAME.fullmatch(x.name) and x.name[:2] == x.parent.name]


def _seal(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + data).digest()


def _write_atomically(path: Path, contents: bytes) -> None:
    draft = path.with_suffix(f".{os.urandom(8).hex()}")
    try:
        draft.write_bytes(contents)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _make_room(subfolder: Path, size: int) -> None:
    """Other processes may be doing the same. Files that are not the cache's are left alone."""
    files = []
    for path in subfolder.iterdir():
        if name := _OWN_NAME.fullmatch(path.name):
            with suppress(OSError):
                status = path.stat()
                files.append((status.st_mtime, status.st_size, bool(name["draft"]), path))
    for last_used, file_size, is_draft, path in sorted(files, reverse=True):
        size += file_size + -file_size % _DISK_BLOCK
        if size > _FOLDER_BYTES or (is_draft and time.time() - last_used > _ABANDONED_SECONDS):
            with suppress(OSError):
                path.unlink()
