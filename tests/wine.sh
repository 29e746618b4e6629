#!/usr/bin/env bash
# Runs Windows' Python from .venv-windows under Wine. `make test-windows` sets it up.
home=$(cd "$(dirname "$0")/.." && pwd)/.venv-windows
python="Z:${home//\//\\}\\python"
export WINEPREFIX=$home/prefix WINEDEBUG=-all WINEPATH="$python;$python\\Library\\bin"
# The C and C++ runtimes that come with that Python, in place of Wine's. If the two kinds are mixed,
# each error that PyTorch throws corrupts the heap. No debugger waits at a crash.
export WINEDLLOVERRIDES='ucrtbase,vcruntime140,vcruntime140_1,msvcp140,concrt140=n;winedbg.exe=d'
export KMP_AFFINITY=disabled # PyTorch's OpenMP would ask about NUMA, which Wine cannot answer
# A Windows program cannot use a Unix file or terminal as it would its own, but it can use a pipe.
set -o pipefail
: | wine "$home/python/python.exe" "$@" 2>&1 | cat
