"""`anytile profile`: runs a program, and then shows where its kernels' time went."""

import json
import os
import sys
from contextlib import chdir
from typing import Annotated

import typer

from anytile.cli.explain import Kernels
from anytile.cli.pages import Html, prepare_page, write_page
from anytile.cli.program import (
    Arguments,
    Card,
    IsModule,
    Script,
    choose_card,
    prepare_script,
    refuse,
    warn_of_late_options,
)

_OPTIONS = {"--kernel", "--target", "--all", "--json", "--html"}


def profile(
    script: Script,
    args: Arguments = None,
    module: IsModule = False,
    card: Card = None,
    kernels: Kernels = None,
    target: Annotated[
        str | None,
        typer.Option(
            "--target",
            "-t",
            metavar="NAME",
            help="cuda (sm_90), or sm_75 and later: what the code for that GPU would move and "
            "take, with no need of one.",
        ),
    ] = None,
    every: Annotated[
        bool, typer.Option("--all", help="Every kernel and line, not only the costliest.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON. The program's own output goes to stderr.")
    ] = False,
    html: Html = None,
) -> None:
    """Run a Python program, then show where its kernels' time went, and what to change."""
    from anytile import profiler
    from anytile.explain.page import Page
    from anytile.explain.session import run_program, say_unmatched
    from anytile.profiler.text import write_profile

    choose_card(card)
    prepare_script(script, module)
    try:
        gpu = profiler.gpu_named(target)
    except ValueError as error:
        refuse(str(error))
    html = prepare_page(html, script)
    warn_of_late_options(_OPTIONS, args)
    out, owner = sys.stdout, os.getpid()
    if as_json:
        out = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
    with chdir("."), profiler.recording(kernels or (), bool(html), samples=not gpu) as recorder:
        status = run_program([script, *(args or [])], module)
    if os.getpid() != owner:  # a fork of the program
        sys.exit(status)
    found = profiler.summarise(recorder, gpu)
    if as_json:
        code = status if isinstance(status, int) else int(status is not None)
        print(json.dumps(found.as_json() | {"status": code}, indent=2), file=out, flush=True)
    elif found.kernels:
        write_profile(Page(out), found, every)
    if html:
        from anytile import pages

        write_page(html, pages.render(f"Profile of {script}", found))
    is_complete = say_unmatched(kernels or (), list(recorder.names))
    sys.exit(status or int(not is_complete))
