"""Builds a kernel's control flow as a tree of statements, in which bindings are immutable.

The evaluator's flags for `break`, `continue` and `return` become expressions where they differ
between the sides of a branch.
"""

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

from anytile import frontend, ir
from anytile.errors import CompileError
from anytile.frontend.control import Action, Thunk
from anytile.frontend.debugging import Stop
from anytile.frontend.flow import BROKE, RESULT, RETURNED, SKIPPING
from anytile.frontend.joins import UNREACHED, Unbound, children_of, is_same_constant, with_children
from anytile.frontend.policy import Condition, Connective
from anytile.frontend.source import assigned_names
from anytile.tilelang._language import loops, tree
from anytile.tilelang._language.buffers import Buffer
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
from anytile.tilelang._language.python import (
    NUMBERS,
    Policy,
    as_flag,
    as_number,
    connected,
    frozen,
    in_exact_type,
)

_FLAGS = (SKIPPING, BROKE, RETURNED)
_IMMUTABLE = "bindings are immutable; T.alloc_var makes a variable that can change"


@contextmanager
def tracing(builder: Builder) -> Iterator[frontend.Trace]:
    """Within this, `frontend.call` appends to `builder`."""
    with building(builder), frontend.evaluating(Policy(), _TreeEvaluator) as trace:
        yield trace


