"""`anytile cache`: shows and clears the disk cache."""

from contextlib import suppress

import typer
from rich.filesize import decimal

from anytile.cli.program import refuse
from anytile.errors import printable

app = typer.Typer(no_args_is_help=True, help="Show or clear the cache of kernels and timings.")


@app.command()
def info() -> None:
    """Show where the cache is, and how much it holds."""
    from anytile.runtime import cache

    sizes = []
    for path in cache.entries():
        with suppress(OSError):  # another process may have dropped it
            sizes.append(path.stat().st_size)
    print(f"folder   {printable(str(cache.folder()))}")
    print(f"entries  {len(sizes):,}")
    print(f"size     {decimal(sum(sizes))}, of at most {decimal(cache.LIMIT_BYTES)}")


@app.command()
def clear() -> None:
    """Remove every entry. Other files in the cache's folder are left alone."""
    from anytile.runtime import cache

    entries, errors = cache.entries(), []
    for path in entries:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            errors.append(error)
    if errors:
        refuse(f"cannot remove {len(errors):,} of the {len(entries):,} entries: {errors[0]}")
    print(f"Removed {len(entries):,} entries from {printable(str(cache.folder()))}")
