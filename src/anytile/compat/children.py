"""Makes the Python processes that this one starts install anytile too."""

import os

STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")


def inherit() -> None:
    """Puts our `sitecustomize` first on PYTHONPATH, where every kind of child finds it."""
    paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if paths[0] != STARTUP:
        os.environ["PYTHONPATH"] = os.pathsep.join([STARTUP, *paths] if any(paths) else [STARTUP])
