"""Keeps what the user has done, in one JSON file in their data folder.

Every access holds a lock that dies with its process, and a file is only ever replaced whole.
The text of each submission lies beside it, so that a long history does not slow every save.
"""

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from anytile import system
from anytile.errors import say
from anytile.judge import Misuse

FORMAT = 2

Complain = Callable[[str], object]


@dataclass
class Submission:
    time: int  # in seconds since 1970
    verdict: str  # "accepted", or the reason for its rejection
    source: str  # the SHA-256 of its text
    device: str = ""  # on which it was timed
    milliseconds: float = 0.0


@dataclass
class Record:
    started: bool = False
    hints: int = 0
    submissions: int = 0  # which counts those from before there was a history too
    solved: bool = False
    file: str = ""  # that `start` wrote last
    language: str = ""  # of the page's editor
    drafts: dict[str, str] = field(default_factory=dict)  # by language
    history: list[Submission] = field(default_factory=list)

    @property
    def status(self) -> str:
        if self.solved:
            return "solved"
        return "attempted" if self.submissions else "started" if self.started else "new"

    @property
    def numbered(self) -> dict[int, Submission]:
        return dict(enumerate(self.history, self.submissions - len(self.history) + 1))


class _NewerFormat(Exception):
    pass


def path() -> Path:
    folder = os.environ.get("ANYTILE_DATA_DIR") or system.data_home() / "anytile"
    return Path(folder, "progress.json")


def load() -> dict[str, Record]:
    if os.path.exists(path()):
        with _carrying_on("cannot be read", say), _locked():
            return _read()
    return {}


def record_of(problem: str) -> Record:
    return load().get(problem, Record())


def update(problem: str, change: Callable[[Record], None], complain: Complain = say) -> Record:
    """Gives the changed record, even if it could not be saved."""
    record = None
    with _carrying_on("was not saved", complain), _locked():
        records = _read()
        change(record := records.setdefault(problem, Record()))
        document = {"format": FORMAT, "problems": {k: asdict(x) for k, x in records.items()}}
        _replace(path(), json.dumps(document, indent=2).encode())
    if record is None:
        change(record := Record())
    return record


def keep_source(text: bytes) -> str:
    """Gives what `Submission.source` holds."""
    digest = hashlib.sha256(text).hexdigest()
    with _carrying_on("lacks this submission's text", say), _locked():
        _source_path(digest).parent.mkdir(exist_ok=True)
        _replace(_source_path(digest), text)
    return digest


def source_of(submission: Submission) -> str:
    try:
        return _source_path(submission.source).read_text("utf-8-sig", "replace")
    except OSError as error:
        raise Misuse(f"the text of that submission cannot be read: {error}") from None


def _source_path(digest: str) -> Path:
    return path().with_name("submissions") / f"{digest}.py"


@contextmanager
def _carrying_on(consequence: str, complain: Complain) -> Iterator[None]:
    """A verdict matters more than its record, so trouble here is only a message."""
    try:
        yield
    except (OSError, _NewerFormat) as error:
        complain(f"your progress {consequence}: {error}")


def _locked() -> FileLock:
    path().parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path().with_suffix(".lock"))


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
    # Format 2 only added fields, so a record of format 1 is migrated by their defaults.
    records = {name: Record(**fields) for name, fields in document["problems"].items()}
    for record in records.values():
        _check_types(record, Record())
        record.history = [Submission(**fields) for fields in asdict(record)["history"]]
        for submission in record.history:
            _check_types(submission, Submission(0, "", ""))
            if not re.fullmatch("[0-9a-f]{64}", submission.source) or submission.time >> 35:
                raise ValueError(submission)
        if any(type(draft) is not str for draft in record.drafts.values()):
            raise ValueError(record)
    return records


def _check_types(found: object, blank: object) -> None:
    for name, value in vars(found).items():
        if type(value) is not type(vars(blank)[name]) or (type(value) is int and value < 0):
            raise ValueError(found)


def _replace(target: Path, content: bytes) -> None:
    # The lock makes one name enough, so the leavings of killed writers do not pile up.
    partial = path().with_suffix(".draft")
    with open(partial, "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    os.replace(partial, target)