class _TreeEvaluator(frontend.Evaluator):
    nests_after_exit = True
    _exits: list[Exit] | None = None  # those that the caller takes, if it is in the kernel too

    def device_branch(self, condition: Condition, then: Action, otherwise: Action) -> None:
        builder, sides = current(), []
        statement = builder.emit(tree.If(builder.let(expr(condition), "condition")))
        for body, action in zip(statement.bodies(), (then, otherwise), strict=True):
            with self.device_region(self.variables) as side, builder.inside(body):
                action()
            sides.append(side)
        for name in sides[0] | sides[1]:
            a, b = (side.get(name, UNREACHED) for side in sides)
            if name in _FLAGS and a is not b:
                self.variables[name] = as_flag(expr(_join(statement, _unflagged(a), _unflagged(b))))
            else:
                self.variables[name] = _join(statement, a, b, name)
        for side in sides:
            self.entangle(side, {name: self.variables[name] for name in side})

    def device_choice(self, condition: Condition, then: Thunk, otherwise: Thunk) -> object:
        builder, statement, values = current(), tree.If(expr(condition)), []
        for body, side in zip(statement.bodies(), (then, otherwise), strict=True):
            with builder.inside(body):
                values.append(side())
        if not any(statement.bodies()) and all(isinstance(x, NUMBERS) for x in values):
            return select(condition, *values)
        statement.condition = builder.let(expr(condition))
        chosen = _chosen(builder.emit(statement), *values)
        for value in values:
            self.entangle(self.variables | {RESULT: value}, {RESULT: chosen})
        return chosen

    def short_circuit(
        self, name: Connective, left: frontend.Traced, right: Thunk, as_truth: bool
    ) -> object:
        """An operand with effects, such as a macro's, has them only where Python would reach it."""
        builder, first, before = current(), expr(left), self.variables
        with self.device_region(before) as after, builder.inside(body := tree.Body()):
            value = right()
        second = expr(value if isinstance(value, NUMBERS) else bool(value))
        if as_truth:
            first, second = truth(first), truth(second)
        rebound = {x: old for x, old in before.items() if after[x] is not old}
        self.variables.update(after)
        if rebound or any(map(_has_effects, body)):
            kept = expr(name == "or")
            if first.dtype is not BOOL:
                kept = first = expr(frozen(first))
            goes_on = truth(first) if name == "and" else ~truth(first)
            branch = builder.emit(tree.If(builder.let(goes_on), body))
            self.variables |= {x: _join(branch, after[x], old, x) for x, old in rebound.items()}
            return expr(_chosen(branch, second, kept))
        builder.splice(body)
        decides = not isinstance(value, Expr) and bool(value) == (name == "or")
        is_flag = second.dtype is BOOL or (not isinstance(value, Expr) and second.value in (0, 1))
        if first.dtype is not BOOL or not is_flag:
            first = expr(frozen(first))
            sides = (second, first) if name == "and" else (first, second)
            return select(first, *in_exact_type(*sides))
        if isinstance(value, Expr):
            return connected(name, first, second)
        if decides and RUNNING in first.leaves:
            builder.let(first)  # for its effects
        return value if decides else first

    def device_for(self, node: ast.For, iterable: object) -> bool:
        if isinstance(iterable, loops.DeviceLoop):
            self._loop(node, iterable._open())
        elif isinstance(iterable, Expr):  # `T.thread_binding`
            self._loop(node, nullcontext((None, iterable)))
        return isinstance(iterable, loops.DeviceLoop | Expr)

    def device_while(self, node: ast.While) -> None:
        """A loop's condition is one expression, so one that needs statements goes in a variable."""
        builder = current()
        with builder.inside(test := tree.Body()):
            condition = _unflagged(self.condition(node.test))
        if condition is expr(False):
            builder.splice(test)
            return
        self.locate(node)
        goes_on = condition
        if test:
            builder.declare((goes_on := new_variable(BOOL)).attrs["buffer"])
            builder.store(goes_on, True)
        loop = builder.emit(tree.Loop(Axis(1), None, goes_on))

        @contextmanager
        def iteration() -> Iterator[loops.Opened]:
            with builder.inside(loop.body):
                if test:
                    builder.splice(test)
                    builder.store(goes_on, condition)
                with builder.when(goes_on if test else expr(True)):
                    yield loop, None

        self._loop(node, iteration())
        if loop.condition is expr(True):
            message = "this loop never ends, as its condition is a constant"
            raise CompileError(message, hint=_IMMUTABLE)

    def _loop(
        self, node: ast.For | ast.While, opened: AbstractContextManager[loops.Opened]
    ) -> None:
        builder, exits = current(), {}
        with self.device_region(self.variables) as after, opened as (loop, index):
            self.iterate(node, index)
            self.locate(node)
            has_result = all(after[RESULT] is not x for x in (None, UNREACHED))
            for name in (x for x in (BROKE, RETURNED) if after[x] is not ir.FALSE):
                if not isinstance(loop, tree.Loop) or has_result:
                    raise CompileError(
                        "cannot leave this loop early",
                        hint="only a serial loop in a kernel can be left, and with no value",
                    )
                exits[name] = new_variable(BOOL)
                builder.store(exits[name], _unflagged(after[name]))
        updated = _updated_names(node)
        for name, old in self.variables.items():
            # The body was traced once, so a total holds its first step.
            new = after[name]
            is_stale = name in updated or (isinstance(new, Expr) and not new.is_constant)
            if is_stale and name.isidentifier() and not _is_same(old, new):
                after[name] = Unbound("is used outside the loop that defines it", _IMMUTABLE)
        self.variables.update(after)
        for name, variable in exits.items():
            builder.declare(variable.attrs["buffer"], before=loop)
            self.variables[name] = builder.bind(variable)
        if exits and isinstance(loop, tree.Loop):
            test = expr(True) if loop.condition is None else loop.condition
            loop.condition = connected("and", ~exits[BROKE], test)

    def enter(
        self, manager: AbstractContextManager[object], body: Callable[[object], None]
    ) -> None:
        builder, is_kernel = current(), isinstance(manager, loops.Kernel)
        if is_kernel and builder.constants is None:  # only the signature is wanted
            return
        block, was_on_host = builder.block, builder.launch is None
        with manager as value:
            body(value)
            # The flags do not know of a branch or a loop that a context manager has opened.
            is_nested = builder.block is not block and not is_kernel
            if is_nested and self.variables[SKIPPING] is not ir.FALSE:
                hint = "use Python's `if` and `while`"
                raise CompileError("cannot leave this `with` early", hint=hint)
        if was_on_host and isinstance(self.variables[RETURNED], Expr):
            # Threads that return have left the kernel, and the host goes on.
            self.variables.update(dict.fromkeys(_FLAGS, ir.FALSE) | {RESULT: UNREACHED})

    def stop(self, line: int, debugger: Thunk) -> None:
        variables = self.visible()
        values = {name: x for name in variables if (x := _contents(variables[name]))}
        stop = Stop(
            self.source, line, debugger, lambda xs: variables | dict(zip(values, xs, strict=True))
        )
        current().emit(tree.Breakpoint(tuple(values.values()), stop))

    @contextmanager
    def calling(self) -> Iterator[None]:
        (builder := current()).refuse_exits()
        self._exits = [] if builder.launch else None
        yield
        builder.exits += self._exits or ()

    def discard(self, value: object) -> None:
        exits, current().exits = current().exits, []
        frozen(value)
        for exit in exits:
            self.branch(
                ir.TRUE if exit.is_taken is None else exit.is_taken, partial(self._take, exit)
            )

    def end_statement(self) -> None:
        current().refuse_exits()

    def _take(self, exit: Exit) -> None:
        builder = current()
        if exit.is_taken is not None:
            builder.store(exit.is_taken, False)  # the loop that it leaves may start again
        if exit.name == "loop_break" and self.loop_depth:
            return self.leave_loop()
        if self._exits is not None:
            self._exits.append(Exit(exit.name, is_taken := builder.kernel_variable(BOOL)))
            builder.store(is_taken, True)
        elif exit.name == "loop_break":
            raise CompileError("`T.loop_break` must be inside a `for` or a `while`")
        return self.leave(None)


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


