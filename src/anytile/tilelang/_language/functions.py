"""Functions written in the language: `prim_func`, which is traced at once, and macros."""

from __future__ import annotations

import ast
import copy
import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from types import FunctionType, MethodType
from typing import NamedTuple

from anytile import frontend, ir
from anytile.errors import AnytileError, CompileError, Location
from anytile.tilelang._language import declarations, saved_trees, scheduler, tree
from anytile.tilelang._language.buffers import Buffer, element_of
from anytile.tilelang._language.builder import Builder, Pointer, current
from anytile.tilelang._language.dtypes import DTYPES, HANDLE, dtype
from anytile.tilelang._language.evaluator import tracing
from anytile.tilelang._language.expr import Scalar, Symbol
from anytile.tilelang._language.python import Ref, frozen

_ARRAY_TYPES = ("Tensor", "StridedTensor", "Buffer")


def annotations_of(
    source: frontend.Source, names: Callable[[], Mapping[str, object]] = dict
) -> dict[str, object]:
    """Evaluates those that are strings, with `names` and the closure. One that fails stays text."""
    found = dict((function := source.function).__annotations__)
    found.pop("return", None)
    for name, text in found.items():
        if isinstance(text, str) and not isinstance(text, dtype):
            try:
                scope = {**source.annotation_variables, **names()}
                scope |= inspect.getclosurevars(function).nonlocals
                found[name] = eval(text, function.__globals__, scope)
            except (NameError, AttributeError, SyntaxError):
                continue
    return found


def run_time_parameters(
    source: frontend.Source, annotations: Mapping[str, object]
) -> dict[str, object]:
    """The type of each parameter that a call passes to the device, in order.

    `A: T.Tensor(...)` may also be a statement of the body; here that gives a bare `Pointer`.
    """
    types = dict(annotations)
    for node in ast.walk(source.node):
        if isinstance(node, ast.AnnAssign) and not node.value and isinstance(node.target, ast.Name):
            head = getattr(node.annotation, "func", getattr(node.annotation, "value", None))
            head = node.annotation if isinstance(node.annotation, ast.Attribute) else head
            word = getattr(head, "attr", getattr(head, "id", None))
            if word in _ARRAY_TYPES or word == "ptr":
                types[node.target.id] = Pointer(node.target.id, takes_integers=word == "ptr")
            elif word in DTYPES:
                types[node.target.id] = DTYPES[word]
    kinds = (Buffer, Symbol, dtype)
    return {
        name: kind
        for name in source.signature.parameters
        if isinstance(kind := types.get(name), kinds) or kind is declarations.ptr
    }


def _parameter(name: str, kind: object) -> tuple[Symbol, Symbol | Buffer]:
    """A new parameter, and what the body sees of it."""
    if isinstance(kind, Buffer):
        return (pointer := Pointer(name)), pointer.declare(kind)
    if isinstance(kind, Pointer) or kind is declarations.ptr or kind is HANDLE:
        symbol: Symbol = Pointer(name, getattr(kind, "takes_integers", True))
    else:
        symbol = kind if isinstance(kind, Symbol) else Scalar(name, dtype(kind))
    return symbol, symbol


class _Traced(NamedTuple):
    params: list[Symbol]
    attrs: dict[str, object]
    body: tree.Body
    workspaces: dict[Pointer, bool]
    wanted_constants: dict[str, Symbol]


def _trace(
    source: frontend.Source,
    types: Mapping[str, object],
    arguments: Mapping[str, object],
    constants: Mapping[str, object] | None,
) -> tuple[_Traced, frontend.Guards]:
    builder, body = Builder(constants), tree.Body()
    made = {name: _parameter(name, kind) for name, kind in types.items()}
    parameters = [parameter for parameter, _ in made.values()]
    arguments = {**arguments, **{name: seen for name, (_, seen) in made.items()}}
    try:
        with tracing(builder) as trace:
            result = frontend.call(source, (), arguments)
        if constants is not None:
            _find_outputs(result, builder, source)
            body = _on_host(builder.body)
    except AnytileError as error:
        # The search for the signature runs on symbols, and may stumble once it is complete.
        is_declared = all(p.buffer for p in parameters if isinstance(p, Pointer))
        if not (constants is None and builder.wanted_constants and is_declared):
            raise error._for_user()  # noqa: B904
        trace.finish()
    params = [*parameters, *builder.outputs]
    traced = _Traced(params, builder.attrs, body, builder.workspaces, builder.wanted_constants)
    return traced, trace.guards


def _find_outputs(result: object, builder: Builder, source: frontend.Source) -> None:
    results = [] if result is None else result if isinstance(result, tuple | list) else [result]
    buffers: list[object] = [pointer.buffer for pointer in builder.outputs]
    if sorted(map(id, results)) != sorted(map(id, buffers)):
        message = "a function must return all its tensors from T.empty, and nothing else"
        raise CompileError(message, _location_of(source))
    if results:
        builder.attrs["tilelang_out_idx"] = [buffers.index(x) - len(buffers) for x in results]


