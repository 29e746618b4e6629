from typer.testing import CliRunner

from anytile.cli import _app
from anytile.runtime import cache


def test_clear_removes_the_entries_and_nothing_else(monkeypatch, tmp_path):
    def run(command):
        done = CliRunner().invoke(_app, ["cache", command])
        assert done.exit_code == 0
        return done.output

    monkeypatch.setenv("ANYTILE_CACHE_DIR", str(folder := tmp_path / "caché"))
    assert "entries  0" in run("info") and "Removed 0" in run("clear")
    for key in "ab":
        cache.write(key, bytes(1000))
    (note := cache.entries()[0].with_name("notes.txt")).touch()
    assert f"folder   {folder}\nentries  2\nsize     2.1 kB" in run("info")
    assert "Removed 2" in run("clear")
    assert list(folder.glob("*/*")) == [note]


def test_a_folder_that_cannot_be_read_is_not_called_empty(monkeypatch, tmp_path):
    (file := tmp_path / "file").touch()
    monkeypatch.setenv("ANYTILE_CACHE_DIR", str(file))
    for command in ("info", "clear"):
        done = CliRunner().invoke(_app, ["cache", command])
        assert done.exit_code and "cannot read the cache's folder" in done.output
