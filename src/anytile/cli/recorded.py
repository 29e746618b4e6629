"""Runs a program for `anytile check --html`, and leaves its profile in a file.

python -m anytile.cli.recorded FILE (--module | --script) NAME ARGS
"""

import os
import pickle
import sys
from pathlib import Path

from anytile import profiler
from anytile.explain.session import run_program

if __name__ == "__main__":
    (_, path, kind, *argv), owner = sys.argv, os.getpid()
    with profiler.recording(draws=True) as recorder:
        status = run_program(argv, kind == "--module")
    if os.getpid() == owner:  # and not a fork of the program
        Path(path).write_bytes(pickle.dumps(profiler.summarise(recorder)))
    sys.exit(status)
