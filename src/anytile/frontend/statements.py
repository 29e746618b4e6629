"""Evaluates assignments, definitions and calls of functions that are written in the language."""

from __future__ import annotations

import ast
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import cast

from anytile import check, forks, ir
from anytile.errors import CompileError
from anytile.frontend.debugging import DEBUGGERS
from anytile.frontend.expressions import OPERATORS
from anytile.frontend.flow import Flow
from anytile.frontend.joins import Freezable, Unbound, with_children
from anytile.frontend.policy import (
    Annotation,
    BasePolicy,
    Mismatch,
    NestedTooDeeply,
    Traced,
    UnsupportedSyntax,
)
from anytile.frontend.scopes import MUTABLE, Scope
from anytile.frontend.sharing import counterparts
from anytile.frontend.source import Definition, Source, assigned_names
from anytile.frontend.trace import (
    MAX_CALL_DEPTH,
    MAX_CALLS,
    MAX_DEEP_CALLS,
    PYTHON_FRAMES,
    SHALLOW_CALL_DEPTH,
    Trace,
    current_trace,
)

_Parameter = inspect.Parameter


@contextmanager
def evaluating(policy: BasePolicy, evaluator: type[Evaluator], name: str = "") -> Iterator[Trace]:
    """Within this, `call` evaluates the functions of the kernel `name`."""
    trace = Trace(policy, evaluator)
    if check.profile():
        with forks.delayed():
            from anytile.check.portability import watcher_for

        trace.watcher = watcher_for(type(policy).__module__.split(".")[1], name)
    token, limit, location = (
        current_trace.set(trace),
        sys.getrecursionlimit(),
        ir.current_location(),
    )
    sys.setrecursionlimit(max(limit, PYTHON_FRAMES))
    ir.set_location(None)
    try:
        yield trace
        trace.finish()
    finally:
        current_trace.reset(token)
        sys.setrecursionlimit(limit)
        ir.set_location(location)


def call(
    source: Source,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    on_yield: Callable[[object], None] | None = None,
) -> object:
    """Evaluates a function in line, in the kernel that is being traced."""
    return _call(source, source.node, source.signature, None, args, kwargs, on_yield)


def _count_call(trace: Trace) -> None:
    if (depth := len(trace.open_calls)) == MAX_CALL_DEPTH:
        raise NestedTooDeeply(
            f"calls are nested past the limit of {MAX_CALL_DEPTH}",
            hint="recursion must end on a condition that is known when the kernel is compiled",
        )
    trace.calls += 1
    if trace.calls > MAX_CALLS:
        message = f"the kernel is past the limit of {MAX_CALLS:,} inlined calls"
        raise CompileError(message, hint="use a loop that is not unrolled")
    trace.deep_calls += depth > SHALLOW_CALL_DEPTH
    if trace.deep_calls > MAX_DEEP_CALLS:
        raise CompileError(
            f"the kernel is past the limit of {MAX_DEEP_CALLS:,} inlined calls "
            f"that are nested more than {SHALLOW_CALL_DEPTH} deep",
            hint="use a loop in place of recursion that branches",
        )


def _call(
    source: Source,
    node: Definition,
    signature: inspect.Signature,
    enclosing: Evaluator | None,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    on_yield: Callable[[object], None] | None = None,
) -> object:
    trace = current_trace.get()
    assert trace is not None and issubclass(trace.evaluator, Evaluator)
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{getattr(node, 'name', 'lambda')}(): {error}") from None
    bound.apply_defaults()
    _count_call(trace)
    evaluator = trace.evaluator(trace, source, enclosing)
    evaluator.on_yield = on_yield
    evaluator.variables = {name: trace.policy.adopt(x) for name, x in bound.arguments.items()}
    for argument in () if trace.open_calls else evaluator.variables.values():
        trace.recorder.argument(argument)
    trace.recorder.enter(source.function)
    body = (
        [ast.copy_location(ast.Return(node.body), node)]
        if isinstance(node, ast.Lambda)
        else node.body
    )
    trace.open_calls.append(evaluator)
    try:
        return evaluator.run_function(body)
    except RecursionError:
        if len(trace.open_calls) > 1:
            raise
        raise NestedTooDeeply(
            "the kernel is nested too deeply",
            evaluator.locate(node),
            "split long expressions and deep calls into several statements",
        ) from None
    finally:
        trace.open_calls.pop()
        ir.set_location(evaluator.caller)


def _signature(arguments: ast.arguments, defaults: Mapping[str, object]) -> inspect.Signature:
    groups: dict[inspect._ParameterKind, Sequence[ast.arg | None]] = {
        _Parameter.POSITIONAL_ONLY: arguments.posonlyargs,
        _Parameter.POSITIONAL_OR_KEYWORD: arguments.args,
        _Parameter.VAR_POSITIONAL: [arguments.vararg],
        _Parameter.KEYWORD_ONLY: arguments.kwonlyargs,
        _Parameter.VAR_KEYWORD: [arguments.kwarg],
    }
    return inspect.Signature(
        [
            _Parameter(name.arg, kind, default=defaults.get(name.arg, _Parameter.empty))
            for kind, group in groups.items()
            for name in filter(None, group)
        ]
    )


