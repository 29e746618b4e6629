"""Installs anytile as Python starts, in any process that has this folder on its PYTHONPATH."""

import os
import sys


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [path for path in sys.path if os.path.abspath(path) != here]
    if sys.version_info < (3, 11):  # noqa: UP036 (a child may be any Python on the machine)
        return
    # The parent's anytile, even if it was found through the parent's working directory.
    sys.path.insert(0, os.path.normpath(os.path.join(here, "..", "..", "..")))
    try:
        import anytile
    finally:
        del sys.path[0]
    from anytile.compat import tracebacks

    anytile.install()
    tracebacks.install()


def _run_the_shadowed_module() -> None:
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


_start()
_run_the_shadowed_module()
