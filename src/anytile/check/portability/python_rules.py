"""Tests for the parts of Python that anytile evaluates and an original does not.

Each takes a step and the settings of its rule, and names what is refused, if anything is.
"""

import ast
import builtins
import sys
from collections.abc import Collection, Iterator
from dataclasses import is_dataclass
from types import ModuleType
from typing import Any

from anytile.check.portability.steps import Join, Step, is_ours, is_tile, module_of, values_in

# What each construct is called, by the name that profiles have for it.
_CONSTRUCTS = {
    "Assert": "`assert`",
    "Break": "`break`",
    "Continue": "`continue`",
    "Delete": "`del`",
    "Dict": "a dictionary",
    "DictComp": "a dictionary",
    "FunctionDef": "an inner function",
    "GeneratorExp": "a generator expression",
    "In": "the operator `in`",
    "Lambda": "a lambda",
    "List": "a list",
    "ListComp": "a list",
    "MatMult": "the operator `@`",
    "NamedExpr": "the operator `:=`",
    "NotIn": "the operator `not in`",
    "Set": "a set",
    "chained comparison": "a chained comparison",
    "double star": "`**` in a call",
    "item assignment": "assigning to an item",
    "loop else": "the `else` of a loop",
    "several clauses": "a comprehension with several `for`s",
    "several targets": "assigning to several targets",
    "starred item": "`*` in a tuple",
    "starred target": "`*` in the target of an assignment",
    "tile power": "`**` of a tensor",
    "tile plus": "unary `+` of a tensor",
}


def _constructs_in(step: Step) -> Iterator[str]:
    node = step.node
    yield type(node).__name__
    yield from (type(x).__name__ for x in getattr(node, "ops", [getattr(node, "op", None)]))
    operands = [x.value for x in step.parts.values()]
    match node:
        case ast.Compare(ops=[_, _, *_]):
            yield "chained comparison"
        case ast.Call() if any(x.arg is None for x in node.keywords):
            yield "double star"
        case ast.For() | ast.While() if node.orelse and not _is_unrolled(step):
            yield "loop else"
        case ast.ListComp(generators=[_, _, *_]):
            yield "several clauses"
        case ast.Tuple() | ast.List() if any(isinstance(x, ast.Starred) for x in node.elts):
            yield "starred item"
        case ast.BinOp(op=ast.Pow()) | ast.AugAssign(op=ast.Pow()) if any(map(is_tile, operands)):
            yield "tile power"
        case ast.UnaryOp(op=ast.UAdd()) if is_tile(step.value):
            yield "tile plus"
        case ast.Assign():
            targets = [x for target in node.targets for x in ast.walk(target)]
            stored = {type(x) for x in targets if isinstance(getattr(x, "ctx", None), ast.Store)}
            if len(node.targets) > 1:
                yield "several targets"
            if ast.Starred in stored:
                yield "starred target"
            if ast.Subscript in stored:
                yield "item assignment"


def syntax(step: Step, refused: Collection[str]) -> str | None:
    return next((_CONSTRUCTS[x] for x in _constructs_in(step) if x in refused), None)


def _iterator(loop: Step) -> str | None:
    """The name of the function that gives a `for` its iterable."""
    call = loop.parts.get(getattr(loop.node, "iter", loop.node))
    is_call = call and isinstance(call.node, ast.Call)
    return getattr(call[call.node.func], "__name__", None) if call and is_call else None


def _is_unrolled(loop: Step) -> bool:
    return _iterator(loop) in ("static_range", "static_iter")


def loop_iterable(step: Step, allowed: Collection[str]) -> str | None:
    if isinstance(step.node, ast.For) and _iterator(step) not in allowed:
        return f"a loop over `{ast.unparse(step.node.iter)}`"
    return None


def comprehension_iterable(step: Step, wrapper: str | None = None) -> str | None:
    """It must be a call of `wrapper`, or without one a tuple."""
    for clause in getattr(step.node, "generators", ()):
        if (source := step.parts.get(clause.iter)) is not None:
            called = isinstance(source.node, ast.Call) and source[source.node.func]
            is_wrapped = getattr(called, "__name__", None) == wrapper
            if not (is_wrapped if wrapper else isinstance(source.value, tuple | list)):
                return f"a comprehension over `{source.text}`"
    return None


def exit_from_device_loop(step: Step) -> str | None:
    if isinstance(step.node, ast.Return) and not all(map(_is_unrolled, step.loops())):
        return "`return` inside a loop"
    return None


def exit_from_unrolled_loop(step: Step) -> str | None:
    if isinstance(step.node, ast.Return | ast.Break | ast.Continue):
        left = step.loops()[: None if isinstance(step.node, ast.Return) else 1]
        if any(map(_is_unrolled, left)):
            return f"`{type(step.node).__name__.lower()}` inside an unrolled loop"
    return None


