"""The `anytile` command: its subcommands and their arguments."""

from typing import Annotated

import typer

import anytile
from anytile.cli import cache, judge
from anytile.cli.check import check
from anytile.cli.explain import explain
from anytile.cli.export import export
from anytile.cli.profile import profile
from anytile.cli.program import (
    Arguments,
    Card,
    IsModule,
    Script,
    choose_card,
    prepare_script,
    python_command,
)
from anytile.compat import children
from anytile.system import processes

_TAKES_A_PROGRAM = {"allow_interspersed_args": False}  # later options are the program's own

_app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"anytile {anytile.__version__}")
        raise typer.Exit


@_app.callback(help="Runs tile kernels unchanged, natively, on a CPU or an NVIDIA GPU.")
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


@_app.command("run", context_settings=_TAKES_A_PROGRAM)
def _run(
    script: Script, args: Arguments = None, module: IsModule = False, card: Card = None
) -> None:
    """Run a Python program, with its kernels compiled by anytile."""
    choose_card(card)
    prepare_script(script, module)
    # Python itself runs the program, so it behaves as under `python` in every detail.
    children.inherit()
    processes.become(python_command(script, args, module))


_app.command("check", context_settings=_TAKES_A_PROGRAM)(check)
_app.add_typer(cache.app, name="cache")
_app.add_typer(judge.app, name="judge")
_app.command("explain", context_settings=_TAKES_A_PROGRAM)(explain)
_app.command("export")(export)
_app.command("profile", context_settings=_TAKES_A_PROGRAM)(profile)


@_app.command("demo")
def _demo() -> None:
    """Run a few kernels on NumPy arrays, check them, and time them beside NumPy."""
    from anytile.cli.demo import run

    raise typer.Exit(0 if run() else 1)


def main() -> None:
    # On Windows, click would expand `*`, `~` and variables in the arguments of the user's program.
    _app(prog_name="anytile", windows_expand_args=False)
