"""`anytile run` behaves as `python` does, with the aliases installed."""

import subprocess
import sys

import pytest

import anytile

REPORT = """
import sys, triton, __main__
print(sys.argv, sys.path[0], __name__, __main__.__file__, triton.__name__)
"""


@pytest.fixture
def command(tmp_path):
    def run(*args):
        return subprocess.run(
            [sys.executable, "-m", "anytile", *args],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run


def test_version(command):
    assert command("--version").stdout == f"anytile {anytile.__version__}\n"


def test_a_script_gets_its_arguments_whatever_its_path_and_line_ends(command, tmp_path):
    script = tmp_path / "où [x] $y" / "mon script.py"
    script.parent.mkdir()
    script.write_text(REPORT, encoding="utf-8-sig", newline="\r\n")
    argv = [str(script), "--help", "-m", "--", "a b", "", "--version", "*", "~", "%PATH%"]
    said = command("run", *argv).stdout
    assert said == f"{argv} {script.parent} __main__ {script} anytile.triton\n"


def test_a_module_gets_its_arguments(command, tmp_path):
    file = tmp_path / "report.py"
    file.write_text(REPORT)
    said = command("run", "-m", "report", "-m", "--help").stdout
    assert said == f"{[str(file), '-m', '--help']} {tmp_path} __main__ {file} anytile.triton\n"


def test_the_exit_status_is_the_scripts(command, tmp_path):
    (tmp_path / "leave.py").write_text("raise SystemExit(7)")
    assert command("run", "leave.py").returncode == 7


@pytest.mark.parametrize("target", [["outer.py"], ["-m", "outer"]])
def test_a_traceback_has_only_the_users_frames(command, tmp_path, target):
    (tmp_path / "outer.py").write_text("import inner")
    (tmp_path / "inner.py").write_text("try:\n import absent\nfinally:\n 1 / 0")
    done = command("run", *target)
    files = [line.split('"')[1] for line in done.stderr.splitlines() if line.startswith("  File")]
    assert files == [str(tmp_path / name) for name in ("inner.py", "outer.py", "inner.py")]
    assert done.returncode == 1 and done.stderr.endswith("ZeroDivisionError: division by zero\n")


@pytest.mark.parametrize("target", [["absent.py"], ["-m", "absent"]])
def test_a_missing_program_is_one_sentence(command, target):
    done = command("run", *target)
    (sentence,) = done.stderr.splitlines()
    assert done.returncode != 0 and target[-1] in sentence


def test_xdist_workers_inherit_the_aliases(command, tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import triton\ndef test_it(): assert triton.__name__ == 'anytile.triton'"
    )
    assert "1 passed" in command("run", "-m", "pytest", "-n", "1").stdout