def _outer_variable(step: Step) -> list[Any]:
    """What a name holds outside the kernel, before the language unwraps it; or nothing."""
    return step.scope.outer_values(step.node.id)[:1] if isinstance(step.node, ast.Name) else []


def builtin_name(step: Step, allowed: Collection[str]) -> str | None:
    name = getattr(step.node, "id", "")
    if name not in allowed and step.value is getattr(builtins, name, step) and name:
        is_bound = name in step.scope.variables or _outer_variable(step)
        return None if is_bound else f"Python's `{name}`"
    return None


def plain_global(step: Step) -> str | None:
    """Modules, named tuples, aggregates and the language's own objects are not plain."""
    for value in _outer_variable(step):
        classes = (value if isinstance(value, type) else type(value)).__mro__
        is_the_languages = any(map(is_ours, (value, *classes)))
        is_record = isinstance(value, type) and (hasattr(value, "_fields") or is_dataclass(value))
        if not (is_the_languages or is_record or isinstance(value, ModuleType)):
            return f"the global `{step.text}`, which is not a tl.constexpr"
    return None


def container(step: Step) -> str | None:
    """One from outside the kernel. A display is a matter of syntax."""
    if _outer_variable(step) and isinstance(step.value, list | dict | set):
        return f"the Python {type(step.value).__name__} `{step.text}`"
    if isinstance(step.node, ast.Attribute) and isinstance(owner := step[step.node.value], tuple):
        return "a named tuple" if step.node.attr in getattr(owner, "_fields", ()) else None
    if isinstance(step.node, ast.Call) and hasattr(step[step.node.func], "_fields"):
        return "a named tuple" if isinstance(step.value, tuple) else None
    return None


def python_call(step: Step, allowed: Collection[str], modules: Collection[str]) -> str | None:
    """A call of Python's own library, or of a method of one of its types."""
    if not isinstance(step.node, ast.Call):
        return None
    function = step[step.node.func]
    module = module_of(function) or module_of(type(getattr(function, "__self__", step)))
    if module.partition(".")[0] in sys.stdlib_module_names and module not in modules:
        is_allowed = getattr(function, "__name__", None) in allowed
        return None if is_allowed else f"a call of `{ast.unparse(step.node.func)}`"
    return None


def _type_of(value: Any) -> str | None:
    if isinstance(value, int | float):  # as the languages type a literal
        is_small = not isinstance(value, int) or -(1 << 31) <= value < 1 << 31
        return {bool: "bool", int: "i32", float: "f32"}.get(type(value)) if is_small else None
    if is_tile(value) and len(held := values_in(value)) == 1:
        return f"{held[0].dtype}{list(held[0].shape) or ''}"
    return str(value.type) if is_tile(value) else None


def _clash(a: Any, b: Any) -> tuple[str, str] | None:
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        return next(filter(None, map(_clash, a, b)), None)
    first, second = _type_of(a), _type_of(b)
    return (first, second) if first and second and first != second else None


def changing_type(step: Step, unread_is_allowed: bool = False) -> str | None:
    """`unread_is_allowed` waits, after a branch, until the variable is read."""
    if isinstance(join := step.node, Join) and step.parent and (types := _clash(*join.sides)):
        name = f"`{join.variable}`" if join.variable.isidentifier() else "a value"
        if isinstance(step.parent.node, ast.For | ast.While):
            return f"{name} being {types[0]} before this loop, and {types[1]} in it"
        refused = f"{name} being {types[0]} on one path, and {types[1]} on another"
        if not unread_is_allowed:
            return refused
        step.notes[Join, id(join.result)] = join.result, refused  # held, so its id stays its own
    if isinstance(step.node, ast.Name):
        return step.notes.get((Join, id(step.value)), (None, None))[1]
    return None


def constant_redefined(step: Step) -> str | None:
    if isinstance(node := step.node, ast.AnnAssign) and isinstance(node.target, ast.Name):
        is_constant = getattr(step[node.annotation], "__name__", None) == "constexpr"
        if is_constant and not step.loops() and step.scope.device_depth == 0:
            first = step.notes.setdefault((step.scope, node.target.id), node)
            return f"a second definition of `{node.target.id}`" if first is not node else None
    return None


def branch_in_callback(step: Step, functions: Collection[str]) -> str | None:
    if isinstance(step.node, ast.If | ast.IfExp) and is_tile(step[step.node.test]):
        for outer in (x for x in step.ancestors() if isinstance(x.node, ast.Call)):
            name = getattr(called := outer[outer.node.func], "__name__", None)
            is_inside = outer.scope is not step.scope and is_ours(called)
            if is_inside and name in functions:
                return f"a branch in the function that is given to `{name}`"
    return None
