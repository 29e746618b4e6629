"""The option `--html`, of the commands that report on a program."""

import importlib.util
import os
from pathlib import Path
from typing import Annotated

import typer

from anytile.cli.program import refuse
from anytile.errors import say

Html = Annotated[
    str | None,
    typer.Option("--html", metavar="FILE", help="Also write a page, with a picture of each array."),
]


def prepare_page(path: str | None, script: str) -> str | None:
    """Refuses, before the program has run, a page that cannot be made. Gives its full path."""
    if path is None:
        return None
    if not all(map(importlib.util.find_spec, ("jinja2", "matplotlib"))):
        refuse("--html needs Jinja2 and Matplotlib: pip install 'anytile[html]'")
    full = os.path.abspath(os.path.expanduser(path))
    # As in `--html train.py data.py`, where the page's own name was left out.
    if full.endswith(".py") or os.path.realpath(full) == os.path.realpath(script):
        refuse(f"--html takes the name of the page to write, but {path} is a program")
    if os.path.isdir(full):
        refuse(f"--html takes the name of a file, but {full} is a folder")
    if not os.access(full if os.path.exists(full) else os.path.dirname(full), os.W_OK):
        refuse(f"cannot write {full}: its folder is missing, or it is read-only")
    return full


def write_page(path: str, html: str) -> None:
    try:
        Path(path).write_text(html, encoding="utf-8")
    except OSError as error:
        refuse(f"cannot write {path}: {error.strerror}")
    say(f"wrote {path}")