class Closure(Freezable):
    """A function defined in a kernel. It sees its definer's variables as they are when called."""

    def __init__(self, node: Definition, definer: Evaluator) -> None:
        self.node = node
        self.definer = definer
        self.__name__ = getattr(node, "name", "<lambda>")
        arguments = node.args
        positional = [*arguments.posonlyargs, *arguments.args]
        last = positional[len(positional) - len(arguments.defaults) :]
        pairs = zip(
            [*last, *arguments.kwonlyargs],
            [*arguments.defaults, *arguments.kw_defaults],
            strict=True,
        )
        self._defaults = {name.arg: definer.visit(default) for name, default in pairs if default}
        self.__signature__ = _signature(arguments, self._defaults)

    def __repr__(self) -> str:
        return f"<function {self.__name__} of line {self.node.lineno}>"

    def __call__(self, *args: object, **kwargs: object) -> object:
        return _call(self.definer.source, self.node, self.__signature__, self.definer, args, kwargs)

    def frozen(self, within: Sequence[Closure] = ()) -> _FrozenClosure:
        """The variables of calls that have returned can change no more, so it takes those."""
        if self in within:  # It is recursive.
            raise Mismatch
        names = sorted({x.id for x in ast.walk(self.node) if isinstance(x, ast.Name)})
        captured: dict[str, object] = {}
        scope: Scope | None = self.definer
        while scope and scope not in scope.trace.open_calls:
            captured = {x: scope.variables[x] for x in names if x in scope.variables} | captured
            scope = scope.enclosing
        for name in self.__signature__.parameters:
            captured.pop(name, None)
        for name, value in captured.items():
            if isinstance(value, Closure):
                captured[name] = value.frozen([*within, self])
        return _FrozenClosure(self.node, self.definer.source, scope, self._defaults, captured)


@dataclass(frozen=True, eq=False, repr=False)
class _FrozenClosure:
    """One that has passed a join, which merges what it captured as it does any dataclass."""

    node: Definition
    source: Source
    enclosing: Scope | None
    defaults: dict[str, object]
    captured: dict[str, object]

    def __repr__(self) -> str:
        return f"<function of line {self.node.lineno}>"

    def __call__(self, *args: object, **kwargs: object) -> object:
        trace = current_trace.get()
        assert trace is not None and issubclass(trace.evaluator, Evaluator)
        scope = trace.evaluator(trace, self.source, self.enclosing)
        scope.variables = dict(self.captured)
        signature = _signature(self.node.args, self.defaults)
        return _call(self.source, self.node, signature, scope, args, kwargs)


