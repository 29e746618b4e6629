"""What the suites of libraries share: a cap on sizes, and less autotuning."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import pytest

from conformance.suite import is_on_gpu


def _size(value: object, names: str = ".*") -> int:
    """A tuple of integers is a shape. A list, or a tuple of shapes, counts as its largest item."""
    if type(value) is int:
        return max(value, 1)
    if isinstance(value, Mapping):
        counted = (name for name in value if re.fullmatch(f"(?!.*seed)({names})", str(name)))
        items = [value[name] for name in counted]
        shapes = [_size(x) for x in items if type(x) is not int and not isinstance(x, Mapping)]
        factors = [_size(x, names) for x in items if type(x) is int or isinstance(x, Mapping)]
        return math.prod(factors) * max(shapes, default=1)
    if isinstance(value, tuple) and all(type(x) is int for x in value):
        return math.prod(map(_size, value))
    return max(map(_size, value), default=1) if isinstance(value, tuple | list) else 1


def larger_than(cap: int, names: str = ".*") -> Callable[[Any], str | None]:
    """For `exclude_if`. A case's size is its integer parameters times its largest shape.

    Only the parameters whose names match `names` count.
    """

    def reason(item: Any) -> str | None:
        parameters = getattr(getattr(item, "callspec", None), "params", {})
        if _size(parameters, names) > cap and not is_on_gpu():
            return f"its sizes multiply to more than {cap:,}"
        return None

    return reason


@pytest.fixture(autouse=True)
def tune_one_configuration(monkeypatch: pytest.MonkeyPatch) -> None:
    """On a CPU each autotuner takes its first that compiles, as the others would take hours."""
    monkeypatch.setattr("anytile.runtime.autotune.HOST_BUDGET_SECONDS", 0)
