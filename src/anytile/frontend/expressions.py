"""Evaluates expressions: syntax in, and host objects or a language's `Traced` values out."""

from __future__ import annotations

import ast
import builtins
import operator
from abc import ABC, abstractmethod
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from anytile import ir
from anytile.errors import CompileError, Location
from anytile.frontend.debugging import Stop, is_debugger, shown
from anytile.frontend.joins import Unbound, children_of, leaves
from anytile.frontend.libraries import is_program_code
from anytile.frontend.paths import MISSING
from anytile.frontend.policy import Traced, UnboundVariable, UnsupportedSyntax
from anytile.frontend.recorder import is_reader
from anytile.frontend.sharing import count_holders
from anytile.frontend.source import Source, assigned_names
from anytile.frontend.trace import MAX_UNROLL, UNQUESTIONED_UNROLL, Trace


def is_in(item: Any, container: Any) -> bool:
    return item in container


def is_not_in(item: Any, container: Any) -> bool:
    return item not in container


OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.MatMult: operator.matmul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: is_in,
    ast.NotIn: is_not_in,
}
_CONVERSIONS: dict[int, Callable[[Any], Any]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}
MUTABLE = dict, UserDict, ChainMap, list, set, deque, UserList, np.ndarray
_MUTATORS = {
    *("append", "extend", "insert", "pop", "remove", "clear", "reverse", "sort"),
    *("update", "setdefault", "popitem", "add", "discard", "__setitem__", "__delitem__"),
    *("difference_update", "intersection_update", "symmetric_difference_update"),
    *("appendleft", "extendleft", "popleft", "rotate", "fill"),
}


def _shared(container: Any) -> CompileError:
    return CompileError(
        f"cannot change a Python {type(container).__name__} that another variable may hold too",
        hint="make a changed copy, and assign or return that",
    )