class Evaluator(Flow):
    """One call of a function. A subclass supplies the methods of `ControlFlow`, and no others."""

    on_yield: Callable[[object], None] | None = None

    def bind(self, target: ast.expr, value: object, raw: bool = False) -> None:
        if isinstance(target, ast.Name):
            annotation = self.declared.pop(name := target.id, None)
            if not raw:
                value = self._converted(value, annotation)
                value = self.policy.rebind(name, self.variables.get(name), value)
            self.variables[name] = value
        elif isinstance(target, ast.Tuple | ast.List):
            self._unpack(target.elts, list(self.unrolled(self.policy.unpack(value))), raw)
        elif isinstance(target, ast.Subscript):
            self._set_item(target, self.visit(target.value), self.visit(target.slice), value)
        else:
            assert isinstance(target, ast.Attribute)
            owner = self.visit(target.value)
            if not isinstance(owner, Traced):
                self.refuse_mutation(owner)
            setattr(owner, target.attr, value)

    def _converted(self, value: object, annotation: Annotation | None = None) -> object:
        """If the language copies a list to convert its items, no change would reach both."""
        converted, trace = self.policy.assign(value, annotation), self.trace
        for original, copy in counterparts(value, converted):
            is_shared = self.is_shared(original, self.variables | {"": value})
            if is_shared or trace.recorder.is_from_outside(original):
                trace.entangled.update({id(original): original, id(copy): copy})
        return converted

    def _unpack(self, targets: Sequence[ast.expr], items: list[object], raw: bool) -> None:
        targets = list(targets)
        for position, target in enumerate(targets):
            if isinstance(target, ast.Starred) and len(items) >= len(targets) - 1:
                end = position + len(items) - len(targets) + 1
                items[position:end] = [items[position:end]]
                targets[position] = target.value
        if len(items) != len(targets):
            raise ValueError(f"cannot unpack {len(items)} values into {len(targets)} names")
        for target, item in zip(targets, items, strict=True):
            self.bind(target, item, raw=raw)

    def _set_item(
        self, target: ast.Subscript, container: object, index: object, value: object
    ) -> None:
        """A container from outside a device region is copied, so the change passes the join."""
        self.locate(target)
        if isinstance(container, tuple | list):
            value = self._converted(value)
        changed = container
        # A change in place is one that its other names and its iterators see too.
        if not (isinstance(container, dict | list) and self._is_changeable(container)):
            self._refuse_copy(target.value, container)
            if isinstance(container, dict | tuple | list):
                changed = list(container) if isinstance(container, tuple) else container.copy()
            elif isinstance(container, MUTABLE):
                self.refuse_mutation(container)
        cast(MutableMapping[object, object], changed)[index] = value
        if isinstance(container, tuple) and isinstance(changed, list):
            changed = with_children(container, changed)
        if changed is not container:
            self.bind(target.value, changed, raw=True)

    def _is_changeable(self, container: object) -> bool:
        return self.is_fresh(container) and id(container) not in self.trace.entangled

    def _refuse_copy(self, place: ast.expr, container: object) -> None:
        """The host holds a container from outside too, which only an argument may ignore."""
        root = place
        while isinstance(root, ast.Subscript):
            root = root.value
        is_kernel = self is self.trace.open_calls[0]
        is_argument = is_kernel and getattr(root, "id", None) in self.source.signature.parameters
        if self.trace.recorder.is_from_outside(container) and not is_argument:
            self.trace.entangled[id(container)] = container
        self.refuse_if_shared(place, container)

    def visit_For(self, node: ast.For) -> None:
        """A list that the loop both walks and updates is copied first, so that it is one list."""
        walked = {x.id for x in ast.walk(node.iter) if isinstance(x, ast.Name)}
        for name in walked.intersection(assigned_names(*node.body)):
            items = self.variables.get(name)
            if type(items) is list and not self.is_shared(items, self.variables):
                self.variables[name] = items if self.is_fresh(items) else items.copy()
        super().visit_For(node)

    def visit_Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        self.locate(node)
        value = self.policy.settle(node.targets, value)
        if len(node.targets) > 1:  # so that they all hold one object
            value = self._converted(value)
        for target in node.targets:
            self.locate(node)
            self.bind(target, value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        if isinstance(node.target, ast.Name):
            name, annotation = node.target.id, partial(self.visit, node.annotation)
            self.declared[name] = annotation
            if not node.value and name in self.variables:
                self.variables[name] = self.policy.declare(self.variables[name], annotation)
        if node.value:
            self.bind(node.target, self.visit(node.value))

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        def updated(old: object) -> object:
            change = self.visit(node.value)
            self.locate(node)
            if not (self.policy.extending_copies and isinstance(old, list)):
                self._refuse_copy(node.target, old)  # Python would change a list in place
            return self.policy.operate(OPERATORS[type(node.op)], old, change)

        target = node.target
        if isinstance(target, ast.Subscript):
            container, index = self.visit(target.value), self.visit(target.slice)
            self.locate(target)
            self._set_item(target, container, index, updated(container[index]))
        else:
            self.bind(target, updated(self.visit(target)))

    def visit_Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if not isinstance(target, ast.Name):
                raise UnsupportedSyntax("only a variable can be deleted in a kernel")
            self.variables[target.id] = Unbound("was deleted")

    def visit_Expr(self, node: ast.Expr) -> None:
        self.discard(self.visit(node.value))

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> None:
        is_debugging = isinstance(node, ast.Import) and all(x.name in DEBUGGERS for x in node.names)
        if not (self.policy.allows_imports or is_debugging):
            message = "`import` is not supported in a kernel"
            raise UnsupportedSyntax(message, hint="do this in host code")
        code = compile(ast.Module([node], []), self.source.file, "exec")
        with forks.delayed():
            exec(code, self.source.function.__globals__, self.variables)

    visit_ImportFrom = visit_Import

    def visit_Pass(self, node: ast.Pass) -> None:
        pass

    def visit_Assert(self, node: ast.Assert) -> None:
        condition, message = self.tested(node.test), node.msg and self.visit(node.msg)
        self.locate(node)
        self.policy.check(condition, message)

    def visit_Raise(self, node: ast.Raise) -> None:
        if self.device_depth or not node.exc:
            raise UnsupportedSyntax("`raise` cannot run on the device", hint="use an assertion")
        raise self.visit(node.exc)

    def visit_With(self, node: ast.With) -> None:
        item, *others = node.items

        def body(value: object) -> None:
            if item.optional_vars:
                self.bind(item.optional_vars, value, raw=True)
            inner = ast.copy_location(ast.With(others, node.body), node)
            self.run([inner] if others else node.body)
            self.locate(node)

        self.enter(self.visit(item.context_expr), body)

    def visit_Yield(self, node: ast.Yield) -> None:
        if not self.on_yield or self.device_depth:
            raise UnsupportedSyntax(
                "`yield` can only stand in a context manager, outside of loops and conditionals "
                "that run on the device"
            )
        value = node.value and self.visit(node.value)
        self.locate(node)
        self.on_yield(value)

    def visit_Lambda(self, node: ast.Lambda) -> Closure:
        return Closure(node, self)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> None:
        function: object = Closure(node, self)
        for decorator in reversed(node.decorator_list):
            function = self.policy.call(self.visit(decorator), [function], {})
        self.variables[node.name] = function
