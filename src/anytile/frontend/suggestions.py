"""Names the language's own function, where a kernel gave its values to one of the host's."""

import sys
from collections.abc import Mapping
from types import FunctionType
from typing import NamedTuple

from anytile.frontend.libraries import namespace_of

_PREFIXES = {"builtins": "", "math": "math.", "numpy": "np.", "torch": "torch."}
_SYNONYMS = {
    "amax": "max",
    "amin": "min",
    "absolute": "abs",
    "fabs": "abs",
    "clip": "clamp",
    "concatenate": "cat",
    "concat": "cat",
    "power": "pow",
}


class Vocabulary(NamedTuple):
    prefix: str  # what kernels call the language's module
    module: str
    spellings: Mapping[str, str] = {}  # where it has another name for a function than NumPy does

    def suggestion(self, function: object) -> tuple[str, str] | None:
        """The names of a host's function and of its equivalent, as a kernel writes them."""
        module = getattr(function, "__module__", None) or type(function).__module__
        name, library = getattr(function, "__name__", ""), module.partition(".")[0].lstrip("_")
        usual = _SYNONYMS.get(name, name)
        own = self.spellings.get(usual, usual)
        is_known = isinstance(namespace_of(sys.modules.get(self.module)).get(own), FunctionType)
        if library not in _PREFIXES or not is_known:
            return None
        return _PREFIXES[library] + name, f"{self.prefix}.{own}"
