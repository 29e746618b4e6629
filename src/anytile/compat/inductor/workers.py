"""Installs anytile in Inductor's workers, which would otherwise import the original Triton."""

import sys
from collections.abc import Callable

from anytile.compat import children
from anytile.compat.devices.callers import replaces


def install() -> None:
    @replaces(sys.modules["torch._inductor.utils"], "python_subprocess_env")
    def environment(original: Callable[[], dict[str, str]]) -> dict[str, str]:
        children.inherit(variables := original())  # Inductor gives them its own PYTHONPATH
        return variables
