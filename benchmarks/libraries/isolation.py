"""Imports a library's files of kernels, and stands in for the rest, which needs many packages."""

import importlib.util
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from unittest.mock import MagicMock

import torch

from benchmarks.libraries.inputs import library


class _UnsetVariables:
    def __getattr__(self, name: str) -> object:
        return MagicMock(get=lambda: False)


class _Finder:
    """A module whose name starts with one of `real` is its file. The others have only `names`."""

    def __init__(self, package: str, real: tuple[str, ...], names: Mapping[str, object]) -> None:
        if not (roots := [Path(x) for x in sys.path if Path(x, package).is_dir()]):
            raise ModuleNotFoundError(f"No module named {package!r}")
        self._package, self._root, self._real, self._names = package, roots[0], real, names

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        file = self._root.joinpath(*name.split(".")).with_suffix(".py")
        if name.startswith(self._real) and file.exists():
            return importlib.util.spec_from_file_location(name, file)
        is_ours = name.split(".")[0] == self._package
        return ModuleSpec(name, self, is_package=True) if is_ours else None

    def create_module(self, spec: ModuleSpec) -> None:
        pass

    def exec_module(self, module: ModuleType) -> None:
        module.__getattr__ = self._attribute

    def _attribute(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        return self._names.get(name, _returning(False))


def _returning(value: object) -> object:
    return lambda *_, **__: value


def isolated(name: str, *real: str, **names: object) -> ModuleType:
    """Any function of the library that neither `real` nor `names` has returns False."""
    sys.meta_path.insert(0, _Finder(name.split(".")[0], (name, *real), names))
    return library(name)


def sglang(name: str, *others: str) -> ModuleType:
    return isolated(
        f"sglang.kernels.ops.{name}",
        *(f"sglang.kernels.ops.{x}" for x in ("attention.", *others)),
        envs=_UnsetVariables(),
        register_custom_op=_returning(lambda function: function),
        is_cuda=_returning(True),
        is_sm90_supported=_returning(True),
        get_device_core_count=_returning(132),
        get_moe_padding_size=_returning(0),
        get_device_name=_returning("NVIDIA H100 80GB HBM3"),
        get_platform=_returning(MagicMock(is_sm90=True)),
    )


class _Hopper:
    """vLLM's `current_platform`."""

    def fp8_dtype(self) -> torch.dtype:
        return torch.float8_e4m3fn

    def has_device_capability(self, capability: int) -> bool:
        return capability <= 90

    def is_device_capability_family(self, capability: int) -> bool:
        return capability == 90

    def __getattr__(self, name: str) -> object:
        return _returning(name in ("is_cuda", "is_cuda_alike"))


def vllm(name: str) -> ModuleType:
    modes = MagicMock(NONE=0, FP8_PER_TENSOR=1)
    return isolated(
        f"vllm.{name}",
        "vllm.v1.attention.ops.triton_attention_helpers",
        triton=library("triton"),
        tl=library("triton.language"),
        current_platform=_Hopper(),
        KVQuantMode=modes,
        VLLM_BATCH_INVARIANT=False,
        PAD_SLOT_ID=-1,
        NULL_BLOCK_ID=0,
    )
