"""Supplies the private modules of `cuda.tile` that its tests import. It reports an H100."""

import enum
import sys
from types import ModuleType
from typing import Any, NoReturn

import cuda.tile as ct

from anytile.cutile._language import dtypes


class BytecodeVersion(enum.IntEnum):
    """The releases of NVIDIA's compiler. Tests skip a feature if theirs is too old for it."""

    V_13_1 = 1
    V_13_2 = 2
    V_13_3 = 3
    V_13_4 = 4

    def major(self) -> int:
        return 13

    def minor(self) -> int:
        return self.value

    def as_string(self) -> str:
        return f"13.{self.value}"


class _CallingConvention:
    cutile_python_v1 = object


class _KernelSignature:
    @staticmethod
    def from_kernel_args(kernel: Any, arguments: Any, convention: Any) -> Any:
        return arguments


def _export_kernel(kernel: Any, signatures: Any, *args: Any, **kwargs: Any) -> None:
    """Compiles, so that a bad kernel raises. A test that then reads the bytecode skips itself."""
    ct.launch(None, (0,), kernel, *signatures)


def _absent(*args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError("this is a private part of NVIDIA's compiler")


_MODULES: dict[str, dict[str, Any]] = {
    "_bytecode": {"BytecodeVersion": BytecodeVersion},
    "_bytecode.version": {"BytecodeVersion": BytecodeVersion},
    "_cext": {"dev_features_enabled": lambda: False, "get_compute_capability": lambda: (9, 0)},
    "_compile": {
        "_SUPPORTED_VERSIONS": list(BytecodeVersion),
        "_find_compiler_bin": _absent,
        "_get_max_supported_bytecode_version": lambda *args, **kwargs: max(BytecodeVersion),
        "compile_tile": _absent,
        "get_sm_arch": lambda: "sm_90",
    },
    "_ir": {},
    "_ir.cast_ops": {"_is_implicit_cast_ok": lambda a, b: dtypes.common_dtype(a, b) is b},
    "_ir.ops": {"LoadPointer": _absent, "StorePointer": _absent},
    "_ir.typing_support": {"to_dtype": dtypes.dtype_of_spelling},
    "compilation": {
        "CallingConvention": _CallingConvention,
        "KernelSignature": _KernelSignature,
        "export_kernel": _export_kernel,
    },
}

for _path, _names in _MODULES.items():
    _module = sys.modules[f"cuda.tile.{_path}"] = ModuleType(f"cuda.tile.{_path}")
    vars(_module).update(_names)
    _parent, _, _name = _module.__name__.rpartition(".")
    setattr(sys.modules[_parent], _name, _module)
