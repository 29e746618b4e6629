"""`python -m benchmarks.peak`: the command line."""

import typer

from benchmarks.peak.measuring import main

if __name__ == "__main__":
    typer.run(main)
