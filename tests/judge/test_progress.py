import json
import subprocess
import sys
from pathlib import Path

import pytest

from anytile.judge import progress

COUNT = """
from anytile.judge import progress
def count(record):
    record.submissions += 1
"""


def solve(record):
    record.solved = True


def test_it_is_kept_with_a_format_version(data_folder):
    assert progress.load() == {} and not data_folder.exists()
    progress.update("row-sum", solve)
    assert progress.load()["row-sum"].status == "solved"
    assert json.loads(progress.path().read_text())["format"] == 2


# As released. Every later version must read this, so never change it.
VERSION_1 = """{
  "format": 1,
  "problems": {
    "row-sum": {"started": true, "hints": 2, "submissions": 3, "solved": true},
    "argmax": {"started": false, "hints": 0, "submissions": 1, "solved": false},
    "a-problem-of-another-release": {"started": true, "hints": 1, "submissions": 0, "solved": false}
  }
}"""


def test_a_version_1_file_is_migrated_whole(data_folder, capsys):
    data_folder.mkdir()
    (file := data_folder / "progress.json").write_text(VERSION_1)
    found = [(x.status, x.hints, x.submissions) for x in progress.load().values()]
    assert found == [("solved", 2, 3), ("attempted", 0, 1), ("started", 1, 0)]
    assert file.read_text() == VERSION_1  # Reading it leaves it to the older release.
    entry = progress.Submission(1_800_000_000, "accepted", progress.keep_source(b"text"))

    def submit(record):
        record.history.append(entry)
        record.drafts["triton"] = "é\ud800"

    progress.update("argmax", submit)
    migrated = json.loads(file.read_text())
    assert migrated["format"] == 2
    for name, fields in json.loads(VERSION_1)["problems"].items():
        assert migrated["problems"][name].items() >= fields.items()
    record = progress.record_of("argmax")
    assert record.history == [entry] and record.drafts == {"triton": "é\ud800"}
    assert progress.source_of(entry) == "text"
    assert not capsys.readouterr().err


@pytest.mark.posix
def test_where_it_is_kept(monkeypatch):
    monkeypatch.delenv("ANYTILE_DATA_DIR")
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setenv("XDG_DATA_HOME", "")
    assert str(progress.path()) == "/home/me/.local/share/anytile/progress.json"
    monkeypatch.setenv("XDG_DATA_HOME", "/data")
    assert str(progress.path()) == "/data/anytile/progress.json"


def test_judges_at_once_lose_nothing():
    script = COUNT + "for _ in range(40): progress.update('row-sum', count)"
    writers = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(3)]
    assert [writer.wait(120) for writer in writers] == [0, 0, 0]
    assert progress.load()["row-sum"].submissions == 120


def test_a_kill_in_mid_write_loses_only_that_write(capsys):
    progress.update("row-sum", solve)
    script = f"""{COUNT}
import os
def die(descriptor):
    os.ftruncate(descriptor, 20)
    os.kill(os.getpid(), 9)
os.fsync = die
progress.update("row-sum", count)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode in (-9, 9)
    progress.update("argmax", solve)
    assert progress.load() == dict.fromkeys(["row-sum", "argmax"], progress.Record(solved=True))
    assert not capsys.readouterr().err


DAMAGE = [
    b"",
    b'{"format": 1, "problems": {"row-',
    b"\xff\x00\xfe",
    b"[]",
    b"[" * 100_000,
    b'{"format": "1", "problems": {}}',
    b'{"format": 0, "problems": {}}',
    b'{"format": 1, "problems": []}',
    b'{"format": 1, "problems": {"row-sum": {"hints": "two"}}}',
    b'{"format": 1, "problems": {"row-sum": {"hints": -1}}}',
    b'{"format": 2, "problems": {"row-sum": {"drafts": {"triton": 1}}}}',
    b'{"format": 2, "problems": {"a": {"history": [{"time": 1, "verdict": "", "source": ".."}]}}}',
]


def test_each_damaged_file_is_set_aside(data_folder, capsys):
    data_folder.mkdir()
    for damage in DAMAGE:
        progress.path().write_bytes(damage)
        progress.update("argmax", solve)
        assert list(progress.load()) == ["argmax"]
        assert "is damaged" in capsys.readouterr().err
    assert {x.read_bytes() for x in data_folder.glob("progress.damaged-*")} == set(DAMAGE)


def test_a_newer_format_is_left_alone(data_folder, capsys):
    data_folder.mkdir()
    progress.path().write_text(text := '{"format": 3, "else": 1}')
    assert progress.update("row-sum", solve).solved and progress.load() == {}
    assert progress.path().read_text() == text and "newer anytile" in capsys.readouterr().err


@pytest.mark.parametrize("obstacle", [Path.mkdir, Path.touch])
def test_a_place_that_cannot_be_written_is_only_a_message(data_folder, capsys, obstacle):
    obstacle(data_folder)
    if data_folder.is_dir():
        progress.path().mkdir()
    assert progress.update("row-sum", solve).solved
    assert "was not saved" in capsys.readouterr().err