class Expressions(ABC):
    """One call of a function. A node is evaluated by the method `visit_` and its class's name."""

    def __init__(self, trace: Trace, source: Source, enclosing: Expressions | None) -> None:
        self.trace = trace
        self.policy = trace.policy
        self.source = source
        self.enclosing = enclosing
        self.caller = ir.current_location()
        self.variables: dict[str, Any] = {}
        self.declared: dict[str, Any] = {}  # annotations that wait for their variable's value
        self.device_depth = 0  # how many of this call's device loops and branches are open

    @abstractmethod
    def bind(self, target: ast.expr, value: Any, annotation: Any = None, raw: bool = False) -> None:
        """Assigns. `raw` leaves out the language's conversion."""

    @abstractmethod
    def choose(self, node: ast.IfExp, condition: ir.Value) -> Any:
        """Evaluates a conditional expression whose condition only the device knows."""

    @abstractmethod
    def inner_scope(self) -> Expressions:
        """An evaluator with variables of its own, for a comprehension."""

    def locate(self, node: ast.expr | ast.stmt) -> Location:
        """Makes `node` the place that new operations and errors point at."""
        ir.set_location(location := self._place_of(node))
        return location

    def _place_of(self, node: ast.expr | ast.stmt) -> Location:
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        return Location(self.source.file, node.lineno, node.col_offset, end, self.caller)

    def visit(self, node: ast.expr | ast.stmt, is_used: bool = True) -> Any:
        """A value that is only read from, or passed on, is not used: just those reads matter."""
        if is_statement := isinstance(node, ast.stmt):
            self.locate(node)  # until it moves on to one of its parts
        try:
            if not (visitor := getattr(self, f"visit_{type(node).__name__}", None)):
                word = ast.unparse(node).split()[0].strip("(:")
                raise UnsupportedSyntax(
                    f"`{word}` is not supported in a kernel", hint="do this in host code"
                )
            if watcher := self.trace.watcher:
                value = watcher.evaluate(self, node, self._place_of(node), visitor)
            else:
                value = visitor(node)
            if is_used:
                self.trace.recorder.use(value)
            return value
        except RecursionError:
            raise
        except Exception as cause:
            error = self.policy.error(cause)
            error.location = error.location or getattr(cause, "location", None)
            if not error.location:
                error.location = ir.current_location() if is_statement else self.locate(node)
            try:
                if error is cause:
                    raise
                raise error from cause
            finally:
                del error  # it refers to this frame, and the cycle would keep a launch's arrays

    def tested(self, node: ast.expr) -> Any:
        """The value whose truth a condition or a `not` asks for."""
        return self.visit(node)

    def condition(self, node: ast.expr) -> ir.Value:
        value = self.tested(node)
        location = self.locate(node)
        try:
            if isinstance(value, Traced):
                return self.policy.condition(value)
        except CompileError as error:
            error.location = location
            raise
        return ir.TRUE if value else ir.FALSE

    def lookup(self, name: str) -> Any:
        if name in self.variables:
            value = self.variables[name]
            if isinstance(value, Unbound):
                raise UnboundVariable(f"`{name}` {value.reason}", hint=value.hint)
            return value
        if self.enclosing:
            return self.enclosing.lookup(name)
        if not self.policy.locals_fall_back and name in self.source.local_names:
            raise NameError(f"`{name}` is read before it is assigned", name=name)
        if (value := self._outer_value(name)) is not MISSING:
            return self._adopt(value)
        if name in self.policy.builtins:
            return self.policy.builtins[name]
        if hasattr(builtins, name):
            return getattr(builtins, name)
        raise NameError(f"`{name}` is not defined", name=name)

    def outer_values(self, name: str) -> list[Any]:
        """What `name` holds outside of the kernel, unless a variable in it hides that."""
        if name in self.variables:
            return []
        if self.enclosing:
            return self.enclosing.outer_values(name)
        return [] if (value := self._outer_value(name)) is MISSING else [value]

    def _outer_value(self, name: str) -> object:
        if name in self.source.annotation_variables:
            return self.source.annotation_variables[name]
        return self.trace.recorder.paths.variable(self.source.function, name)

    def _adopt(self, value: object) -> object:
        """`Policy.adopt`, of a value that may be from outside and is not yet used."""
        if (seen := self.policy.adopt(value)) is not value:
            self.trace.recorder.converted(seen, value)
        return seen

    def visible(self) -> dict[str, Any]:
        """The variables that have a value here."""
        found = (self.enclosing.visible() if self.enclosing else {}) | self.variables
        return {k: x for k, x in found.items() if k.isidentifier() and not isinstance(x, Unbound)}

    def stop(self, line: int, debugger: Callable[[], Any]) -> None:
        variables = self.visible()
        stop = Stop(self.source, line, debugger, partial(shown, variables))
        ir.emit("breakpoint", leaves(variables), stop=stop)

    def unrolled(self, iterable: Iterable[Any]) -> Iterator[Any]:
        """Iterates on the host, within the limit that all of a kernel's such loops share."""
        if self._is_outer_iterator(iterable):
            self.refuse_mutation(iterable)
        trace, length = self.trace, max(operator.length_hint(iterable), 1)
        outer, nested = trace.open_iterations, trace.open_iterations * length
        trace.open_iterations = nested
        try:
            for item in iterable:
                trace.unrolled += 1
                foreseen = nested if trace.unrolled > UNQUESTIONED_UNROLL else length
                if max(trace.unrolled, foreseen) > MAX_UNROLL:
                    message = f"the kernel is past the limit of {MAX_UNROLL:,} unrolled iterations"
                    raise CompileError(message, hint="use a loop that is not unrolled")
                yield self.policy.adopt(item)
        finally:
            trace.open_iterations = outer

    def is_fresh(self, container: Any) -> bool:
        """Whether the kernel made it, and has opened no device loop or branch since."""
        trace = self.trace
        return not (
            trace.is_from_outside(container) or count_holders(container, trace.outer_variables)
        )

    def refuse_mutation(self, container: Any) -> None:
        """Such a region is traced once, however often it runs, and so is each call in it."""
        if self.device_depth or (self.trace.outer_variables and not self.is_fresh(container)):
            raise CompileError(
                f"cannot change a Python {type(container).__name__} in a loop or branch that "
                "runs on the device",
                hint="assign a new value to a variable",
            )
        if id(container) in self.trace.entangled:
            raise _shared(container)

    def refuse_if_shared(self, place: ast.expr, container: Any) -> None:
        """An update gives `place` a changed copy, which no other holder would see."""
        if not isinstance(container, dict | list | set):
            return
        is_outer = isinstance(place, ast.Name) and place.id not in self.variables
        if is_outer or self.is_shared(container, self.variables):
            raise _shared(container)

    def is_shared(self, value: Any, variables: Mapping[str, Any]) -> bool:
        """Whether more than one place may hold `value`, if this call has `variables`."""
        trace = self.trace
        scopes = [variables, *(call.variables for call in trace.open_calls if call is not self)]
        return id(value) in trace.entangled or count_holders(value, scopes) > 1

    def items(
        self, nodes: Sequence[ast.expr], evaluate: Callable[[ast.expr], object] | None = None
    ) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += self.unrolled(self.visit(node.value))
            else:
                items.append((evaluate or self.visit)(node))
        return items

    def visit_Constant(self, node: ast.Constant) -> Any:
        return node.value

    def visit_Name(self, node: ast.Name) -> Any:
        return self.lookup(node.id)

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        owner = self.visit(node.value, is_used=False)
        self.locate(node)
        value = self.policy.attribute(owner, node.attr)
        self.trace.recorder.read(value, getattr, owner, node.attr)
        return self._adopt(value)

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        owner: Any = self.trace.recorder.original(self.visit(node.value, is_used=False))
        index = self.visit(node.slice)
        self.locate(node)
        self.trace.recorder.read(value := owner[index], operator.getitem, owner, index)
        return self._adopt(value)

    def visit_Slice(self, node: ast.Slice) -> slice:
        return slice(*(x and self.visit(x) for x in (node.lower, node.upper, node.step)))

    def visit_Tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return tuple(self.items(node.elts))

    def visit_List(self, node: ast.List) -> Any:
        return self.policy.list_display(self.items(node.elts))

    def visit_Set(self, node: ast.Set) -> set[Any]:
        return set(self.items(node.elts))

    def visit_Dict(self, node: ast.Dict) -> dict[Any, Any]:
        result: dict[Any, Any] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            result.update({self.visit(key): self.visit(value)} if key else self.visit(value))
        return result

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Any:
        parts = []
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                value = _CONVERSIONS.get(part.conversion, lambda x: x)(self.visit(part.value))
                parts.append((value, self.visit(part.format_spec) if part.format_spec else ""))
            else:
                parts.append((self.visit(part), ""))
        return self.policy.interpolate(parts)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> Any:
        self.bind(node.target, self.visit(node.value))
        return self.lookup(node.target.id)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        is_not = isinstance(node.op, ast.Not)
        value = self.tested(node.operand) if is_not else self.visit(node.operand)
        self.locate(node)
        if is_not:
            return self.policy.logical("not", value) if isinstance(value, Traced) else not value
        return OPERATORS[type(node.op)](value)

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        left, right = self.visit(node.left), self.visit(node.right)
        self.locate(node)
        return self.policy.adopt(self.policy.operate(OPERATORS[type(node.op)], left, right))

    def visit_Compare(self, node: ast.Compare) -> Any:
        def comparisons() -> Iterator[Any]:
            left = self.visit(node.left)
            for done, (op, comparator) in enumerate(
                zip(node.ops, node.comparators, strict=True), 1
            ):
                right = self.visit(comparator)
                self.locate(node)
                holds = self.policy.adopt(self.policy.operate(OPERATORS[type(op)], left, right))
                if self._guards(holds, later := node.comparators[done:]):
                    rest = ast.Compare(ast.Constant(right), node.ops[done:], later)
                    both = ast.BoolOp(ast.And(), [ast.Constant(holds), rest])
                    yield self._short_circuit(
                        ast.fix_missing_locations(ast.copy_location(both, node))
                    )
                    return
                yield holds
                left = right

        return self._connect(node, "and", comparisons())

    def _guards(self, holds: Any, later: Sequence[ast.expr]) -> bool:
        """Whether a link in a chain of comparisons decides on the device if later calls run."""
        if not (self.policy.short_circuits and isinstance(holds, Traced)):
            return False
        has_call = any(isinstance(x, ast.Call) for operand in later for x in ast.walk(operand))
        return has_call and not any(x.shape for x in leaves(holds))

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        name = "and" if isinstance(node.op, ast.And) else "or"
        if self.policy.short_circuits:
            return self._short_circuit(node)
        return self._connect(node, name, map(self.visit, node.values))

    def _short_circuit(self, node: ast.BoolOp) -> Any:
        """Once an operand is traced, this is `bool(rest) if operand else False`, or its dual."""
        deciding = isinstance(node.op, ast.Or)
        for position, operand in enumerate(node.values, 1):
            value = self.visit(operand)
            self.locate(operand)
            if isinstance(value, Traced):
                break
            if bool(value) == deciding or position == len(node.values):
                return value
        condition = self.policy.condition(value)
        if position == len(node.values):
            return self.policy.logical("not", self.policy.logical("not", value))
        goes_on = ~condition if deciding else condition
        rest = ast.BoolOp(node.op, node.values[position:])
        truth = ast.UnaryOp(ast.Not(), ast.UnaryOp(ast.Not(), rest))
        choice = ast.IfExp(operand, truth, ast.Constant(deciding))
        ast.fix_missing_locations(ast.copy_location(choice, node))
        if isinstance(goes_on, ir.Constant):
            return self.visit(truth) if goes_on.value else deciding
        return self.choose(choice, goes_on)

    def _connect(self, node: ast.expr, name: str, operands: Iterator[Any]) -> Any:
        """A host operand that decides the result leaves the later ones unevaluated."""
        traced = None
        for value in operands:
            self.locate(node)
            if isinstance(value, Traced):
                traced = value if traced is None else self.policy.logical(name, traced, value)
            elif bool(value) == (name == "or"):
                return value
        return value if traced is None else traced

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        condition = self.condition(node.test)
        if isinstance(condition, ir.Constant):
            return self.visit(node.body if condition.value else node.orelse)
        return self.choose(node, condition)

    def visit_Call(self, node: ast.Call) -> Any:
        function, recorder = self.visit(node.func, is_used=False), self.trace.recorder
        recorder.callee(function)
        if is_debugger(function):
            return self.stop(self.locate(node).line, function)
        if evaluate := self.policy.keyword(function):
            self.locate(node)
            return self.policy.adopt(evaluate(node, self.lookup))
        is_read = is_reader(function)
        evaluate_argument = self._passed if is_read or is_program_code(function) else self.visit
        args = self.items(node.args, evaluate_argument)
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            if keyword.arg:
                kwargs[keyword.arg] = evaluate_argument(keyword.value)
            else:
                kwargs.update(self.visit(keyword.value))
        self.locate(node)
        if (changed := self._changed_by(function, args)) is not None:
            self.refuse_mutation(changed)
        result = self.policy.call(function, args, kwargs)
        if is_read:
            recorder.read(result, function, *args)
        return self._adopt(result)

    def _passed(self, node: ast.expr) -> object:
        """An argument of a function whose own reads are noted. Joins take containers apart."""
        if children_of(value := self.visit(node, is_used=False)) is not None:
            self.trace.recorder.use(value)
        return value

    def _changed_by(self, function: Any, args: Sequence[Any]) -> Any:
        """The object that the call is known to change, if any."""
        owner, first = getattr(function, "__self__", None), args[0] if args else None
        if isinstance(owner, MUTABLE) and function.__name__ in _MUTATORS:
            return owner
        if spent := [x for x in args if self._is_outer_iterator(x)]:
            return spent[0]
        return first if function is setattr or function is delattr else None

    def _is_outer_iterator(self, value: Any) -> bool:
        """Whether it was made before the device region, whose first tracing would use it up."""
        outer = self.trace.outer_variables
        return bool(outer and isinstance(value, Iterator) and count_holders(value, outer))

    def _comprehend(self, clauses: Sequence[ast.comprehension], item: ast.expr) -> list[Any]:
        if not clauses:
            return [self.visit(item)]
        items = []
        for value in self.unrolled(self.visit(clauses[0].iter)):
            self.bind(clauses[0].target, value, raw=True)
            if all(self.visit(test) for test in clauses[0].ifs):
                items += self._comprehend(clauses[1:], item)
        return items

    def _comprehension(self, clauses: Sequence[ast.comprehension], item: ast.expr) -> list[Any]:
        """What `:=` assigns in one is a variable of the function around it."""
        scope = self.inner_scope()
        names = assigned_names(item, *(test for clause in clauses for test in clause.ifs))
        scope.variables.update({x: self.variables[x] for x in names if x in self.variables})
        items = scope._comprehend(clauses, item)
        self.variables.update({x: scope.variables[x] for x in names if x in scope.variables})
        return items

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> Any:
        return self.policy.list_display(self._comprehension(node.generators, node.elt))

    visit_GeneratorExp = visit_ListComp

    def visit_DictComp(self, node: ast.DictComp) -> dict[Any, Any]:
        pair = ast.copy_location(ast.Tuple([node.key, node.value]), node)
        return dict(self._comprehension(node.generators, pair))
