"""TileLang's rules for the shared evaluator: bindings are immutable, and control flow is a tree.

The evaluator's flags for `break`, `continue` and `return` become expressions where they differ
between the sides of a branch.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from anytile import frontend, ir
from anytile.errors import CompileError
from anytile.frontend.debugging import Stop
from anytile.frontend.flow import BROKE, RESULT, RETURNED, SKIPPING
from anytile.frontend.joins import UNREACHED, Unbound, children_of, is_same_constant, with_children
from anytile.frontend.source import assigned_names
from anytile.frontend.statements import Evaluator
from anytile.tilelang._language import loops, python, tree
from anytile.tilelang._language.buffers import Buffer, Region, element_of
from anytile.tilelang._language.builder import (
    Builder,
    Exit,
    Pointer,
    building,
    current,
    new_variable,
)
from anytile.tilelang._language.dtypes import BOOL
from anytile.tilelang._language.expr import RUNNING, Axis, Expr, expr, select, truth

_FLAGS = (SKIPPING, BROKE, RETURNED)
_NUMBERS = (Expr, int, float, np.number, np.bool_)
_REBOUND = Unbound(
    "is used outside the loop that defines it",
    "bindings are immutable; T.alloc_var makes a variable that can change",
)


@dataclass(frozen=True)
class Ref:
    """A macro's parameter of this type is its argument's element: assigning to it stores."""

    element: Expr

    def __class_getitem__(cls, kind: Any) -> type[Ref]:
        return cls


def frozen(value: Any, name: str = "value") -> Any:
    """`value` as it is now, whatever is stored later."""
    bind = current().bind
    if isinstance(value, Region):
        starts, shape = [expr(bind(x)) for x in value.starts], [bind(x) for x in value.shape]
        return Region(value.buffer, starts, shape)
    return bind(value, name)


def _unpacked(target: ast.expr, value: Any) -> Any:
    """`value`, with all that `target` takes out of it read before any of it is stored."""
    if not (isinstance(target, ast.Tuple | ast.List) and isinstance(value, tuple | list)):
        return value
    items = list(map(frozen, value))
    if len(items) == len(target.elts):
        items = list(map(_unpacked, target.elts, items))
    return getattr(value, "_make", type(value))(items)


class _Evaluator(Evaluator):
    _exits: list[Exit] | None = None  # those that the caller takes, if it is in the kernel too

    def run_function(self, body: Sequence[ast.stmt]) -> Any:
        builder = current()
        builder.refuse_exits()
        self._exits = [] if builder.launch else None
        result = super().run_function(body)
        builder.exits += self._exits or ()
        return result

    def _mutable(self, name: str) -> Expr | None:
        """The element that assigning to `name` stores to, if there is one."""
        held = self.variables.get(name)
        element = held.element if isinstance(held, Ref) else None
        if isinstance(held, Buffer):
            element = element_of(held)
        return element if element is not None and current().is_visible(element) else None

    def visit_Name(self, node: ast.Name) -> Any:
        value = self.lookup(node.id)
        if isinstance(value, Buffer) and value.scope() == "local.var":
            return value._as_expr()
        return value.element if isinstance(value, Ref) else value

    def refuse_mutation(self, container: object) -> None:
        """As in TileLang, a method changes an object once, wherever its call stands."""
        if id(container) in self.trace.entangled:
            super().refuse_mutation(container)

    def visit_Set(self, node: ast.Set) -> set[Any]:
        return self.policy.adopt(super().visit_Set(node))

    def tested(self, node: ast.expr) -> Any:
        return python.as_number(self.visit(node))

    def bind(self, target: ast.expr, value: Any, annotation: Any = None, raw: bool = False) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            items = [value] if isinstance(value, Expr) else self.unrolled(value)
            value = list(items) if raw else _unpacked(target, list(items))
        elif isinstance(target, ast.Name) and not raw:
            if isinstance(value, _NUMBERS) and (element := self._mutable(target.id)) is not None:
                return current().store(element, value)
            if isinstance(value, Buffer) and value.name == "buffer":
                value.data.name = target.id
            value = frozen(value, target.id)
        return super().bind(target, value, annotation, raw)

    def visit_Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        self.locate(node)
        if len(node.targets) > 1:
            value = frozen(reduce(lambda x, target: _unpacked(target, x), node.targets, value))
        for target in node.targets:
            self.bind(target, value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            return self.bind(node.target, self.visit(node.value))
        name = getattr(node.target, "id", "")
        if isinstance(pointer := self.variables.get(name), Pointer):
            declared = self.visit(node.annotation)
            if isinstance(declared, Buffer):
                self.variables[name] = pointer.declare(declared)
        return None

    def visit_Expr(self, node: ast.Expr) -> None:
        builder, value = current(), self.visit(node.value)
        exits, builder.exits = builder.exits, []
        frozen(value)
        for exit in exits:
            condition = ir.TRUE if exit.is_taken is None else exit.is_taken
            self.branch(condition, partial(self._take, exit), lambda: None)

    def _take(self, exit: Exit) -> None:
        builder = current()
        if exit.is_taken is not None:
            builder.store(exit.is_taken, False)  # the loop that it leaves may start again
        if exit.name == "loop_break" and self.loop_depth:
            self.variables[SKIPPING] = self.variables[BROKE] = ir.TRUE
            return
        if self._exits is not None:
            self._exits.append(Exit(exit.name, is_taken := builder.kernel_variable(BOOL)))
            builder.store(is_taken, True)
        elif exit.name == "loop_break":
            raise CompileError("`T.loop_break` must be inside a `for` or a `while`")
        self.leave(None)

    def stop(self, line: int, debugger: Callable[[], Any]) -> None:
        variables = self.visible()
        values = {name: x for name in variables if (x := _contents(variables[name]))}
        stop = Stop(
            self.source, line, debugger, lambda xs: variables | dict(zip(values, xs, strict=True))
        )
        current().emit(tree.Breakpoint(tuple(values.values()), stop))

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> None:
        code = compile(ast.Module([node], []), self.source.file, "exec")
        exec(code, self.source.function.__globals__, self.variables)

    visit_ImportFrom = visit_Import

    def visit_With(self, node: ast.With) -> None:
        builder, (item, *others) = current(), node.items
        manager = self.visit(item.context_expr)
        block, was_on_host = builder.block, builder.launch is None

        def body(value: Any) -> None:
            if item.optional_vars:
                self.bind(item.optional_vars, value, raw=True)
            self.run(
                [ast.copy_location(ast.With(others, node.body), node)] if others else node.body
            )
            self.locate(node)
            # The flags do not know of a branch or a loop that a context manager has opened.
            is_nested = builder.block is not block and not isinstance(manager, loops.Kernel)
            if is_nested and self.variables[SKIPPING] is not ir.FALSE:
                raise CompileError(
                    "cannot leave this `with` early", hint="use Python's `if` and `while`"
                )

        self.policy.enter(manager, body)
        if was_on_host and isinstance(self.variables[RETURNED], Expr):
            # Threads that return have left the kernel, and the host goes on.
            self.variables.update(dict.fromkeys(_FLAGS, ir.FALSE) | {RESULT: UNREACHED})

    def run(self, statements: Sequence[ast.stmt]) -> None:
        """What follows an early exit nests, so that it sees the bindings before it."""
        for position, statement in enumerate(statements):
            if (skipping := self.variables[SKIPPING]) is not ir.FALSE:
                return self.unless(skipping, lambda at=position: self.run(statements[at:]))  # type: ignore[misc]
            self.visit(statement)
            current().refuse_exits()
        return None

    def _connect(self, node: ast.expr, name: str, operands: Iterator[Any]) -> Any:
        """An operand with effects, such as a macro's, has them only where Python would reach it.

        Of numbers, the result is the operand that decides it, as in Python.
        """
        builder, traced, last = current(), None, None
        while True:
            with builder.inside(body := tree.Body()):
                value = next(operands, UNREACHED)
            self.locate(node)
            number = python.as_number(value)
            number = number if isinstance(number, _NUMBERS) else bool(number)
            if traced is not None and any(map(_has_effects, body)):
                kept = expr(name == "or")
                if traced.dtype is not BOOL:
                    kept = traced = expr(frozen(traced))
                goes_on = truth(traced) if name == "and" else ~truth(traced)
                branch = builder.emit(tree.If(builder.bind(goes_on), body))
                if isinstance(traced := _join(branch, number, kept), Unbound):
                    raise CompileError(f"this expression {traced.reason}")
                traced = expr(traced)
                continue
            builder.splice(body)
            if value is UNREACHED:
                return last if traced is None else traced
            decides = not isinstance(number, Expr) and bool(number) == (name == "or")
            if traced is None:
                traced = number if isinstance(number, Expr) else None
            elif traced.dtype is not BOOL or not _is_flag(number):
                traced = frozen(traced)
                sides = (number, traced) if name == "and" else (traced, number)
                value = traced = select(traced, *python.in_exact_type(*sides))
            elif isinstance(number, Expr):
                traced = self.policy.logical(name, traced, number)
            elif decides and RUNNING in traced.leaves:
                builder.bind(traced)  # for its effects
            if decides:
                return value
            last = value

    def choose(self, node: ast.IfExp, condition: Any) -> Any:
        builder, statement = current(), tree.If(condition)
        values = []
        for body, side in zip(statement.bodies(), (node.body, node.orelse), strict=True):
            with builder.inside(body):
                values.append(self.visit(side))
        self.locate(node)
        if not any(statement.bodies()) and all(isinstance(x, _NUMBERS) for x in values):
            return select(condition, *values)
        statement.condition = builder.bind(condition)
        if isinstance(value := _join(builder.emit(statement), *values), Unbound):
            raise CompileError(f"this expression {value.reason}")
        for side in values:
            self._entangle(self.variables | {RESULT: side}, {RESULT: value})
        return value

    def branch(
        self, condition: Any, then: Callable[[], None], otherwise: Callable[[], None]
    ) -> None:
        if isinstance(condition, ir.Constant):
            return then() if condition.value else otherwise()
        builder, outer, sides = current(), self.variables, []
        statement = builder.emit(tree.If(builder.bind(condition, "condition")))
        for body, action in zip(statement.bodies(), (then, otherwise), strict=True):
            self.variables = dict(outer)
            with self._device_region(outer), builder.inside(body):
                action()
            sides.append(self.variables)
        self.variables = outer
        for name in sides[0] | sides[1]:
            a, b = (side.get(name, UNREACHED) for side in sides)
            if name in _FLAGS and a is not b:
                outer[name] = python.as_flag(_join(statement, _unflagged(a), _unflagged(b)))
            else:
                outer[name] = _join(statement, a, b, name)
        for side in sides:
            self._entangle(side, {name: outer[name] for name in side})
        return None

    def visit_While(self, node: ast.While) -> None:
        builder = current()
        with builder.inside(test := tree.Body()):
            condition = self.condition(node.test)
        self.loop_depth += 1
        if condition is ir.FALSE:
            builder.splice(test)
        else:
            self.locate(node)
            loop = _while_loop(test, _unflagged(condition))
            self._device_loop(node, partial(_iteration, loop, test, _unflagged(condition)))
            if loop.condition is expr(True):
                raise CompileError(
                    "this loop never ends, as its condition is a constant",
                    hint="bindings are immutable; T.alloc_var makes a variable that can change",
                )
        self._end_loop(node)

    def _device_loop(self, node: Any, indices: Any) -> None:
        builder, exits, before = current(), {}, dict(self.variables)
        with self._device_region(before), indices() as (loop, index):
            if isinstance(node, ast.For):
                self.bind(node.target, index, raw=True)
            self.run(node.body)
            self.locate(node)
            has_result = all(self.variables[RESULT] is not x for x in (None, UNREACHED))
            for name in (BROKE, RETURNED):
                if (flag := self.variables[name]) is not ir.FALSE:
                    if not isinstance(loop, tree.Loop) or has_result:
                        raise CompileError(
                            "cannot leave this loop early",
                            hint="only a serial loop in a kernel can be left, and with no value",
                        )
                    exits[name] = new_variable(BOOL)
                    builder.store(exits[name], _unflagged(flag))
        updated = _updated_names(node)
        for name, old in before.items():
            # The body was traced once, so a total holds its first step.
            new = self.variables[name]
            is_stale = name in updated or (isinstance(new, Expr) and not new.is_constant)
            if is_stale and name.isidentifier() and not _is_same(old, new):
                self.variables[name] = _REBOUND
        for name, variable in exits.items():
            builder.declare(variable.attrs["buffer"], before=loop)
            self.variables[name] = builder.bind(variable)
        if exits:
            test = True if loop.condition is None else loop.condition
            loop.condition = self.policy.logical("and", ~exits[BROKE], test)


def _updated_names(loop: ast.stmt) -> set[str]:
    """The variables whose next values the loop makes from their own, as in `total += 1`."""
    names = set[str]()
    for node in ast.walk(loop):
        if isinstance(node, ast.AugAssign):
            names.update(assigned_names(node.target))
        elif isinstance(node, ast.Assign):
            read = {x.id for x in ast.walk(node.value) if isinstance(x, ast.Name)}
            names |= read.intersection(assigned_names(*node.targets))
    return names


def _is_same(a: object, b: object) -> bool:
    return a is b or (isinstance(a, int | float | str) and is_same_constant(a, b))


def _is_flag(x: Any) -> bool:
    return x.dtype is BOOL if isinstance(x, Expr) else x in (0, 1)


def _has_effects(statement: tree.Statement) -> bool:
    return not isinstance(statement, tree.Let) or RUNNING in statement.value.leaves


def _while_loop(test: tree.Body, condition: Expr) -> tree.Loop:
    """A loop's condition is one expression, so one that needs statements goes in a variable."""
    builder = current()
    if test:
        condition = new_variable(BOOL)
        builder.declare(condition.attrs["buffer"])
        builder.store(condition, True)
    return builder.emit(tree.Loop(Axis(1), None, condition))


