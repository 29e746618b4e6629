"""The runner, on a small made-up checkout with one of everything that can happen."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from conformance import suite as suites

ROOT = Path(__file__).parents[2]

FILES = {
    "suite.py": """
        from pathlib import Path
        from conformance.suite import Suite

        SUITE = Suite(
            "made/up",
            tests=["tests/test_*.py"],
            scripts=["examples/*.py"],
            left_out=["tests/test_left_out.py"],
            stand_ins={"conftest": Path(__file__).with_name("conftest.py")},
            pytest_args=["--flavour", "plain"],
            exclusions={"tests/test_mixed.py::test_sizes[2]": "by name", "*::test_ir": "reads IR"},
            exclude_if=lambda item: "too big" if item.name == "test_sizes[3]" else None,
            upstream_skips=["needs AMD*"],
        )
    """,
    "conftest.py": """
        import pytest

        def pytest_addoption(parser):
            parser.addoption("--flavour")

        @pytest.fixture
        def flavour(request):
            return request.config.getoption("flavour")
    """,
    "up stream/tests/conftest.py": "raise ImportError('private')",
    "up stream/tests/test_left_out.py": "def test_it(): pass",
    "up stream/tests/test_bad_import.py": "import absent",
    "up stream/tests/test_crash_on_import.py": "import os; os.abort()",
    "up stream/tests/test_many.py": """
        import os, pytest

        @pytest.mark.parametrize("n", range(20))
        def test_many(n):
            with open("processes", "a") as file:
                print(os.getpid(), file=file)
    """,
    "up stream/tests/test_mixed.py": """
        import ctypes, sys, pytest

        @pytest.fixture
        def spoilt():
            yield
            raise OSError("in teardown")

        def test_passes(flavour):
            assert flavour == "plain" and "anytile.compat" in sys.modules
        def test_fails(): raise ValueError("the \\x1b[red] reason")
        def test_crashes(): ctypes.string_at(0)
        def test_hangs(): ctypes.PyDLL(None).sleep(600)
        def test_teardown(spoilt): pass
        def test_skips(): pytest.skip("needs CUDA")
        def test_skips_upstream(): pytest.skip("needs AMD hardware")
        def test_xfails(): pytest.xfail("known")
        def test_ir(): assert False
        def test_ir_free(): pass
        @pytest.mark.parametrize("n", [1, 2, 3])
        def test_sizes(n): assert n == 1
    """,
    "up stream/examples/good.py": "import sys; sys.exit(__name__ != '__main__')",
    "up stream/examples/bad.py": "raise SystemExit(3)",
}


@pytest.fixture
def conformance(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(text))

    def run(*options):
        output = tmp_path / "output"
        arguments = [tmp_path / "suite.py", tmp_path / "up stream", "--output", output, *options]
        done = subprocess.run(
            [sys.executable, "-m", "conformance", *arguments],
            cwd=ROOT,
            capture_output=True,
            text=True,
            timeout=120,
        )
        results = output / "results.json"
        return done, json.loads(results.read_text()) if results.exists() else None

    return run


def test_every_outcome_is_counted_and_explained(conformance, tmp_path):
    done, results = conformance("--workers", "2", "--timeout", "4")
    mixed = {
        "passes": ["passed", ""],
        "fails": ["failed", "ValueError: the \x1b[red] reason"],
        "crashes": ["crashed", "the process ended with status -11"],
        "hangs": ["crashed", "still running after 4 s"],
        "teardown": ["failed", "OSError: in teardown"],
        "skips": ["skipped", "needs CUDA"],
        "skips_upstream": ["excluded", "skips on an H100 too: needs AMD hardware"],
        "xfails": ["skipped", "known"],
        "ir": ["excluded", "reads IR"],
        "ir_free": ["passed", ""],
        "sizes[1]": ["passed", ""],
        "sizes[2]": ["excluded", "by name"],
        "sizes[3]": ["excluded", "too big"],
    }
    assert results == {
        "examples/bad.py::main": ["failed", "SystemExit: 3"],
        "examples/good.py::main": ["passed", ""],
        "tests/test_bad_import.py": ["failed", "ModuleNotFoundError: No module named 'absent'"],
        "tests/test_crash_on_import.py": ["crashed", "the process ended with status -6"],
        **{f"tests/test_many.py::test_many[{n}]": ["passed", ""] for n in range(20)},
        **{f"tests/test_mixed.py::test_{name}": verdict for name, verdict in mixed.items()},
    }
    assert done.returncode == 1 and "\x1b" not in done.stdout
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert "tests/test_mixed.py 3 2 2 2 4" in lines
    assert "made/up: collected 37, excluded 4, passed 24 of 33 (72.7%)" in lines
    assert "in test_hangs" in (tmp_path / "output/failures.txt").read_text()
    assert len(set((tmp_path / "up stream/processes").read_text().split())) == 2


def test_a_sample_depends_on_its_seed_alone(conformance):
    runs = [conformance("--file", "many", "--sample", "5", "--seed", seed) for seed in "112"]
    first, again, other = (results for _, results in runs)
    assert len(first) == 5 and first == again != other
    assert runs[0][0].returncode == 0


def test_a_librarys_pass_needs_a_launch_and_its_faults_run_again(conformance, tmp_path):
    suite = """
        from conformance.libraries import larger_than
        from conformance.suite import Suite

        SUITE = Suite(
            "made/up",
            tests=["test_library.py"],
            exclude_if=larger_than(20),
            excluded_outcomes={"ImportError: no C++": "needs C++"},
            needs_launch=True,
        )
    """
    tests = """
        import os, numpy as np, pytest, triton, triton.language as tl

        @triton.jit
        def clear(x):
            tl.store(x, 0)

        @pytest.mark.parametrize("n, shape", [(2, (2, 5)), (3, (2, 5))])
        def test_launches(n, shape):
            clear[(1,)](np.ones(1))
            assert os.path.exists("mended")
        def test_idle(): assert not os.path.exists("mended")
        def test_native(): raise ImportError("no C++ here")
    """
    (tmp_path / "suite.py").write_text(textwrap.dedent(suite))
    (tmp_path / "up stream/test_library.py").write_text(textwrap.dedent(tests))
    done, results = conformance()
    assert [x for x, _ in results.values()] == ["idle", "failed", "excluded", "excluded"]
    (tmp_path / "up stream/mended").touch()
    done, results = conformance("--again")
    assert [x for x, _ in results.values()] == ["idle", "passed", "excluded", "excluded"]
    assert done.returncode == 0 and "passed 1 of 1" in done.stdout


def test_an_interrupted_run_reports_what_it_reached(conformance, tmp_path):
    text = """
        import os, signal, time
        def test_first(): pass
        def test_interrupts(): os.kill(os.getppid(), signal.SIGINT); time.sleep(60)
        def test_last(): pass
    """
    (tmp_path / "up stream/tests/test_cut.py").write_text(textwrap.dedent(text))
    done, results = conformance("--file", "cut")
    assert [outcome for outcome, _ in results.values()] == ["passed", "pending", "pending"]
    assert done.returncode == 1 and "passed 1 of 3" in done.stdout
    assert "did not finish: 2" in done.stdout


def test_the_wrong_checkout_is_refused(conformance, tmp_path):
    (tmp_path / "up stream/examples").rename(tmp_path / "elsewhere")
    done, results = conformance()
    assert done.returncode == 2 and "examples/*.py" in done.stderr and results is None


def test_a_triton_case_that_also_reads_ir_keeps_its_check_of_numbers(conformance, tmp_path):
    suite = """
        from conformance.suite import Suite
        from conformance.suites.triton import _check_numbers_alone

        SUITE = Suite("made/up", tests=["test_loops.py"])
    """
    tests = """
        import numpy as np, pytest, triton, triton.language as tl

        @pytest.mark.parametrize("expected", [7, 8])
        def test_tl_range_fuse(expected):
            @triton.jit
            def kernel(out):
                tl.store(out, 7)

            out = np.zeros(1, np.int32)
            compiled = kernel[(1,)](out)
            ttgir = compiled.asm["ttgir"]
            assert "scf.for" in ttgir
            assert out[0] == expected, "wrong number"
    """
    (tmp_path / "suite.py").write_text(textwrap.dedent(suite))
    (tmp_path / "up stream/test_loops.py").write_text(textwrap.dedent(tests))
    _, results = conformance()
    assert list(results.values()) == [["passed", ""], ["failed", "AssertionError: wrong number"]]


@pytest.mark.parametrize("file", sorted(suites.SUITES.glob("*.py")), ids=lambda file: file.stem)
def test_each_suite_loads_and_gives_its_reasons(file):
    suite = suites.load(file).SUITE
    assert (suite.tests or suite.scripts) and all(suite.exclusions.values())