def _location_of(source: frontend.Source) -> Location:
    return Location(source.file, source.node.lineno, source.node.col_offset)


class PrimFunc:
    """A traced function: its parameters, and the kernels that it launches."""

    def __init__(
        self,
        source: frontend.Source,
        types: Mapping[str, object],
        arguments: Mapping[str, object],
        constants: Mapping[str, object] | None,
    ) -> None:
        inputs = types, arguments, constants
        trace = functools.partial(_trace, source, *inputs)
        traced, self._guards = saved_trees.traced_once(source, _LANGUAGE, inputs, trace)
        self.params, attrs, self._body, self._workspaces, self._wanted_constants = traced
        self.attrs: ir.Attrs = {"global_symbol": source.function.__name__, **attrs}

    def _with_guards(self, guards: frontend.Guards) -> PrimFunc:
        twin = copy.copy(self)
        twin._guards = self._guards | guards
        return twin

    @property
    def buffer_map(self) -> dict[Symbol, Buffer]:
        """The tensor that each array parameter is declared as."""
        return {p: p.buffer for p in self.params if isinstance(p, Pointer) and p.buffer}

    def with_attr(self, key: str, value: object) -> PrimFunc:
        """A copy, with one more of `attrs`."""
        twin = copy.copy(self)
        twin.attrs = {**self.attrs, key: value}
        return twin

    def __repr__(self) -> str:
        parameters = (str(self.buffer_map.get(p) or f"{p}: {p.dtype}") for p in self.params)
        return f"{self.attrs['global_symbol']}({', '.join(parameters)})"


def _on_host(body: tree.Body) -> tree.Body:
    """Checks that the host can run what stands outside the kernels."""
    for statement in body:
        if not isinstance(statement, tree.Launch):
            is_control = isinstance(statement, tree.HostLoop | tree.If | tree.Assert)
            if not is_control or not all(x.is_host for x in statement.expressions()):
                raise CompileError("this must be inside `with T.Kernel(...)`", statement.location)
            for inner in statement.bodies():
                _on_host(inner)
    return body


def prim_func(
    func: FunctionType | None = None, **options: object
) -> PrimFunc | Callable[..., object]:
    """Traces a function whose parameters are all annotated, for `tilelang.compile`."""
    if func is None:
        return prim_func
    source, definer = frontend.Source(func), sys._getframe(1)
    types = run_time_parameters(source, annotations_of(source, lambda: definer.f_locals))
    for name, parameter in source.signature.parameters.items():
        if name not in types and parameter.default is parameter.empty:
            raise CompileError(
                f"the parameter `{name}` needs a type, such as T.Tensor(shape, dtype) or T.int32",
                _location_of(source),
            )
    return PrimFunc(source, types, {}, {})


class Macro:
    """A function that is evaluated in line. A parameter annotated `T.Ref` can be assigned to."""

    def __init__(self, function: Callable[..., object]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._call, self._references = function, set()
        self._meaning: object = function  # for a fingerprint
        if isinstance(function, FunctionType):
            source = frontend.Source(function)
            self._call = lambda *args, **kwargs: frontend.call(source, args, kwargs)
            kinds = annotations_of(source).items()
            self._references = {name for name, kind in kinds if kind is Ref or kind is Symbol}
            self._meaning = source, sorted(self._references)
        self._signature = inspect.signature(function)

    def __get__(self, owner: object, kind: type | None = None) -> Macro | MethodType:
        return self if owner is None else MethodType(self, owner)

    def __call__(self, *args: object, **kwargs: object) -> object:
        current()
        bound = self._signature.bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            is_reference = name in self._references
            bound.arguments[name] = _reference(name, value) if is_reference else frozen(value, name)
        return self._call(*bound.args, **bound.kwargs)


def _reference(name: str, value: object) -> object:
    if (element := element_of(value)) is not None:
        return Ref(element.attrs["buffer"]._load([frozen(index) for index in element.args]))
    if not hasattr(value, "shape"):
        raise ValueError(f"`{name}` is a T.Ref, so it takes a variable or an element of a buffer")
    return frozen(value)


def macro(func: Callable[..., object] | None = None) -> Callable[..., object]:
    """Marks a function that kernels call, so that its loops and branches run on the device."""
    return macro if func is None else Macro(func)


def meta_class(cls: type) -> type:
    """Makes macros of the methods of a class that store to a buffer."""
    for name, method in list(vars(cls).items()):
        if isinstance(method, FunctionType) and not name.startswith("__"):
            nodes = ast.walk(frontend.Source(method).node)
            if any(isinstance(x, ast.Subscript) and isinstance(x.ctx, ast.Store) for x in nodes):
                setattr(cls, name, Macro(method))
    return cls


_LANGUAGE = frontend.Language(
    tuple(f"anytile.tilelang.{x}" for x in ("_language.", "language", "layout", "math")),
    impure=(prim_func, meta_class, scheduler.get_num_sms, scheduler.PersistentTileScheduler),
    holders={Macro: "_meaning"},
    contents=saved_trees.contents,
)
