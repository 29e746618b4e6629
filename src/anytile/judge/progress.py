"""Keeps what the user has done, in one JSON file in their data folder.

Every access holds a lock that dies with its process, and the file is only ever replaced whole.
"""

import fcntl
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from anytile.errors import say

FORMAT = 1


@dataclass
class Record:
    started: bool = False
    hints: int = 0
    submissions: int = 0
    solved: bool = False

    @property
    def status(self) -> str:
        if self.solved:
            return "solved"
        return "attempted" if self.submissions else "started" if self.started else "new"


class _NewerFormat(Exception):
    pass


def path() -> Path:
    home = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    return Path(os.environ.get("ANYTILE_DATA_DIR") or Path(home, "anytile"), "progress.json")


def load() -> dict[str, Record]:
    if os.path.exists(path()):
        with _carrying_on("cannot be read"), _locked():
            return _read()
    return {}


def update(problem: str, change: Callable[[Record], None]) -> Record:
    """Gives the changed record, even if it could not be saved."""
    record = None
    with _carrying_on("was not saved"), _locked():
        records = _read()
        change(record := records.setdefault(problem, Record()))
        _write(records)
    if record is None:
        change(record := Record())
    return record


@contextmanager
def _carrying_on(consequence: str) -> Iterator[None]:
    """A verdict matters more than its record, so trouble here is only a message."""
    try:
        yield
    except (OSError, _NewerFormat) as error:
        say(f"your progress {consequence}: {error}")


@contextmanager
def _locked() -> Iterator[None]:
    path().parent.mkdir(parents=True, exist_ok=True)
    with open(path().with_suffix(".lock"), "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _read() -> dict[str, Record]:
    try:
        return _parse(json.loads(path().read_bytes()))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        descriptor, aside = tempfile.mkstemp(".json", "progress.damaged-", path().parent)
        os.close(descriptor)
        os.replace(path(), aside)
        say(f"{path()} is damaged, so progress starts afresh; the old file is now {aside}")
        return {}


def _parse(document: Any) -> dict[str, Record]:
    if type(version := document["format"]) is not int or version < 1:
        raise ValueError(version)
    if version > FORMAT:
        raise _NewerFormat(f"{path()} has format {version}, which needs a newer anytile")
    records = {name: Record(**fields) for name, fields in document["problems"].items()}
    blank = asdict(Record())
    for record in records.values():
        if any(type(x) is not type(blank[key]) or x < 0 for key, x in asdict(record).items()):
            raise ValueError(record)
    return records


def _write(records: dict[str, Record]) -> None:
    document = {"format": FORMAT, "problems": {k: asdict(x) for k, x in records.items()}}
    # The lock makes one name enough, so drafts of killed writers do not pile up.
    draft = path().with_suffix(".draft")
    with open(draft, "w", encoding="utf-8") as file:
        json.dump(document, file, indent=2)
        file.flush()
        os.fsync(file.fileno())
    os.replace(draft, path())
