"""Finds what host code may read, from its bytecode: Python runs it out of the evaluator's sight."""

import dis
import operator
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

Step = tuple[Callable[..., object], object]  # `getattr` and a name, or `getitem` and a constant

_GLOBALS = "LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"
_ATTRIBUTES = "LOAD_ATTR", "LOAD_METHOD"
_OTHER_ATTRIBUTES = "LOAD_SUPER_ATTR", "IMPORT_FROM"
_CONSTANTS = "LOAD_CONST", "LOAD_SMALL_INT"
_IGNORED = "EXTENDED_ARG", "PUSH_NULL", "PRECALL", "NOP"


class Path(NamedTuple):
    """A variable, and the attributes and items that are taken from it in one expression."""

    variable: str
    is_global: bool
    steps: tuple[Step, ...] = ()


class Uses(NamedTuple):
    paths: list[Path]
    attributes: set[str]  # all that it reads, from any object
    probed: set[str]  # those that it names in `getattr` or `hasattr`, which may be absent
    imports: set[str]


class _Constant(NamedTuple):
    value: object


@lru_cache(maxsize=1024)
def uses_of(code: CodeType) -> Uses:
    """Those of `code`, and of the functions inside it."""
    uses = Uses([], set(), set(), set())
    terms: list[Path | _Constant | str] = []
    for instruction in dis.get_instructions(code):
        name, argument = instruction.opname, instruction.argval
        if instruction.is_jump_target:  # the value on the stack may come from elsewhere
            terms.append("label")
        is_subscript = name == "BINARY_SUBSCR" or (name, instruction.argrepr) == ("BINARY_OP", "[]")
        if name in _ATTRIBUTES or name in _OTHER_ATTRIBUTES:
            uses.attributes.add(argument)
        elif name == "IMPORT_NAME":
            uses.imports.add(argument)
        match terms[-4:]:
            case [*_, Path() as path] if name in _ATTRIBUTES:
                terms[-1] = path._replace(steps=(*path.steps, (getattr, argument)))
            case [*_, Path() as path, _Constant(index)] if is_subscript:
                terms[-2:] = [path._replace(steps=(*path.steps, (operator.getitem, index)))]
            case [*_, Path("getattr" | "hasattr", True, ()), Path(), _Constant(str(probed))] if (
                name == "CALL" and argument == 2
            ):
                uses.probed.add(probed)
                terms[-3] = name
            case [
                Path("getattr", True, ()),
                Path(),
                _Constant(str(probed)),
                Path() | _Constant(),
            ] if name == "CALL" and argument == 3:
                uses.probed.add(probed)
                terms[-4] = name
            case [*_, _Constant(tuple(keywords))] if name == "MATCH_CLASS":
                uses.attributes.update(keywords)
                terms.append(name)
            case _:
                terms += _terms(instruction)
    uses.paths.extend(x for x in terms if isinstance(x, Path))
    for inner in (uses_of(x) for x in code.co_consts if isinstance(x, CodeType)):
        uses.paths.extend(inner.paths)
        uses.attributes.update(inner.attributes)
        uses.probed.update(inner.probed)
        uses.imports.update(inner.imports)
    uses.paths[:] = {repr(x): x for x in uses.paths}.values()
    return uses


def _terms(instruction: dis.Instruction) -> Iterator[Path | _Constant | str]:
    name, argument = instruction.opname, instruction.argval
    if name in _CONSTANTS:
        yield _Constant(argument)
    elif name in _GLOBALS:
        yield Path(argument, True)
    elif "LOAD_FAST" in name or (name.startswith("LOAD") and name.endswith("DEREF")):
        # From Python 3.13, one instruction may load two variables.
        yield from (Path(x, False) for x in (argument if type(argument) is tuple else [argument]))
    elif name not in _IGNORED:
        yield name
