import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from anytile import llvm, system
from tests.support.interrupting import INTERRUPTIBLE, press_ctrl_c


def test_every_function_that_generated_code_may_call_is_found():
    names = [*llvm.C_LIBRARY, *(x for x in system.NATIVES if isinstance(x, str))]
    assert [name for name in names if not system.address_of(name)] == []
    assert system.address_of("not_anywhere") is None


def test_memory():
    assert 1 << 28 < system.physical_memory() < 1 << 46
    with system.reserve(1 << 28) as mapping:
        mapping[-1] = 1
        assert mapping[-2:] == b"\0\1"


def test_a_lock_keeps_others_waiting(tmp_path):
    (path := tmp_path / "count").write_text("0")

    def increment(_):
        with path.open("rb") as file, system.locked(file):
            count = int(path.read_text())
            time.sleep(0.005)
            path.write_text(str(count + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment, range(12)))
    assert path.read_text() == "12"


def test_the_folders_follow_the_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", "")
    assert system.cache_home() == tmp_path
    assert system.data_home().is_absolute() and system.data_home() != tmp_path


WAITS = """
import sys, time
try:
    print("ready", flush=True)
    for _ in range(6000):  # Python misses a signal that comes just before a sleep, until it ends.
        time.sleep(0.01)
except KeyboardInterrupt:
    sys.exit(7)
"""


def in_place_of_a_launcher():
    launcher = "import sys; from anytile.system.processes import become; become(sys.argv[1:])"
    command = [sys.executable, "-c", launcher, sys.executable, "-c", WAITS]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **INTERRUPTIBLE)
    assert process.stdout.readline() == "ready\n"
    return process


def test_the_program_decides_what_ctrl_c_means():
    with in_place_of_a_launcher() as process:
        press_ctrl_c(process)
        assert process.wait(30) == 7


def test_the_program_does_not_outlive_its_launcher():
    with in_place_of_a_launcher() as process:
        process.kill()
        assert process.communicate(timeout=30)[0] == ""
