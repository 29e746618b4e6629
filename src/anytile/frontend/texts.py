"""Finds the text that a function was compiled from, and keeps it, as its file may be edited.

Under `python -c`, from stdin or by `exec`, no file holds it. A text then counts if it compiles to
the function's own code. Annotations of local variables leave no trace in that, and mean something
in a kernel, so a text that has any must also be the very one that Python was given.
"""

import ast
import dis
import inspect
import linecache
import os
import stat
import sys
import textwrap
import weakref
import zlib
from collections import ChainMap
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FrameType, FunctionType

from anytile.frontend.definitions import annotates_locals, codes_in, definition_in

_SHARED_NAMES = ("<string>", "<stdin>")  # any number of texts go by these
_MAX_STDIN_BYTES = 1 << 24
_MAX_VERSIONS = 4
_LOADS = ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_FAST", "LOAD_DEREF", "LOAD_CONST")
_CALLS = ("CALL", "PRECALL", "PUSH_NULL", "BUILD_MAP", "STORE_FAST", "STORE_NAME", "COPY")

Texts = tuple[str, ...]  # the likeliest first

_by_code: dict[int, tuple[weakref.ref[CodeType], Texts]] = {}  # by id, as equal codes may differ
_by_file: dict[str, Texts] = {}  # the latest versions that were read


def texts_of(function: FunctionType) -> tuple[str, Texts]:
    """The name that `linecache` knows its text by, and what that text may be."""
    code, file = function.__code__, function.__code__.co_filename
    _, texts = _by_code.get(id(code), (None, ()))
    if texts and file in _by_file:
        return file, texts
    if file not in _SHARED_NAMES:
        linecache.checkcache(file)
        if text := "".join(linecache.getlines(file, function.__globals__)):
            older = [x for x in _by_file.get(file, ()) if x != text]
            _by_file[file] = text, *older[: _MAX_VERSIONS - 1]
            return file, _keep(code, _by_file[file])
    frames = [x for x in stack() if x.f_globals is not globals()]
    given = [*texts, *_given(code, frames)]
    for text in [*given, *_held(frames)]:
        if definition_in(text, function) and (
            text in given or not annotates_locals(ast.parse(text))
        ):
            _keep(code, (text,))
            return register(file.strip("<>"), text), (text,)
    return file, _by_file.get(file, ())


def _keep(code: CodeType, texts: Texts) -> Texts:
    """Gives `texts` to all the code that was compiled with `code`, as far as it can be reached."""
    running = (x.f_code for x in stack() if x.f_code.co_filename == code.co_filename)
    groups = [codes for codes in map(codes_in, running) if any(x is code for x in codes)]
    for member in groups[-1] if groups else codes_in(code):
        forget = partial(_by_code.pop, id(member))
        _by_code.setdefault(id(member), (weakref.ref(member, forget), texts))
    return texts


def register(label: str, text: str) -> str:
    """Gives `text` a name of its own, by which errors can quote it."""
    name = f"<{label} {zlib.crc32(text.encode(errors='replace')):08x}>"
    lines = [f"{line}\n" for line in text.removesuffix("\n").split("\n")]
    linecache.cache[name] = len(text), None, lines, name
    return name


def stack() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame:
        yield frame
        frame = frame.f_back


def _given(code: CodeType, frames: list[FrameType]) -> list[str]:
    """The texts that Python was given to run."""
    texts = [text for frame in frames for text in _passed_to_exec(frame)] + sys.orig_argv
    if code.co_filename == "<stdin>":
        with suppress(OSError, UnicodeError):
            texts.append(_standard_input())
    with suppress(OSError):
        texts.append("".join(inspect.findsource(code)[0]))  # the prompt's, from Python 3.13
    return texts


def _standard_input() -> str:
    """From its start, if it is a file. A pipe cannot be read again."""
    if not stat.S_ISREG(os.fstat(0).st_mode):
        return ""
    position = os.lseek(0, 0, os.SEEK_CUR)
    try:
        os.lseek(0, 0, os.SEEK_SET)
        return os.read(0, _MAX_STDIN_BYTES).decode()
    finally:
        os.lseek(0, position, os.SEEK_SET)


def _passed_to_exec(frame: FrameType) -> list[str]:
    """The strings in a running `exec(text, ...)` or `exec(compile(text, ...), ...)`."""
    if "exec" not in frame.f_code.co_names:
        return []
    scope = ChainMap(dict(frame.f_locals), frame.f_globals, frame.f_builtins)
    texts: list[str] = []
    for step in reversed(
        [x for x in dis.get_instructions(frame.f_code) if x.offset < frame.f_lasti]
    ):
        if step.opname.startswith(_LOADS):
            names = step.argval if isinstance(step.argval, tuple) else [step.argval]
            for value in [step.argval] if step.opname == "LOAD_CONST" else map(scope.get, names):
                if value is exec:
                    return texts
                if callable(value) and value not in (compile, globals, locals):
                    return []
                texts += [value] if type(value) is str else []
        elif step.opname not in _CALLS:
            break
    return []


def _held(frames: list[FrameType]) -> Iterator[str]:
    """Whoever called `exec` is still on the stack, and most often still holds the text."""
    for frame in frames:
        for x in [*frame.f_locals.values(), *frame.f_code.co_consts, *frame.f_globals.values()]:
            if type(x) is str:
                yield from (x, textwrap.dedent(x)) if x[:2].isspace() else [x]