def _has_effects(statement: tree.Statement) -> bool:
    return not isinstance(statement, tree.Let) or RUNNING in statement.value.leaves


def _contents(value: object) -> tuple[Expr, Sequence[Axis]] | None:
    """What a debugger shows of a scalar or of a buffer on chip."""
    axes: list[Axis] = []
    if isinstance(value := as_number(value), Buffer) and not value.data.is_global:
        if not all(isinstance(size, int) for size in value.shape):
            return None
        axes = [Axis(int(size)) for size in value.shape]
        value = value._load([axis.index() for axis in axes])
    if isinstance(value, Expr) and not isinstance(value, Pointer) and current().is_visible(value):
        return value, axes
    return None


def _unflagged(flag: object) -> Expr:
    return expr(bool(flag.value) if isinstance(flag, ir.Constant) else flag)


def _is_same(a: object, b: object) -> bool:
    return a is b or (isinstance(a, int | float | str) and is_same_constant(a, b))


def _chosen(branch: tree.If, a: object, b: object) -> object:
    if isinstance(value := _join(branch, a, b), Unbound):
        raise CompileError(f"this expression {value.reason}")
    return value


def _join(branch: tree.If, a: object, b: object, name: str = "value") -> object:
    """What stands, after `branch`, for `a` from its first side or `b` from its second."""
    if b is UNREACHED or _is_same(a, b):
        return a
    if a is UNREACHED:
        return b
    parts, others = children_of(a) or (), children_of(b) or ()
    if isinstance(a, tuple | list | dict) and type(a) is type(b) and len(parts) == len(others):
        joined = [_join(branch, x, y, name) for x, y in zip(parts, others, strict=True)]
        return next((x for x in joined if isinstance(x, Unbound)), with_children(a, joined))
    if not (isinstance(a, NUMBERS) and isinstance(b, NUMBERS)):
        return Unbound("differs between the sides of a branch that the device takes")
    try:
        builder, values = current(), in_exact_type(a, b)
    except TypeError as error:
        return Unbound(f"differs between the sides of a branch, and {error}")
    if all(x.is_pure and builder.is_visible(x) for x in values):
        return select(branch.condition, *values)
    if builder.launch is None or not all(map(_ends, branch.bodies(), values)):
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
