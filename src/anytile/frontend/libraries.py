"""Tells the code of a program from that of the libraries under it, which is taken not to change."""

import os
import sys
from collections.abc import Mapping
from functools import lru_cache
from types import BuiltinMethodType, FunctionType, MethodType, MethodWrapperType, ModuleType

_LIBRARIES = "anytile", "numpy", "ml_dtypes", "torch"
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_INSTALLED = "site-packages", "dist-packages"


def package_of(value: object) -> str:
    return module_of(value).partition(".")[0]


def module_of(value: object) -> str:
    """That of a module, a function or a class, and otherwise that of the value's class."""
    if isinstance(value, ModuleType):
        name = vars(value).get("__name__")
    elif isinstance(value, FunctionType):
        name = value.__globals__.get("__name__")  # a wrapper copies the `__module__` of another
    else:
        name = (value if isinstance(value, type) else type(value)).__module__
    return str(name)


def is_ours(value: object) -> bool:
    return package_of(value) == "anytile"


def is_language(value: object) -> bool:
    """Whether it is one of our packages, such as `tl`."""
    return isinstance(value, ModuleType) and "__path__" in vars(value) and is_ours(value)


def is_library(value: object) -> bool:
    """Whether it belongs to Python, NumPy, PyTorch or anytile."""
    if isinstance(value, FunctionType) and "__create_fn__." in value.__code__.co_qualname:
        return True  # a dataclass's generated method
    return _is_library(package_of(value))


@lru_cache(maxsize=256)
def _is_library(package: str) -> bool:
    if package not in sys.stdlib_module_names:
        return package in _LIBRARIES
    file = getattr(sys.modules.get(package), "__file__", None)  # a program may reuse such a name
    return not file or not file.endswith(".py") or file.startswith(_STANDARD_LIBRARY)


def is_installed(value: object) -> bool:
    """Whether it belongs to an installed package."""
    file = getattr(sys.modules.get(module_of(value)), "__file__", None)
    return isinstance(file, str) and any(folder in file for folder in _INSTALLED)


def is_program_code(function: object) -> bool:
    """Whether it is one of the program's own functions, or a method or a wrapper of one."""
    if isinstance(function, MethodType | staticmethod | classmethod):
        return is_program_code(function.__func__)
    if isinstance(function, FunctionType) and not is_library(function):
        return True
    inner = wrapped_by(function)
    return inner is not None and is_program_code(inner)


def wrapped_by(function: object) -> object:
    """What `functools.wraps` has made it stand for, or None."""
    return namespace_of(function).get("__wrapped__") if callable(function) else None


def owner_of(function: object) -> object:
    """What it is bound to, if it is a method."""
    is_method = isinstance(function, MethodType | BuiltinMethodType | MethodWrapperType)
    return getattr(function, "__self__", None) if is_method else None


def namespace_of(value: object) -> Mapping[str, object]:
    """Its `__dict__`. If it has none, it is not asked: `__getattr__` may raise anything."""
    if isinstance(value, MethodType):
        return namespace_of(value.__func__)
    return vars(value) if type(value).__dictoffset__ else {}
