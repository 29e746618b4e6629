"""`run_script.py SCRIPT ARGS` runs a script with the private modules of `cuda.tile` in place."""

import runpy
import sys

import private_names  # noqa: F401

del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
