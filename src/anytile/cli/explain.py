"""`anytile explain`: runs a program, and then shows what each of its kernels became."""

import os
import sys
from typing import Annotated

import typer

from anytile.cli.pages import Html, prepare_page, write_page
from anytile.cli.program import (
    Arguments,
    IsModule,
    Script,
    refuse,
    require_script,
    warn_of_late_options,
)

_OPTIONS = {"--kernel", "--target", "--lowered", "--asm", "--no-ir", "--all", "--html"}

Kernels = Annotated[
    list[str] | None,
    typer.Option("--kernel", "-k", metavar="NAME", help="Only this kernel. May hold a `*`."),
]


def explain(
    script: Script,
    args: Arguments = None,
    module: IsModule = False,
    kernels: Kernels = None,
    targets: Annotated[
        list[str] | None,
        typer.Option(
            "--target",
            "-t",
            metavar="NAME",
            help="cpu, x86-64, haswell, avx512, aarch64, cuda (sm_90), or sm_75 and later. "
            "It need not be in this machine. By default, the one that ran the kernel.",
        ),
    ] = None,
    lowered: Annotated[
        bool, typer.Option("--lowered", help="Add each level of IR between tiles and assembly.")
    ] = False,
    assembly: Annotated[bool, typer.Option("--asm", help="Add the assembly, or the PTX.")] = False,
    no_ir: Annotated[bool, typer.Option("--no-ir", help="Leave out the source and IR.")] = False,
    every: Annotated[
        bool, typer.Option("--all", help="Every variant of a kernel, not only the last to run.")
    ] = False,
    html: Html = None,
) -> None:
    """Run a Python program, then show what its kernels were compiled to, and why."""
    from anytile.explain.report import Request
    from anytile.explain.session import run
    from anytile.explain.targets import target_named

    if not module:
        require_script(script)
    try:
        chosen = [target_named(name) for name in dict.fromkeys(targets or ())]
    except ValueError as error:
        refuse(str(error))
    warn_of_late_options(_OPTIONS, args)
    request = Request(kernels or [], chosen, not no_ir, lowered, assembly, every)
    argv = [script, *(args or [])]
    if not (html := prepare_page(html, script)):
        sys.exit(run(argv, module, request))
    from anytile import profiler

    owner = os.getpid()
    with profiler.recording(request.kernels, draws=True) as recorder:
        status = run(argv, module, request)
    if os.getpid() == owner:  # and not a fork of the program
        from anytile import pages

        write_page(html, pages.render_explained(f"Explanation of {script}", recorder, request))
    sys.exit(status)
