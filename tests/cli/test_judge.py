import subprocess
import sys

import pytest
from typer.testing import CliRunner

from anytile.cli.judge import app
from anytile.judge import catalog


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ANYTILE_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("COLUMNS", "100")


def judge(*words, status=0):
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def status_of(name):
    return next(x.split()[2] for x in judge("list").splitlines() if x.startswith(f"{name} "))


@pytest.mark.torch
def test_from_the_starter_to_the_plan(tmp_path):
    assert status_of("masked-gelu") == "new" and "Next: Vector add" in judge("plan")
    judge("start", "masked-gelu")
    assert status_of("masked-gelu") == "started"
    assert "Rejected: unwritten result" in judge("submit", "masked-gelu", status=1)
    assert "once yours is accepted" in judge("solution", "masked-gelu", status=2)
    assert status_of("masked-gelu") == "attempted"
    solution = str(catalog.find("masked-gelu").solution("triton"))
    output = judge("submit", "masked-gelu", solution, "--time-limit", "120")
    for words in ("Accepted", " ms", "measured memory speed", "PyTorch", "our solution"):
        assert words in output
    assert status_of("masked-gelu") == "solved"
    assert "ct.kernel" in judge("solution", "masked-gelu", "-l", "cutile")
    first, second = judge("history").splitlines()[1:3]
    assert "unwritten result" in first and "accepted" in second and " ms on the " in second
    assert judge("history", "masked-gelu", "1") == (tmp_path / "solution.py").read_text()
    assert "submitted nothing" in judge("history", "row-sum")
    assert "1 of 20 solved" in (plan := judge("plan")) and "Elementwise (1 of 3)" in plan


@pytest.mark.torch
def test_run_shows_expected_beside_actual(tmp_path):
    source = catalog.find("row-sum").solution("triton").read_text()
    judge("start", "row-sum", "mine.py")
    (tmp_path / "mine.py").write_text(source + "    print('\\x1b[2J')\n")
    output = judge("run", "row-sum", "--x", "[[1, 2], [3, -9]]", "dtype=bfloat16")
    assert ["out[1]", "-6", "-6"] in [line.split() for line in output.splitlines()]
    assert "\\x1b[2J" in output and "\x1b" not in output
    assert status_of("row-sum") == "started"


@pytest.mark.long
@pytest.mark.torch
def test_run_tries_every_example():
    judge("start", "row-sum", "mine.py", "--language", "cutile")
    assert "Passed 0 of 3" in judge("run", "row-sum", "mine.py", status=1)


@pytest.mark.parametrize("problem", catalog.problems(), ids=lambda problem: problem.name)
def test_show(problem):
    output = judge("show", problem.name)
    for words in (problem.title, problem.signature, "Example 2", "Constraints", *problem.similar):
        assert words in output
    assert problem.hints[0][:30] not in output


def test_hints_come_one_at_a_time():
    for number in (1, 2, 3, 3):
        output = judge("hint", "row-sum")
        assert f"Hint {number} of 3" in output and output.count("Hint") == 1
    assert "Hint 1 of 3" in judge("hint", "row-sum", "1")


def test_start_never_overwrites(tmp_path):
    (tmp_path / "solution.py").write_text("mine")
    assert "exists already" in judge("start", "row-sum", status=2)
    assert (tmp_path / "solution.py").read_text() == "mine"


@pytest.mark.posix
def test_start_follows_no_link(tmp_path):
    (tmp_path / "link.py").symlink_to(tmp_path / "absent.py")
    judge("start", "row-sum", "link.py", status=2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("show rowsum", "did you mean row-sum"),
        ("show Row_Sum", "did you mean row-sum?"),
        ("show softmax", "did you mean row-softmax or online-softmax?"),
        ("hint row-sum 4", "hints 1 to 3"),
        ("start row-sum --language cuda", "triton, cutile, tilelang"),
        ("start row-sum absent/a.py", "cannot write"),
        ("submit row-sum absent.py", "no file"),
        ("submit row-sum .", "no file"),
        ("submit ../row-sum .", "no problem"),
        ("submit", "PROBLEM"),
        ("submit row-sum", "no file to read at solution.py"),
        ("history row-sum 1", "no submission 1"),
        (f"run row-sum {__file__} tile_size=48", "tile_size must be"),
    ],
)
def test_misuse_exits_with_2(words, message):
    assert message in judge(*words.split(), status=2)


def test_another_problems_file_is_not_the_default(tmp_path):
    judge("start", "row-sum")
    assert "was written for row-sum" in judge("submit", "argmax", status=2)
    (tmp_path / "solution.py").rename(tmp_path / "row_sum.py")
    judge("start", "argmax")
    assert "was written for argmax" in judge("submit", "row-sum", status=2)
    assert status_of("row-sum") == status_of("argmax") == "started"


def test_a_long_submission_is_refused(tmp_path):
    (tmp_path / "solution.py").write_text("#" * 300_000)
    assert "at most 256 KiB" in judge("submit", "row-sum", status=2)


def _python(script, *words):
    return subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)


@pytest.mark.parametrize("words", ["list", "plan", "show argmax", "hint argmax", "start argmax"])
def test_reading_loads_nothing_heavy(words):
    script = "import sys; sys.modules.update(torch=None, numpy=None); import anytile.cli as cli"
    result = _python(f"{script}; cli.main()", "judge", *words.split())
    assert result.returncode == 0, result.stderr


def test_without_nicegui_it_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "nicegui", None)
    assert "anytile[serve]" in judge("serve", status=2)


def test_without_pytorch_it_names_the_extra():
    script = "import sys; sys.modules['torch'] = None; import anytile.cli as cli; cli.main()"
    result = _python(script, "judge", "submit", "row-sum", __file__)
    assert result.returncode == 2 and "anytile[judge]" in result.stderr
