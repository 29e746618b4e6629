"""Lets a string hold tiles, whose elements are known only when the kernel runs.

Formatting a tile gives a mark that stands for it, so Python's own f-strings, `str`, `repr`, `+`
and `join` need no help. A mark holds a random tag, so that no other text is taken for one.
"""

import re
import secrets

from anytile.cutile._language.context import Field, current

_TAG = secrets.token_hex(8)
_MARK = re.compile(f"<{_TAG} ([0-9]+)>")


def mark(tile: Field, specification: str) -> str:
    """In a static expression this is only what is known: a scalar's value, or else a type."""
    context = current.get()
    if context is None or context.static:
        return tile._describe() if tile._number() is None else format(tile._number(), specification)
    context.fields.append((tile, specification))
    return f"<{_TAG} {len(context.fields) - 1}>"


def split(text: str) -> list[str | tuple[Field, str]]:
    """The plain pieces of `text`, and between them each tile with its format."""
    fields = context.fields if (context := current.get()) else []
    return [fields[int(part)] if i % 2 else part for i, part in enumerate(_MARK.split(text))]


def described(text: str) -> str:
    """`text` for a message, with the type of each tile in place of its elements."""
    return "".join(part if isinstance(part, str) else part[0]._describe() for part in split(text))
