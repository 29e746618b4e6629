"""`anytile cache`: shows and clears the disk cache."""

import os
from contextlib import suppress
from pathlib import Path

import typer
from rich.filesize import decimal

from anytile.cli.program import refuse
from anytile.errors import printable

app = typer.Typer(no_args_is_help=True, help="Show or clear the cache of kernels and timings.")


def _entries() -> list[Path]:
    """A folder that cannot be read must not pass for an empty one."""
    from anytile.runtime import cache

    try:
        with suppress(FileNotFoundError):
            os.listdir(cache.folder())
    except OSError as error:
        refuse(f"cannot read the cache's folder: {error}")
    return cache.entries()


@app.command()
def info() -> None:
    """Show where the cache is, and how much it holds."""
    from anytile.runtime import cache

    sizes = []
    for path in _entries():
        with suppress(OSError):  # another process may have dropped it
            sizes.append(path.stat().st_size)
    print(f"folder   {printable(str(cache.folder()))}")
    print(f"entries  {len(sizes):,}")
    print(f"size     {decimal(sum(sizes))}, of at most {decimal(cache.LIMIT_BYTES)}")


@app.command()
def clear() -> None:
    """Remove every entry. Other files in the cache's folder are left alone."""
    from anytile.runtime import cache

    entries, errors = _entries(), []
    for path in entries:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            errors.append(error)
    if errors:
        refuse(f"cannot remove {len(errors):,} of the {len(entries):,} entries: {errors[0]}")
    print(f"Removed {len(entries):,} entries from {printable(str(cache.folder()))}")
