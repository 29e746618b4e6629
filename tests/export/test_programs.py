"""`anytile export`, and programs that are linked with what it writes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.export.harness import needs_gcc

pytestmark = needs_gcc
HERE = Path(__file__).parent
STRICT = "-Wall", "-Wextra", "-Werror", "-pedantic"


def export(*arguments):
    command = [sys.executable, "-m", "anytile", "export", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def shipped(folder, *options):
    done = export(HERE / "shipped.py", folder, "-o", folder / "the kernels", *options)
    assert not done.returncode, done.stderr
    return folder / "the kernels"


def output_of(folder, *command, threads="3"):
    given, environment = (folder / "input").read_bytes(), os.environ | {"OMP_NUM_THREADS": threads}
    return subprocess.run(
        command, input=given, stdout=subprocess.PIPE, env=environment, check=True
    ).stdout


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    return shipped(tmp_path_factory.mktemp("export"))


@pytest.mark.parametrize("compiler", [("gcc", "-std=c11"), ("g++", "-xc++")], ids=["C", "C++"])
def test_a_program_gets_the_launches_own_bits(kernels, compiler):
    if not shutil.which(compiler[0]):
        pytest.skip(f"needs {compiler[0]}")
    folder, rest = kernels.parent, ("-xnone", kernels / "shipped.o", "-pthread", "-lm")
    command = [*compiler, *STRICT, "-I", kernels, HERE / "caller.c", *rest, "-o", folder / "main"]
    subprocess.run(command, check=True)
    for threads in ("1", "3", ""):
        got = output_of(folder, folder / "main", threads=threads)
        assert got == (folder / "expected").read_bytes()


@pytest.mark.long
def test_cmake_finds_a_name_with_capitals(tmp_path):
    kernels = shipped(tmp_path, "--name", "Mine")
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.17)\nproject(caller C)\nfind_package(Mine REQUIRED)\n"
    )
    subprocess.run(["cmake", f"-DMine_DIR={kernels}", "."], cwd=tmp_path, check=True)


@pytest.mark.long
def test_cmake_finds_and_links_it(kernels, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.17)\nproject(caller C)\nfind_package(shipped REQUIRED)\n"
        f'add_executable(main "{HERE}/caller.c")\ntarget_link_libraries(main shipped::kernels)\n'
    )
    subprocess.run(["cmake", f"-Dshipped_DIR={kernels}", "."], cwd=tmp_path, check=True)
    subprocess.run(["cmake", "--build", "."], cwd=tmp_path, check=True)
    assert (
        output_of(kernels.parent, tmp_path / "main") == (kernels.parent / "expected").read_bytes()
    )


@pytest.mark.long
def test_aarch64_gives_the_same_bits_under_qemu(tmp_path):
    kernels, program = shipped(tmp_path, "--target", "aarch64"), tmp_path / "main"
    rest = HERE / "caller.c", kernels / "shipped.o", "-pthread", "-lm", "-o", program
    subprocess.run(["aarch64-linux-gnu-gcc", "-static", "-I", kernels, *rest], check=True)
    assert output_of(tmp_path, "qemu-aarch64", program) == (tmp_path / "expected").read_bytes()


def test_a_host_is_not_ignored_for_a_cpu(tmp_path):
    done = export(HERE / "shipped.py", tmp_path, "-o", tmp_path / "out", "--host", "arm64")
    assert done.returncode and "--target aarch64" in done.stderr


def test_nothing_is_written_over_a_users_file_or_for_a_failed_program(tmp_path):
    (script := tmp_path / "mine.py").write_text("raise SystemExit(3)")
    assert export(script, "-o", tmp_path / "out").returncode == 3
    (tmp_path / "mine.h").write_text("int mine;")
    assert "mine.h is in the way" in export(script, "-o", tmp_path).stderr
    assert sorted(x.name for x in tmp_path.iterdir()) == ["mine.h", "mine.py"]
