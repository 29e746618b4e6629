"""Evaluates Python's control flow, as far as the host decides it.

`break`, `continue` and `return` set flags, which are kept among the variables and so merge like
them. The statements after one that may have set a flag run under an `if`.
"""

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from types import MappingProxyType
from typing import Self, cast

from anytile import ir
from anytile.errors import CompileError
from anytile.frontend.control import Action
from anytile.frontend.expressions import Expressions
from anytile.frontend.joins import UNREACHED, Unbound
from anytile.frontend.policy import Condition
from anytile.frontend.scopes import Variables
from anytile.frontend.sharing import counterparts

SKIPPING = "<skipping>"  # the rest of this iteration or function
BROKE = "<broke>"  # out of the innermost loop, perhaps by returning
RETURNED = "<returned>"
RESULT = "<result>"
RUNNING = {SKIPPING: ir.FALSE, BROKE: ir.FALSE, RETURNED: ir.FALSE, RESULT: UNREACHED}


class Flow(Expressions):
    loop_depth = 0
    # By the depth of an open loop, the variables that its `break` copies, each under its new name.
    kept_at_break: Mapping[int, Mapping[str, str]] = MappingProxyType({})
    # Variables that have a value only where the open iteration has not been left. The rest of it
    # may read them, and at its end they become what is here.
    lapsing: Mapping[str, Unbound] = MappingProxyType({})

    def inner_scope(self) -> Self:
        scope = type(self)(self.trace, self.source, self)
        scope.caller, scope.device_depth = self.caller, self.device_depth
        scope.variables.update(RUNNING)
        return scope

    def flag(self, name: str) -> Condition:
        return cast(Condition, self.variables[name])

    def run_function(self, body: Sequence[ast.stmt]) -> object:
        self.variables.update(RUNNING)
        with self.calling():
            self.run(body)
            self.unless(RETURNED, lambda: self.leave(None))
        if isinstance(result := self.variables[RESULT], Unbound):
            location = self.locate(body[-1])
            raise CompileError(f"the function's result {result.reason}", location, result.hint)
        return result

    def run(self, statements: Sequence[ast.stmt]) -> None:
        pending = list(reversed(statements))

        def until_flagged() -> None:
            while pending and self.variables[SKIPPING] is ir.FALSE:
                self.visit(pending.pop())
                self.end_statement()
            if self.nests_after_exit:
                remainder()

        def remainder() -> None:
            # Each stretch gets an `if` of its own, so that many early exits need not nest.
            while pending and self.variables[SKIPPING] is not ir.TRUE:
                self.unless(SKIPPING, until_flagged)

        remainder()

    def unless(self, flag: str, action: Action) -> None:
        """Runs `action` where `flag`, which implies skipping, is not set."""

        def running() -> None:
            self.variables.update(RUNNING)
            action()

        def skipped() -> None:
            self.variables[SKIPPING] = ir.TRUE
            if not self.loop_depth:
                self.variables[BROKE] = self.variables[RETURNED] = ir.TRUE

        self.branch(~self.flag(flag), running, skipped)

    def branch(self, condition: Condition, then: Action, otherwise: Action = lambda: None) -> None:
        if isinstance(condition, ir.Constant):
            return then() if condition.value else otherwise()
        return self.device_branch(condition, then, otherwise)

    def leave(self, result: object) -> None:
        self.variables.update(
            {SKIPPING: ir.TRUE, BROKE: ir.TRUE, RETURNED: ir.TRUE, RESULT: result}
        )

    def leave_loop(self) -> None:
        self.variables[SKIPPING] = self.variables[BROKE] = ir.TRUE
        for copy, name in self.kept_at_break.get(self.loop_depth, {}).items():
            self.variables[copy] = self.variables[name]

    def visit_Return(self, node: ast.Return) -> None:
        self.leave(node.value and self.visit(node.value))

    def visit_Break(self, node: ast.Break) -> None:
        self.leave_loop()

    def visit_Continue(self, node: ast.Continue) -> None:
        self.variables[SKIPPING] = ir.TRUE

    def visit_If(self, node: ast.If) -> None:
        condition = self.condition(node.test)
        self.branch(condition, lambda: self.run(node.body), lambda: self.run(node.orelse))

    def visit_For(self, node: ast.For) -> None:
        iterable = self.visit(node.iter)
        self.locate(node.iter)
        self.loop_depth += 1
        if not self.device_for(node, iterable):
            for item in self.unrolled(iterable):
                with self.iteration():
                    self.unless(BROKE, partial(self.iterate, node, item))
                if self.variables[BROKE] is ir.TRUE:
                    break
        self._end_loop(node)

    def visit_While(self, node: ast.While) -> None:
        self.loop_depth += 1
        self.device_while(node)
        self._end_loop(node)

    @contextmanager
    def iteration(self) -> Iterator[None]:
        outer, self.lapsing = self.lapsing, {}
        yield
        self.variables.update(self.lapsing)
        self.lapsing = outer

    def iterate(self, node: ast.For | ast.While, item: object) -> None:
        if isinstance(node, ast.For):
            self.bind(node.target, item, raw=True)
        self.run(node.body)

    def _end_loop(self, node: ast.For | ast.While) -> None:
        self.loop_depth -= 1
        broke = self.flag(BROKE)
        self.variables[SKIPPING] = self.variables[BROKE] = self.variables[RETURNED]
        if node.orelse:
            self.branch(~broke, lambda: self.run(node.orelse))

    @contextmanager
    def device_region(self, variables: Variables) -> Iterator[Variables]:
        """Evaluates from a copy of `variables`, which it gives. What they hold is from outside."""
        trace, enclosing = self.trace, self.trace.outer_variables
        trace.outer_variables = [variables, *(call.variables for call in trace.open_calls)]
        outer, self.variables = self.variables, dict(variables)
        yield self.variables
        self.variables, trace.outer_variables = outer, enclosing

    def entangle(self, originals: Variables, copies: Variables) -> list[object]:
        """Marks each copy of a shared object, and the object, as a change would reach only one.

        Gives the copies that were not marked yet.
        """
        entangled, new = self.trace.entangled, []
        for name in copies:
            for original, copy in counterparts(originals[name], copies[name]):
                # If the two are equal, the copy may be the other side's own object.
                if self.is_shared(original, originals) or self.holders(copy, originals):
                    if id(copy) not in entangled:
                        new.append(copy)
                    entangled.update({id(original): original, id(copy): copy})
        return new
