"""What the subcommands share: the arguments that name a user's program, and messages."""

import os
import sys
import tempfile
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from anytile import compat
from anytile.errors import DeviceError, say

Script = Annotated[str, typer.Argument(help="The script, or with -m the module.")]
Arguments = Annotated[list[str] | None, typer.Argument(help="Passed on as they are.")]
IsModule = Annotated[bool, typer.Option("-m", help="Run a module, as `python -m` does.")]
Card = Annotated[
    str | None,
    typer.Option(
        "--as",
        metavar="CARD",
        help="The card to stand in for where there is no GPU: h100, a100, ascend-a2 or cpu.",
    ),
]


def refuse(reason: str) -> NoReturn:
    say(reason)
    raise typer.Exit(2)


def choose_card(name: str | None) -> None:
    try:
        compat.choose_card(name)
    except DeviceError as error:
        refuse(error.message)


def require_script(path: str) -> None:
    if not os.path.exists(path):
        refuse(f"there is no script at {path}")


def prepare_script(script: str, is_module: bool) -> None:
    """Puts a file in the place of a piped script, from which its kernels can read their source."""
    if not is_module and script != "-":
        require_script(script)
    if script == "-" and not os.isatty(0):
        with tempfile.TemporaryFile() as file:
            file.write(sys.stdin.buffer.read())
            file.seek(0)
            os.dup2(file.fileno(), 0)


def warn_of_late_options(ours: set[str], args: Sequence[str] | None) -> None:
    for option in sorted(ours.intersection(x.partition("=")[0] for x in args or ())):
        say(f"{option} goes to the program; ours come before it")


def python_command(script: str, args: Sequence[str] | None, is_module: bool) -> list[str]:
    return [sys.executable, "-m" if is_module else "--", script, *(args or [])]
