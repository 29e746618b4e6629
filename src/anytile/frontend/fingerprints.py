"""Describes all that a kernel's trace can depend on, so that another process may reuse that trace.

Guards are not enough for this. They compare objects by identity, and they leave out what cannot be
expected to change while a program runs: files, the environment, a library's code. So this starts
from the kernel's source, follows each name on every branch, and describes by value what it finds.

It knows a short list of things: plain data, functions that have source, the language's own
functions and types, and pure built-ins. Anything else is a *doubt*, and such a kernel is traced.
"""

import builtins
import inspect
import math
import operator
import struct
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from enum import Enum
from functools import cache, cached_property, partial, partialmethod
from types import (
    BuiltinFunctionType,
    FunctionType,
    ModuleType,
    NoneType,
    WrapperDescriptorType,
)
from typing import NamedTuple

import numpy as np

from anytile import dialects, ir
from anytile.errors import CompileError
from anytile.frontend.guards import Guards
from anytile.frontend.libraries import (
    is_library,
    is_ours,
    is_program_code,
    module_of,
    namespace_of,
    wrapped_by,
)
from anytile.frontend.paths import MISSING
from anytile.frontend.recorder import Recorder
from anytile.frontend.source import Source
from anytile.frontend.summaries import Remember, digest_of, summary_of

_MOST_PARTS = 1 << 15
_TOLD_BY_REPR = frozenset([int, bool, str, bytes, range, NoneType, type(...), ir.DType])
_PURE_BUILTINS = frozenset(
    """
    abs all any bool callable dict divmod enumerate filter float int isinstance issubclass len list
    map max min pow range reversed round slice sorted str sum tuple type zip
    """.split()  # noqa: SIM905
)
_BUILDERS = "anytile.ir.", "anytile.numerics."  # which every language calls
_PURE_MODULES = math.__name__, operator.add.__module__
# Through these a kernel could reach an object's insides, and from there any variable.
_REFLECTIVE_PREFIXES = "_", "gi_"


class Language(NamedTuple):
    """What a fingerprint may take on trust."""

    # How the names of its pure modules start. Their functions read only their arguments, and what
    # the language lists in a fingerprint's `settings`.
    modules: tuple[str, ...] = ()
    impure: Collection[object] = ()  # the exceptions among their functions and classes
    holders: Mapping[type, str] = {}  # a decorator's class, and the attribute with what it wraps
    implied: Collection[str] = ()  # the attributes that it gives to any object that lacks them
    # Gives the values that stand for one of its objects, or None if its attributes do.
    contents: Callable[[object], Iterable[object] | None] = lambda _: None


