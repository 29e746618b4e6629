#!/usr/bin/env bash
# Runs Windows' Python from .venv-windows under Wine. `make test-windows` sets it up.
home=$(cd "$(dirname "$0")/.." && pwd)/.venv-windows
python="Z:${home//\//\\}\\python"
export WINEPREFIX=$home/prefix WINEDEBUG=-all WINEPATH="$python;$python\\Library\\bin"
# Microsoft's own C runtime, which comes with that Python, in place of Wine's.
export WINEDLLOVERRIDES=ucrtbase=n
# A Windows program cannot use a Unix file or terminal as it would its own, but it can use a pipe.
set -o pipefail
: | wine "$home/python/python.exe" "$@" 2>&1 | cat
