"""A child that is forked at any moment of another thread's first launch can launch too."""

import os
import subprocess
import sys
import threading
import time

import pytest

from anytile import forks

pytestmark = [pytest.mark.posix, pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")]

# It prints each import, and each call of LLVM, that a fork would not wait for.
_SCRIPT = """
import os, sys, threading
import numpy as np
from anytile import forks, runtime
from tests.runtime import test_arguments, test_autotune

def launch():
    for each in test_arguments.LAUNCHES.values():
        each(np.ones(1, np.float32), np.zeros(1, np.float32))

def work():
    launch()
    for make in test_autotune.in_triton, test_autotune.in_tilelang, test_autotune.in_cutile:
        make()(test_autotune.zeros())
    for way in runtime.checking(), runtime.interpreting("1"), runtime.interpreting("cuda"):
        with way:
            launch()

class Finder:
    def find_spec(self, name, path, target=None):
        if threading.get_ident() not in forks._working:
            print("imported", name)

def in_llvm():
    if threading.get_ident() not in forks._working:
        print("LLVM ran")

from llvmlite.binding import ffi
ffi.register_lock_callback(in_llvm, lambda: None)
sys.meta_path.insert(0, Finder())
work()
sys.stdout.flush()
os._exit(0)
"""

_FORKING = """
import os, signal, threading, time
import numpy as np
from tests.runtime.test_arguments import LAUNCHES

def launch():
    LAUNCHES["triton"](np.ones(1, np.float32), out := np.zeros(1, np.float32))
    return out == 1

thread, children = threading.Thread(target=launch), []
thread.start()
while thread.is_alive() and len(children) < 4:
    time.sleep(0.015)
    if not (pid := os.fork()):
        signal.alarm(60)
        os._exit(0 if launch() else 1)
    children.append(pid)
print({os.waitpid(pid, 0)[1] for pid in children})
"""


def output_of(script, tmp_path):
    command = sys.executable, "-W", "ignore::DeprecationWarning", "-c", script
    root, environment = os.path.dirname(os.path.dirname(__file__)), dict(os.environ)
    environment["ANYTILE_CACHE_DIR"] = str(tmp_path)
    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_children_forked_during_a_first_launch_can_launch(tmp_path):
    assert output_of(_FORKING, tmp_path) == "{0}\n"


def test_every_import_and_call_of_llvm_delays_forks(tmp_path):
    assert output_of(_SCRIPT, tmp_path) == ""


def succeeds_in_a_child(function):
    if not (pid := os.fork()):
        os._exit(0 if function() else 1)
    return os.waitpid(pid, 0)[1] == 0


def test_a_fork_waits_for_other_threads_but_not_for_its_own():
    entered, finished = threading.Event(), []

    def work():
        with forks.delayed():
            entered.set()
            time.sleep(0.1)
            with forks.delayed():
                finished.append(True)

    threading.Thread(target=work).start()
    entered.wait()
    with forks.delayed():
        assert succeeds_in_a_child(lambda: finished)


def test_threads_that_work_in_turn_do_not_put_a_fork_off():
    deadline, stop = time.monotonic() + 30, threading.Event()

    def work():
        while not stop.is_set() and time.monotonic() < deadline:
            with forks.delayed():
                time.sleep(0.01)

    for _ in range(8):
        threading.Thread(target=work).start()
    assert succeeds_in_a_child(lambda: time.monotonic() < deadline)
    stop.set()
