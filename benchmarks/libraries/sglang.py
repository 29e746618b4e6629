"""Imports SGLang's files of kernels, and stands in for the rest, which needs many packages."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from unittest.mock import MagicMock

from benchmarks.libraries.inputs import library

_KERNELS = "sglang.kernels.ops"
_ANSWERS = {
    "is_cuda": True,
    "is_sm90_supported": True,
    "get_device_core_count": 132,
    "get_moe_padding_size": 0,
    "get_device_name": "NVIDIA H100 80GB HBM3",
    "get_platform": MagicMock(is_sm90=True),
}


class _UnsetVariables:
    def __getattr__(self, name: str) -> object:
        return MagicMock(get=lambda: False)


class _StandIn(ModuleType):
    __path__ = ()

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        if name == "envs":
            return _UnsetVariables()
        if name == "register_custom_op":
            return lambda *_, **__: lambda function: function
        return lambda *_, **__: _ANSWERS.get(name, False)


class _Finder:
    def __init__(self, root: Path, real: tuple[str, ...]) -> None:
        self._root, self._real = root, real

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        file = self._root.joinpath(*name.split(".")).with_suffix(".py")
        if name.startswith(self._real) and file.exists():
            return importlib.util.spec_from_file_location(name, file)
        return ModuleSpec(name, self) if name.split(".")[0] == "sglang" else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _StandIn(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def sglang(name: str) -> ModuleType:
    if not (roots := [Path(x) for x in sys.path if Path(x, "sglang").is_dir()]):
        raise ModuleNotFoundError("No module named 'sglang'")
    sys.meta_path.insert(0, _Finder(roots[0], (f"{_KERNELS}.attention.", f"{_KERNELS}.{name}")))
    return library(f"{_KERNELS}.{name}")