class Fingerprint:
    """Of the kernel in `source`, with constant `arguments` and the tracer's own `settings`.

    `digest` is sound only if there are no `doubts`. `outline` is for what is merely slower when it
    is stale: it is always there, and it stays the same when code only moves. With a disk cache to
    `remember` by, a later process parses no source.
    """

    def __init__(
        self,
        source: Source,
        language: Language,
        arguments: object = (),
        settings: object = (),
        remember: Remember | None = None,
    ) -> None:
        self.doubts: list[str] = []
        self._remember = remember
        self._language = language._replace(modules=(*language.modules, *_BUILDERS))
        self._members = _members_of(language.modules)
        self._recorder = Recorder()
        self._parts: list[object] = []
        self._exact_parts: list[object] = [settings, sys.version, sys.flags.optimize]
        self._seen: dict[int, tuple[int, object]] = {}
        self._attributes: set[str] = set()
        self._callables: list[object] = []
        try:
            self._source(source)
            self._value(arguments)
            self._language_attributes()
            self._check_attributes()
        except Exception as error:  # nesting may be too deep, and a proxy may raise anything
            self._doubt(type(error).__name__)
        self._exact_parts.append(self._recorder.paths.step(getattr, dialects, "ascend"))
        self.outline = digest_of(ascii(self._parts))
        self.digest = digest_of(self.outline + ascii(self._exact_parts))

    def guards(self) -> Guards:
        """On all that was read, for a trace that is reused."""
        return self._recorder.finish()

    @property
    def objects(self) -> list[object]:
        """Those that it has described. For one digest, their order is the same in any process."""
        return [x for _, x in self._seen.values()]

    def _doubt(self, reason: str) -> None:
        self.doubts.append(reason)
        self._parts.append("?")

    def _source(self, source: Source) -> None:
        function = source.function
        try:
            names, lines, line, column, text = summary_of(source, self._remember)
        except CompileError:
            return self._doubt(f"{function.__name__} has no source")
        self._parts += [lines, column]
        self._exact_parts += [source.file, line, text, function.__code__.co_code]
        if not names.is_complete:
            self._doubt(f"{function.__name__} imports, deletes, declares or sets an attribute")
        self._attributes |= names.attributes
        self._value([x.default for x in source.signature.parameters.values() if _has_default(x)])
        self._value([function.__defaults__, function.__kwdefaults__])
        self._recorder.enter(function)
        for name, *attributes in names.paths:
            self._path(self._variable(source, name), attributes)

    def _variable(self, source: Source, name: str) -> object:
        paths = self._recorder.paths
        if name.startswith("__"):  # it may be mangled
            self._doubt(name)
        if name in source.annotation_variables:
            return paths.start(source.annotation_variables[name])
        value = paths.variable(source.function, name)
        return vars(builtins).get(name, MISSING) if value is MISSING else value

    def _path(self, value: object, attributes: list[str]) -> None:
        """Of a module or another namespace, only the attribute that is named matters."""
        paths = self._recorder.paths
        while attributes and (found := self._attribute(value, attributes[0])) is not _COMPUTED:
            name = attributes.pop(0)
            if is_ours(value):
                self._recorder.use(value)  # the program may put another module in its place
            elif paths.step(getattr, value, name) is MISSING:
                paths.expect(False, hasattr, value, name)
            if found is MISSING and name in self._language.implied:
                self._doubt(f"the attribute {name}")
            value = found
        self._parts.append(len(attributes))
        self._attributes.update(attributes)
        doubts = len(self.doubts)
        self._value(value)
        if isinstance(value, FunctionType) or type(value) in self._language.holders:
            self._recorder.callee(value)
        elif len(self.doubts) == doubts:
            self._recorder.use(value)

    def _attribute(self, owner: object, name: str) -> object:
        is_pure = type(owner) is ModuleType and module_of(owner).startswith(self._language.modules)
        if is_pure and not name.startswith(_REFLECTIVE_PREFIXES):
            return getattr(owner, name, MISSING)
        return _stored(owner, name)

    def _value(self, value: object) -> None:
        parts, kind = self._parts, type(value)
        if len(parts) > _MOST_PARTS:
            self.doubts[:] = ["too much data"]
        elif kind in _TOLD_BY_REPR:
            parts.append((hex(value),) if type(value) is int else [value])  # of any length
        elif type(value) is float:
            parts.append(struct.pack("d", value))
        elif value is MISSING:
            parts.append("absent")
        elif id(value) in self._seen:  # `is` tells one object from two equal ones
            parts.append(self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            parts.append(kind.__qualname__)
            self._object(value)

    def _items(self, items: Iterable[object]) -> None:
        for item in items:
            self._value(item)
        self._parts.append("end")

    def _object(self, value: object) -> None:
        kind, is_own = type(value), module_of(value).startswith(self._language.modules)
        if type(value) is tuple or type(value) is list:
            self._items(value)
        elif type(value) is dict:
            self._items([*value, *value.values()])
        elif type(value) is slice:
            self._items([value.start, value.stop, value.step])
        elif type(value) is partial:
            self._items([value.func, value.args, value.keywords, vars(value)])
            self._callables.append(value)
            self._guard_inside(value)
        elif kind in self._language.holders:
            self._holder(value, self._language.holders[kind])
        elif isinstance(value, Source):
            self._source(value)
        elif isinstance(value, FunctionType):
            self._function(value)
        elif isinstance(value, type):
            self._class(value)
        elif isinstance(value, BuiltinFunctionType) and _is_pure_builtin(value):
            self._parts += [value.__module__, value.__name__]
        elif isinstance(value, np.number | np.bool_) and is_library(value):
            self._parts.append(value.tobytes())
        elif (module_of(value), kind.__name__) == ("torch", "dtype"):
            self._parts.append(str(value))
        elif isinstance(value, Enum):
            self._items([kind, value.name, value.value])
            self._guard_inside(value)
        elif isinstance(value, tuple) and hasattr(kind, "_fields") and not namespace_of(value):
            self._items([kind, *value])
        elif isinstance(value, ModuleType):
            self._doubt(f"the whole of {value.__name__}")
        elif is_own and (contents := self._language.contents(value)) is not None:
            self._items([kind, *contents])
        elif is_own and kind.__dictoffset__:
            self._items([kind, *vars(value), *vars(value).values()])
        else:
            self._doubt(f"a {kind.__name__}")
            if isinstance(inner := wrapped_by(value), FunctionType):
                self._value(inner)

    def _guard_inside(self, value: object) -> None:
        """As a constant argument it is keyed by its identity, and what it holds may change."""
        if not is_ours(value):
            self._recorder.use(self._recorder.paths.start(value))

    def _holder(self, holder: object, attribute: str) -> None:
        self._callables.append(holder)
        self._recorder.paths.expect(held := getattr(holder, attribute), getattr, holder, attribute)
        self._value(held)

    def _function(self, function: FunctionType) -> None:
        code, module = function.__code__, module_of(function)
        self._callables.append(function)
        if not is_library(function):
            self._recorder.callee(self._recorder.paths.start(function))
            self._source(Source(function))
        elif module.startswith(self._language.modules) and function not in self._language.impure:
            # One that a factory or a decorator made is told from its siblings by its closure.
            self._parts += [module, code.co_qualname, code.co_firstlineno, function.__name__]
            cells = [x.cell_contents for x in function.__closure__ or ()]
            self._items([function.__defaults__, function.__kwdefaults__, *cells])
        else:
            self._doubt(f"{module}.{function.__name__}")

    def _class(self, kind: type) -> None:
        module, name = kind.__module__, kind.__qualname__
        self._parts += [name, module if is_library(kind) else ""]
        if module == "builtins" and (name in _PURE_BUILTINS or issubclass(kind, Exception)):
            return
        if issubclass(kind, np.generic) and is_library(kind):
            return
        is_own = is_ours(kind) and (module.startswith(self._language.modules) or _is_record(kind))
        is_known = (is_own or _is_record(kind)) and kind not in self._language.impure
        if not is_known or _has_program_code(kind):
            self._doubt(f"the class {name}")
        elif not is_own:
            self._record_class(kind)

    def _record_class(self, kind: type) -> None:
        """An enumeration or a named tuple of the program's, which has no methods."""
        if issubclass(kind, Enum):
            names = list(members := kind.__members__)
            self._items([*names, *(x.value for x in members.values())])
            self._parts.append([base.__name__ for base in kind.__mro__])
            extra = {x for member in members.values() for x in vars(member)}
        else:
            names, extra = vars(kind).get("_fields", ()), set()
            self._items([names, kind.__new__.__defaults__])
        extra.update(x for base in kind.__mro__ if not is_library(base) for x in vars(base))
        if any(x not in names and not x.startswith("_") for x in extra):
            self._doubt(f"the attributes of {kind.__name__}")

    def _language_attributes(self) -> None:
        """Tracing makes tiles and types that no name leads to, and a program may patch those."""
        names = frozenset(self._attributes)
        for owner in self._members:
            if isinstance(owner, type) and _has_program_code(owner):
                self.doubts.append(f"the program has given {owner.__name__} a method")
            for name in sorted(vars(owner).keys() & names):
                self._parts.append(name)
                member = _unwrapped(vars(owner)[name])
                if isinstance(member, FunctionType | type) and is_ours(member):
                    self._parts += [module_of(member), member.__qualname__]
                elif not (inspect.isdatadescriptor(member) and is_library(member)):  # as a slot is
                    self._value(member)

    def _check_attributes(self) -> None:
        """An attribute that is read from a variable may be that of any object which was found."""
        for name in self._attributes:
            if name.startswith(_REFLECTIVE_PREFIXES):
                self.doubts.append(f"the attribute {name}")
        for function in self._callables:
            for holder in function, type(function):
                self.doubts += self._attributes.intersection(vars(holder))


@cache
def _members_of(prefixes: tuple[str, ...]) -> list[object]:
    """The public classes of a language's modules, and the objects of them that those name."""
    modules = [sys.modules[x] for x in sorted(sys.modules.copy()) if x.startswith(prefixes)]
    found: dict[int, object] = {}
    for module in modules:
        for name, value in vars(module).items():
            if not (name.startswith("_") or isinstance(value, FunctionType | ModuleType)):
                owners = value.__mro__ if isinstance(value, type) else [value]
                found |= {id(x): x for x in owners if module_of(x).startswith(prefixes)}
    return [x for x in found.values() if type(x).__dictoffset__]


_COMPUTED = object()


def _stored(owner: object, name: str) -> object:
    """The attribute of a plain namespace, if no code has a part in reading it."""
    if type(owner) is ModuleType and not hasattr(ModuleType, name):  # as it has `__dict__`
        return vars(owner).get(name, _COMPUTED if "__getattr__" in vars(owner) else MISSING)
    kind = type(owner)
    if kind is type and not is_library(owner):
        found = inspect.getattr_static(owner, name, _COMPUTED)
        return _COMPUTED if hasattr(type(found), "__get__") or hasattr(type, name) else found
    is_plain = isinstance(kind.__getattribute__, WrapperDescriptorType) and not hasattr(kind, name)
    if is_plain and not (is_ours(owner) or isinstance(owner, FunctionType | type | Enum)):
        return namespace_of(owner).get(name, _COMPUTED)
    return _COMPUTED


def _is_pure_builtin(function: BuiltinFunctionType) -> bool:
    module = function.__module__
    return module in _PURE_MODULES or (module == "builtins" and function.__name__ in _PURE_BUILTINS)


def _is_record(kind: type) -> bool:
    return issubclass(kind, Enum) or (kind.__bases__ == (tuple,) and "_fields" in vars(kind))


def _has_program_code(kind: type) -> bool:
    for base in kind.__mro__[:-1]:
        members = {**vars(base), "__new__": None} if "_fields" in vars(base) else vars(base)
        values, seen = tuple(members.values()), _without_program_code.get(base, ())
        if len(values) != len(seen) or not all(map(operator.is_, values, seen)):
            if any(_is_code(x) and is_program_code(_unwrapped(x)) for x in values):
                return True
            if is_library(base):  # which lives for good anyway
                _without_program_code[base] = values
    return False


_without_program_code: dict[type, tuple[object, ...]] = {}  # with their members at the time


def _is_code(member: object) -> bool:
    return callable(member) or _unwrapped(member) is not member


def _unwrapped(member: object) -> object:
    """The function behind a class's member, or else the member itself."""
    if isinstance(member, property):
        return member.fget
    if isinstance(member, staticmethod | classmethod):
        return member.__func__
    return member.func if isinstance(member, partialmethod | cached_property) else member


def _has_default(parameter: inspect.Parameter) -> bool:
    return parameter.default is not parameter.empty
