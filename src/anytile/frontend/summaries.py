"""What a fingerprint needs of a function's syntax, kept so that no later process parses it."""

import hashlib
import marshal
import sys
from collections.abc import Callable
from functools import partial
from types import CodeType
from typing import NamedTuple
from weakref import WeakKeyDictionary

from anytile.frontend.free_names import FreeNames, free_names
from anytile.frontend.source import Source

_PLAIN_MARSHAL = 2  # later versions depend on which objects are shared


class Summary(NamedTuple):
    names: FreeNames
    lines: list[str]
    line: int
    column: int
    module_digest: str


Remember = Callable[[str, Callable[[], Summary]], Summary]

_known: WeakKeyDictionary[CodeType, tuple[tuple[str, ...], Summary]] = WeakKeyDictionary()


def summary_of(source: Source, remember: Remember | None) -> Summary:
    if not (remember and (texts := source.unparsed_texts)):
        return _summarised(source)
    code = source.function.__code__
    if not (known := _known.get(code)) or known[0] != texts:
        key = "summary", sys.version, marshal.dumps(code, _PLAIN_MARSHAL), [*map(digest_of, texts)]
        known = _known[code] = texts, remember(repr(key), partial(_summarised, source))
    return known[1]


def _summarised(source: Source) -> Summary:
    node, digest = source.node, digest_of(source.module_text)
    return Summary(
        free_names(node), source.lines(node.lineno), node.lineno, node.col_offset, digest
    )


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
