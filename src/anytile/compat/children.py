"""Makes the Python processes that this one starts install anytile too."""

import os
from collections.abc import MutableMapping

STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")


def inherit(environment: MutableMapping[str, str] = os.environ) -> None:
    """Puts our `sitecustomize` first on PYTHONPATH, where every kind of child finds it."""
    paths = environment.get("PYTHONPATH", "").split(os.pathsep)
    if paths[0] != STARTUP:
        environment["PYTHONPATH"] = os.pathsep.join([STARTUP, *paths] if any(paths) else [STARTUP])
