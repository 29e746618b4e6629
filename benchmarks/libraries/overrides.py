"""Reads and writes the fields of a plan as text, whatever fields there are."""

import ast
import dataclasses
import typing
from collections.abc import Iterable, Mapping
from enum import Enum

from anytile.cuda import Overrides, Plan


def _value(kind: type, text: str) -> object:
    if isinstance(kind, type) and issubclass(kind, Enum):
        return {str(key).lower(): x for x in kind for key in (x.name, x.value)}[text.lower()]
    value = ast.literal_eval(text.title())
    items = value if isinstance(value, tuple) else (value,)
    if dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"):
        return kind(*items)
    return bool(value) if kind is bool else value


def parse(settings: Iterable[str]) -> Overrides:
    """From texts such as `stages=3`, `loader=tma` or `mapping=256,2`."""
    kinds, given = typing.get_type_hints(Overrides), {}
    for setting in settings:
        name, _, text = setting.partition("=")
        if name not in kinds:
            raise ValueError(f"a plan has no field {name!r}: choose from {', '.join(kinds)}")
        try:
            given[name] = _value((typing.get_args(kinds[name]) or [kinds[name]])[0], text)
        except (ValueError, KeyError, SyntaxError, TypeError):
            raise ValueError(f"{text!r} is not a value for {name}") from None
    return Overrides(**given)


def _text(value: object) -> str:
    if isinstance(value, Enum):
        return value.name.lower()
    if dataclasses.is_dataclass(value):
        value = dataclasses.astuple(value)
    if isinstance(value, tuple):
        return ",".join(map(_text, value))
    return str(int(value) if isinstance(value, bool) else value)


def _listed(fields: Mapping[str, object]) -> str:
    return " ".join(f"{name}={_text(x)}" for name, x in fields.items() if x is not None)


def text_of(overrides: Overrides) -> str:
    """What `parse` reads."""
    return _listed(overrides._asdict())


def plan_text(plan: Plan) -> str:
    """It leaves out what is turned off."""
    return _listed({x.name: getattr(plan, x.name) or None for x in dataclasses.fields(plan)})