@contextmanager
def _iteration(loop: tree.Loop, test: tree.Body, condition: Expr) -> Iterator[loops.Opened]:
    builder, is_reached = current(), expr(True)
    with builder.inside(loop.body):
        if test:
            assert loop.condition is not None
            builder.splice(test)
            builder.store(is_reached := loop.condition, condition)
        with builder.when(is_reached):
            yield loop, None


def _contents(value: Any) -> tuple[Expr, Sequence[Axis]] | None:
    """What a debugger shows of a scalar or of a buffer on chip."""
    axes: list[Axis] = []
    if isinstance(value, Ref):
        value = value.element
    elif isinstance(value, Buffer) and value.scope() == "local.var":
        value = value._as_expr()
    elif isinstance(value, Buffer) and not value.data.is_global:
        if not all(isinstance(size, int) for size in value.shape):
            return None
        axes = list(map(Axis, value.shape))
        value = value._load([axis.index() for axis in axes])
    is_scalar = isinstance(value, Expr) and not isinstance(value, Pointer)
    return (value, axes) if is_scalar and current().is_visible(value) else None


def _unflagged(flag: Any) -> Expr:
    return flag if isinstance(flag, Expr) else expr(bool(flag.value))


def _join(branch: tree.If, a: Any, b: Any, name: str = "value") -> Any:
    """What stands, after `branch`, for `a` from its first side or `b` from its second."""
    if b is UNREACHED or _is_same(a, b):
        return a
    if a is UNREACHED:
        return b
    if isinstance(a, tuple | list | dict) and type(a) is type(b) and len(a) == len(b):
        pairs = zip(children_of(a) or (), children_of(b) or (), strict=True)
        joined = [_join(branch, x, y, name) for x, y in pairs]
        return next((x for x in joined if isinstance(x, Unbound)), with_children(a, joined))
    if not (isinstance(a, _NUMBERS) and isinstance(b, _NUMBERS)):
        return Unbound("differs between the sides of a branch that the device takes")
    try:
        builder, values = current(), python.in_exact_type(a, b)
    except TypeError as error:
        return Unbound(f"differs between the sides of a branch, and {error}")
    if all(x.is_pure and builder.is_visible(x) for x in values):
        return select(branch.condition, *values)
    if builder.launch is None or not all(
        _ends(body, x) for body, x in zip(branch.bodies(), values, strict=True)
    ):
        return Unbound("is used outside the loop or branch that defines it")
    variable = new_variable(values[0].dtype)
    builder.declare(variable.attrs["buffer"], before=branch)
    for body, value in zip(branch.bodies(), values, strict=True):
        body.append(tree.Store(variable, value))
    return builder.bind(variable, name)


def _ends(body: tree.Body, value: Expr) -> bool:
    """Whether `value` can be evaluated at the end of `body`."""
    defined = {s.storage for s in body if isinstance(s, tree.Allocate)}
    names = {s.name for s in body if isinstance(s, tree.Let)}
    return current().closed & value.leaves <= defined | names


@contextmanager
def tracing(builder: Builder) -> Iterator[frontend.Trace]:
    """Within this, `frontend.call` appends to `builder`."""
    with building(builder), frontend.tracing(python.Policy(), ir.Function("", ())) as trace:
        trace.evaluator = _Evaluator
        yield trace
