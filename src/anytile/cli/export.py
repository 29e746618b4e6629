"""`anytile export`: runs a program, and makes a C library of the launches that it made."""

import os
import sys
from contextlib import chdir
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

import typer

from anytile.cli.explain import Kernels
from anytile.cli.program import Script, refuse, require_script
from anytile.errors import AnytileError, printable, say


def export(
    script: Script,
    folder: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write to.")
    ],
    args: Annotated[
        list[str] | None, typer.Argument(help="For the program. Put `--` before its options.")
    ] = None,
    module: Annotated[bool, typer.Option("-m", help="Run a module, as `python -m` does.")] = False,
    target_name: Annotated[
        str | None,
        typer.Option(
            "--target",
            "-t",
            metavar="NAME",
            help="cpu, x86-64, haswell, avx512, aarch64, cuda (sm_90), or sm_80 and later. "
            "It need not be in this machine. By default, the one that ran the last kernel.",
        ),
    ] = None,
    host_name: Annotated[
        str | None,
        typer.Option("--host", metavar="NAME", help="What calls a GPU: x86-64 or aarch64."),
    ] = None,
    kernels: Kernels = None,
    name: Annotated[
        str | None,
        typer.Option(help="Starts the files' and functions' names. By default, the script's."),
    ] = None,
) -> None:
    """Run a Python program, then write its kernels as an object file with a C header."""
    from anytile import cuda, llvm
    from anytile.explain.session import run_program, say_unmatched
    from anytile.explain.targets import target_that_ran
    from anytile.export import Launches, build_library, target_named, write_library
    from anytile.export.files import paths_of
    from anytile.export.interface import identifier, name_of
    from anytile.export.targets import usual_spelling
    from anytile.runtime.context import inspecting

    if not module:
        require_script(script)
    host_name = host_name and usual_spelling(host_name)
    if host_name not in (None, "x86-64", "aarch64"):
        refuse(f"there is no host {host_name}: choose x86-64 or aarch64")
    name, folder = identifier(name or (script if module else Path(script).stem)), folder.absolute()
    try:
        target = target_named(target_name) if target_name else None
        paths_of(folder, name)
    except (ValueError, OSError) as error:
        refuse(str(error))
    launches, owner = Launches(), os.getpid()
    with inspecting(launches.inspect), chdir("."):
        status = run_program([script, *(args or [])], module)
    if status and os.getpid() == owner:
        say("the program failed, so nothing was exported")
    if status or os.getpid() != owner:  # a fork of the program
        sys.exit(status)
    launched = launches.launched.values()
    named = [(kernel, x) for x in launched for kernel in (name_of(x), x.variant.function.name)]
    if not say_unmatched(kernels or (), list(dict(named))):
        raise typer.Exit(1)
    matches = (x for kernel, x in named if any(fnmatchcase(kernel, p) for p in kernels or ["*"]))
    chosen = list(dict.fromkeys(matches))
    ran = target_that_ran(chosen[-1].variant.target)
    is_that_card = isinstance(target, cuda.Target) and str(target) == str(ran)
    if host_name and not isinstance(target or ran, cuda.Target):
        refuse(f"--host is what calls a GPU; for kernels on that CPU, use --target {host_name}")
    try:
        host = llvm.MACHINES[host_name] if host_name else None
        library = build_library(name, chosen, ran if is_that_card else target or ran, host)
        paths = write_library(library, folder)
    except (AnytileError, OSError) as error:
        say(str(error))
        raise typer.Exit(1) from None
    print(f"Exported for {library.target}: {', '.join(x.symbol for x in library.functions)}")
    print(printable("\n".join(map(str, paths))))
